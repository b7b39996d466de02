"""Pickles of NumPy arrays and plain containers.

A pickle can only call what `find_class` hands it, and that is never the thing that it names: each
allowed name gets a stand-in which checks its arguments. NumPy's own constructors would let a file
declare raw bytes to be Python objects.
"""

import math
import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from corgail_lightning.demos.storage import refuse_oversized
from corgail_lightning.demos.tree import NoDemonstrations


def foreign(what: str) -> NoDemonstrations:
    return NoDemonstrations(
        f"It holds {what}. Only arrays, numbers, text, lists, tuples and dicts are read: other "
        "objects could run code, and are never loaded. If you trust the file, load it in Python "
        "and give what it holds as the demonstrations, or save that with np.savez."
    )


class _Type:
    """Stands in for a dtype, of which only the code and the byte order are believed."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSUO":
            raise foreign(f"an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        *_, shape, kind, fortran, contents = state
        dtype, size = _dtype(kind), math.prod(shape)
        if dtype.hasobject:
            whole = isinstance(contents, list) and len(contents) == size
        else:
            contents = _bytes(contents)
            whole = len(contents) == size * dtype.itemsize
        if not whole or self.size:  # Filling an array twice would free memory that is in use.
            raise pickle.UnpicklingError("an array does not match its shape")
        super().__setstate__((1, shape, dtype, fortran, contents))


def _dtype(kind: Any) -> np.dtype:
    if not isinstance(kind, _Type):
        raise pickle.UnpicklingError("an array has no type")
    return kind.dtype


def _bytes(contents: Any, encoding: str = "latin1") -> bytes:
    """Protocol 2 and Python 2 spell bytes as Latin-1 text."""
    return contents.encode("latin1") if isinstance(contents, str) else bytes(memoryview(contents))


def _from_buffer(contents: Any, kind: Any, shape: Any, order: str, axes: Any = None) -> np.ndarray:
    array = _Array(0)
    array.__setstate__((shape, kind, order == "F", _bytes(contents)))
    return array if axes is None else array.transpose(axes)


def _scalar(kind: Any, contents: Any) -> Any:
    return _from_buffer(contents, kind, (1,), "C")[0]


_NUMPY: dict[str, Callable[..., Any]] = {
    "multiarray._reconstruct": lambda *_: _Array(0),
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _from_buffer,
}
_BUILTINS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("list", "tuple", "set", "frozenset"), lambda items=(): list(items)),
    "dict": dict,
    "bytes": lambda: b"",
}
STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": lambda: None,  # It is only ever an argument.
    "numpy.dtype": _Type,
    "_codecs.encode": _bytes,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda items=(), *_: list(items),
    **{f"numpy.{core}.{name}": f for core in ("core", "_core") for name, f in _NUMPY.items()},
    **{
        f"{home}.{name}": f for home in ("builtins", "__builtin__") for name, f in _BUILTINS.items()
    },
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (stand_in := STAND_INS.get(f"{module}.{name}")) is None:
            raise foreign(repr(f"{module}.{name}"))
        return lambda *arguments: stand_in(*arguments)  # New each time, as a pickle may alter it.


def unpickle(file: IO[bytes]) -> Any:
    return _Unpickler(file, encoding="latin1").load()


def read_pickle(path: Path) -> Any:
    """A recorder may append a pickle for each episode."""
    refuse_oversized(size := path.stat().st_size)
    with path.open("rb") as file:
        items = [unpickle(file)]
        while file.tell() < size:
            items.append(unpickle(file))
    return items[0] if len(items) == 1 else items
