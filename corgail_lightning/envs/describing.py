"""Environments, their arguments and their wrappers as plain data, for configs and checkpoints."""

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np

from corgail_lightning.core.naming import name_of
from corgail_lightning.core.options import plain

# YAML and checkpoints hold lists and dicts, so other containers are stored under these keys.
TUPLE, ARRAY, PAIRS = "$tuple", "$array", "$pairs"
_SCALAR = str | int | float | bool | None


def encode(value: Any) -> Any:
    """Plain data that `decode` turns back into `value`. Raises TypeError if that takes code."""
    if isinstance(value, np.ndarray) and value.ndim:
        return {ARRAY: encode(value.tolist()), "dtype": value.dtype.str}
    if isinstance(value, Mapping):
        pairs = [[encode(key), encode(item)] for key, item in value.items()]
        return dict(pairs) if all(isinstance(key, _SCALAR) for key, _ in pairs) else {PAIRS: pairs}
    if type(value) in (list, tuple):
        items = [encode(item) for item in value]
        return items if isinstance(value, list) else {TUPLE: items}
    if type(value := plain(value)) not in (str, int, float, bool, type(None)):
        raise TypeError(f"{type(value).__name__} is not plain data.")
    return value


def decode(value: Any) -> Any:
    """Whatever `encode` did not write is passed through as the same object."""
    if type(value) is list:
        return [decode(item) for item in value]
    if type(value) is not dict:
        return value
    if value.keys() == {TUPLE}:
        return tuple(decode(value[TUPLE]))
    if value.keys() == {ARRAY, "dtype"}:
        return np.array(value[ARRAY], value["dtype"])
    if value.keys() == {PAIRS}:
        return dict(decode(value[PAIRS]))
    return {key: decode(item) for key, item in value.items()}


def importable_name(part: Any) -> str:
    """The name by which another process finds `part`. Raises TypeError if there is none."""
    if isinstance(part, str):
        return part
    name = name_of(part)
    module = name.partition(":")[0]
    if module in sys.modules and module not in ("__main__", "__mp_main__") and "<" not in name:
        try:
            if pkgutil.resolve_name(name) is part:
                return name
        except AttributeError:
            pass
    raise TypeError(f"{name} cannot be imported by name.")


def fingerprint(*parts: Any) -> str:
    """The same in every process for the same code and values."""
    return hashlib.sha256(repr(_essence(parts, 8)).encode()).hexdigest()[:8]


def _essence(value: Any, depth: int) -> Any:
    """What sets `value` apart. Of other objects than data and code, only the class counts."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, _SCALAR | np.generic):
        return plain(value)
    inside = partial(_essence, depth=depth - 1)
    if depth and isinstance(value, Mapping):
        return sorted(repr([inside(key), inside(item)]) for key, item in value.items())
    if depth and isinstance(value, list | tuple):
        return [inside(item) for item in value]
    if depth and isinstance(value, set | frozenset):
        return sorted(repr(inside(item)) for item in value)
    if depth and is_dataclass(value) and not isinstance(value, type):
        return inside(
            (type(value), {each.name: getattr(value, each.name, None) for each in fields(value)})
        )
    if depth and isinstance(value, partial):
        return inside((value.func, value.args, value.keywords))
    if depth and inspect.iscode(value):
        return value.co_code, value.co_names, inside(value.co_consts)
    if depth and inspect.isfunction(value):
        with suppress(TypeError):
            return importable_name(value)
        seen = inspect.getclosurevars(value)
        used = {**seen.globals, **seen.nonlocals}
        return inside((name_of(value), value.__code__, value.__defaults__, used))
    return name_of(value)
