"""What every reader gives: a tree whose branches are dicts and lists, and whose leaves are arrays.

A leaf may be a NumPy array, a tensor, nested lists of numbers, a `Lazy` array or a `Deferred` one.
Only the leaves that play a role are ever read.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NoReturn

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.storage import Lazy, claimed_bytes, refuse_oversized

Key = tuple[str, ...]
Leaves = dict[Key, Any]
ONLY_ARRAY = "array"  # The name of a file's one nameless array.
PICTURES = "pictures"  # The remark on a leaf of encoded frames.
MOST_LEAVES = 100_000
SHOWN_LEAVES = 40


class NoDemonstrations(UserError):
    """Nothing in the file looks like demonstrations, so a folder may pass over it."""


class Table(dict[str, Any]):
    """Named columns, over several of which one role may spread."""


class Ragged(list[Any]):
    """An array for each episode."""


@dataclass(frozen=True)
class Deferred:
    """A leaf that is parsed once its role is known. `shape` is its first axes, as far as known."""

    read: Callable[[str], Any]
    shape: tuple[int, ...] | None = None
    remark: str = ""

    @classmethod
    def failing(cls, error: Exception, remark: str) -> "Deferred":
        """For what cannot be read, which only matters if it is needed."""

        def fail(role: str) -> NoReturn:
            raise error

        return cls(fail, remark=remark)


class Branches(Mapping[str, Any]):
    """A dict whose values are made when they are asked for, so that few episodes cost little."""

    def __init__(self, names: Iterable[str], make: Callable[[str], Any]) -> None:
        self._names, self._make = dict.fromkeys(names), make

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._make(name)


def in_natural_order(name: Any) -> list[Any]:
    """A sort key that puts demo_2 before demo_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]


def nest(named: Mapping[str, Any]) -> dict[str, Any]:
    """Names such as "obs/arm" as branches."""
    tree: dict[str, Any] = {}
    for name, leaf in named.items():
        *branches, last = name.split("/")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[last] = leaf
    return tree


def opened(node: Any) -> Any:
    """The dict or list that an object stands for. Anything else is returned as it is."""
    if isinstance(node, np.ndarray):
        if node.dtype.names:
            return Table({name: node[name] for name in node.dtype.names})
        if node.dtype.kind == "O":
            return opened(node.tolist())
    elif isinstance(node, tuple) and hasattr(node, "_fields"):
        return dict(zip(node._fields, node, strict=True))
    elif hasattr(node, "batch_size") and hasattr(node, "to_dict"):  # A TensorDict.
        return node.to_dict()
    elif isinstance(node, Mapping | list | tuple | Lazy | Deferred | str | bytes | float | int):
        pass
    elif hasattr(node, "columns") and hasattr(node, "to_numpy"):  # A data frame.
        return Table({str(name): node[name].to_numpy() for name in node.columns})
    elif is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in fields(node)}
    elif hasattr(node, "__dict__") and not hasattr(node, "shape"):
        return vars(node)
    return node


def shape_of(leaf: Any) -> tuple[int, ...] | None:
    """Without reading it. Nested lists are judged by their first items."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "O" and leaf.size:
        return (*leaf.shape, *(shape_of(leaf.flat[0]) or ()))
    if isinstance(leaf, list | tuple):
        return (len(leaf), *(shape_of(leaf[0]) or ())) if leaf else (0,)
    shape = getattr(leaf, "shape", ())
    return None if shape is None else tuple(shape)


def transposed(records: list[Any]) -> dict[str, list[Any]]:
    """A list of dicts as a dict of lists. A missing value is None, unless it ends its list."""
    dicts = [record if isinstance(record, Mapping) else {} for record in records]
    names = dict.fromkeys(itertools.chain.from_iterable(dicts))
    refuse_oversized(8 * len(names) * len(dicts))
    columns = {name: [record.get(name) for record in dicts] for name in names}
    for values in columns.values():
        if values[-1] is None:  # As the action is, beside a final observation.
            values.pop()
    return columns


def _branches(node: Any) -> Any:
    """Lists of dicts, at any depth, are turned inside out."""
    node = opened(node)
    if isinstance(node, list | tuple) and node and isinstance(_branches(node[0]), Mapping):
        return transposed([_branches(item) for item in node])
    return node


def leaves_of(tree: Mapping[Any, Any]) -> Leaves:
    def walk(node: Mapping[Any, Any], key: Key) -> Iterator[tuple[Key, Any]]:
        for name, child in node.items():
            if isinstance(child := _branches(child), Mapping):
                yield from walk(child, (*key, str(name)))
            elif child is not None:
                yield (*key, str(name)), child

    leaves = dict(itertools.islice(walk(tree, ()), MOST_LEAVES + 1))
    if len(leaves) > MOST_LEAVES:
        raise UserError(f"An episode may hold up to {MOST_LEAVES:,} arrays.")
    return leaves


def read_leaf(leaf: Any, name: str, role: str) -> Any:
    """As an array, a `Lazy` one, or a `Ragged` list of them."""
    leaf = opened(leaf.read(role) if isinstance(leaf, Deferred) else leaf)
    if isinstance(leaf, Lazy | Ragged):
        return leaf
    if isinstance(leaf, list | tuple):
        return _from_lists(leaf, name, role)
    refuse_oversized(math.prod(shape_of(leaf) or ()))
    if hasattr(leaf, "detach"):  # NumPy has no bfloat16.
        leaf = (leaf.float() if "bfloat" in str(leaf.dtype) else leaf).numpy(force=True)
    array = leaf if isinstance(leaf, np.memmap) else np.asarray(leaf)
    refuse_oversized(claimed_bytes(array))
    return array


def _from_lists(items: Any, name: str, role: str) -> Any:
    shape = shape_of(items) or ()
    refuse_oversized(math.prod(shape))
    if len(shape) == 1 and items and isinstance(items[0], bytes):
        return np.array(items, dtype=object)
    if items and (hasattr(items[0], "detach") or isinstance(items[0], Lazy)):
        items = [read_leaf(item, name, role) for item in items]
    try:
        array = np.asarray(items) if not items or not isinstance(items[0], Lazy) else None
    except ValueError:  # The items differ in length.
        array = None
    if array is not None and array.dtype.kind != "O":
        return array
    for row, item in enumerate(items):
        if item is None:
            raise UserError(f"{name}[{row}] has no value.")
    if len(shape) == 1:
        raise UserError(f"{name!r} holds {type(items[0]).__name__} objects, not only numbers.")
    return Ragged(read_leaf(item, f"{name}[{i}]", role) for i, item in enumerate(items))


def describe(leaves: Leaves) -> str:
    """A line for each leaf, under the name by which it can be picked."""
    lines = []
    for key, leaf in itertools.islice(leaves.items(), SHOWN_LEAVES):
        shape = shape_of(leaf)
        facts = ["" if shape is None else str(list(shape)), getattr(leaf, "dtype", "")]
        facts.append(leaf.remark if isinstance(leaf, Deferred) else "")
        name = repr("/".join(key))[1:-1]  # Control characters are spelled out.
        lines.append(f"  {name}  {' '.join(filter(None, map(str, facts)))}".rstrip())
    more = len(leaves) - len(lines)
    return "\n".join([*lines, f"  and {more} more"] if more else lines)
