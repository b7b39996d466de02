"""Declaring, completing and checking options."""

import math
import os
from collections.abc import Mapping
from dataclasses import field, fields
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from corgail_lightning.core.errors import UserError, did_you_mean

if TYPE_CHECKING:
    Whole = int
else:  # So that the command line lets 1e3 through. It becomes an int when it is checked.
    Whole = int | float


def number(low: float = 0, high: float = math.inf) -> Any:
    """A number, or a list of them. Unset, it follows from the task."""
    return field(default=None, metadata={"range": (low, high)})


def choice(*built_in: str) -> Any:
    """A flag or a literal; or, given the `built_in` names, one of those or the user's own code."""
    return field(default=None, metadata={"built_in": built_in})


def plain(value: Any) -> Any:
    """`value` with Python's own types in place of NumPy's, and of paths."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") and not callable(value) else value


def chosen_in(kind: type, name: str, given: Any) -> dict[str, Any]:
    """The options that are set in `given`, a settings object or a dict, checked."""
    if not isinstance(given, Mapping | kind):
        raise UserError(f"{name} is {given!r}; use a dict of options.")
    options = {option.name: option for option in fields(kind)}
    chosen = {}
    for key, value in (given if isinstance(given, Mapping) else vars(given)).items():
        if key not in options:
            raise UserError(f"There is no option {name}.{key}.{did_you_mean(key, options)}")
        if value is not None:
            chosen[key] = _checked(f"{name}.{key}", value, options[key].type, options[key].metadata)
    return chosen


def _checked(name: str, value: Any, kind: Any, rules: Mapping[str, Any]) -> Any:
    value = plain(value)
    if rules.get("built_in"):
        return check_part(name, value, *rules["built_in"])
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise UserError(f"{name} is {value!r}; use one of {', '.join(get_args(kind))}.")
        return value
    if get_origin(kind) is list:
        if not isinstance(value, list | tuple):
            raise UserError(f"{name} is {value!r}; use a list, such as [64, 64].")
        return [_checked(f"An item of {name}", item, get_args(kind)[0], rules) for item in value]
    if kind == int | str and not rules.get("range"):
        return value if isinstance(value, str) else check_number(name, value, 0)
    if kind is bool:
        if value not in (True, False):
            raise UserError(f"{name} is {value!r}; use true or false.")
        return bool(value)
    low, high = rules["range"]
    return check_number(name, value, low, high, whole=kind is not float)


def check_part(name: str, value: Any, *built_in: str) -> Any:
    """One of the `built_in` names, or the user's own code."""
    if not (callable(value) or (isinstance(value, str) and (value in built_in or ":" in value))):
        raise UserError(
            f"{name} is {value!r}; use one of {', '.join(built_in)}, or your own, as module:name."
        )
    return value


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, whole: bool = True
) -> Any:
    """Returns it as Python's own int or float, so that 1e5 and NumPy's numbers can be given."""
    value = plain(value)
    if whole and isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int if whole else int | float) or not low <= value <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{name} is {value!r}; use a {'whole ' * whole}number {limits}.")
    return value
