"""Where in a tree the episodes are: in groups, in lists, in numbered arrays, or end to end."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.names import BESIDE, IRRELEVANT, plain
from corgail_lightning.demos.reading import read_roles
from corgail_lightning.demos.roles import Columns, Roles, listed, names_role
from corgail_lightning.demos.stacks import SHORT, from_arrays
from corgail_lightning.demos.storage import realise
from corgail_lightning.demos.tree import (
    ONLY_ARRAY,
    NoDemonstrations,
    Table,
    in_natural_order,
    leaves_of,
    opened,
    read_leaf,
    shape_of,
    transposed,
)

LONGEST_TUPLE = 6
COMPARED_RECORDS = 20


@dataclass(frozen=True)
class Block:
    """A branch that holds each role once. If `grouped`, it is probably one episode."""

    node: Mapping[Any, Any]
    place: str = ""
    grouped: bool = False


def sets_in(tree: Any, columns: Columns, in_file: bool) -> Iterator[Demonstrations]:
    """The tree's demonstrations, a block at a time. Observations may be left in their file."""
    tree = _record(tree)
    if not isinstance(tree, Mapping) and not _is_list_of_records(tree):
        if shape_of(tree) == ():
            raise NoDemonstrations(
                f"Demonstrations cannot be read from {type(tree).__name__}. Give a path, a dict of "
                "arrays, an (observations, actions) tuple, or a list of episodes."
            )
        tree = {ONLY_ARRAY: tree}
    finder, found = _Finder(columns, in_file), False
    for part in finder.split(tree):
        for block in finder.blocks(part, "", grouped=False):
            found = True
            yield from _read_block(block, columns)
    if not found:  # Positions may still pick the roles. If not, this says what there is.
        yield from _read_block(_example(tree), columns)


def _read_block(block: Block, columns: Columns) -> Iterator[Demonstrations]:
    try:
        roles = Roles(leaves_of(block.node), columns, isinstance(block.node, Table))
        roles.require()
        yield from from_arrays(read_roles(roles), columns, block.grouped)
    except UserError as error:
        if not block.place:
            raise
        raise type(error)(f"In {block.place}: {error}") from error


def _without_settings(node: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A word or a number beside the data may go by a role's name."""
    if not isinstance(node, dict):
        return node
    return {name: child for name, child in node.items() if not np.isscalar(child)}


def _example(node: Any, place: str = "") -> Block:
    """The first of many like branches, if the tree has such; otherwise all of it."""
    node = _record(node)
    if _is_list_of_records(node):
        return _example(node[0], f"{place}/0".lstrip("/"))
    if isinstance(node, Mapping):
        for name in sorted(node, key=in_natural_order):
            child = _record(node[name])
            if isinstance(child, Mapping) or _is_list_of_records(child):
                inner = _example(child, f"{place}/{name}".lstrip("/"))
                if re.search(r"\d$", inner.place):
                    return inner
        return Block(node, place)
    return Block({ONLY_ARRAY: node}, place)


def _record(node: Any) -> Any:
    """Names the items of a tuple such as (observation, action, reward, next observation, done)."""
    node = opened(node)
    if not _is_tuple(node):
        return node
    named = {"observations": node[0], "actions": node[1]}
    for position, item in enumerate(node[2:], 2):
        shape, name = shape_of(item), str(position)
        if isinstance(item, Mapping) or shape == shape_of(node[0]) != ():
            name = "next_observations"
        elif item is not None and len(shape or ()) <= len(shape_of(node[1]) or ()) + 1:
            kind = getattr(getattr(read_leaf(item, name, "rewards"), "dtype", None), "kind", "f")
            name = "done" if kind == "b" or "rewards" in named else "rewards"
        named[str(position) if name in named else name] = item
    return named


def _is_tuple(node: Any) -> bool:
    if not isinstance(node, list | tuple) or not 2 <= len(node) <= LONGEST_TUPLE:
        return False
    second = opened(node[1])
    if isinstance(second, Mapping | str) or second is None:
        return second is None
    if isinstance(second, tuple) and not all(np.isscalar(item) for item in second):
        return False
    if isinstance(node, tuple):
        return True
    # JSON has no tuples. Two episodes, or two steps, would differ at most in their lengths.
    if _is_list_of_records(second):
        return False
    one, other = shape_of(node[0]) or (), shape_of(second) or ()
    return one != other and not (len(one) > 1 and one[1:] == other[1:])


def _is_list_of_records(node: Any) -> bool:
    if not isinstance(node, list | tuple) or len(node) == 0:
        return False
    first = opened(node[0])
    return isinstance(first, Mapping) or _is_tuple(first) or _is_list_of_records(first)


@dataclass
class _Finder:
    columns: Columns
    in_file: bool

    def split(self, tree: Any) -> list[Any]:
        """The parts of the tree that `columns.split` names: a mask's groups, or a branch."""
        if "split" not in self.columns:
            return [tree]
        children = tree if isinstance(tree, Mapping) else {}
        masks = children["mask"] if isinstance(children.get("mask"), Mapping) else {}
        branches = [n for n in children if isinstance(opened(children[n]), Mapping | list)]
        known = list(map(str, masks or branches))
        parts = []
        for name in map(str, listed(self.columns["split"])):
            if name not in known:
                there = f"There are {', '.join(known)}." if known else "There are none."
                raise UserError(f"There is no split {name!r}.{did_you_mean(name, known)} {there}")
            if not masks:
                parts.append(children[name])
                continue
            groups = children.get("data", children)
            members = realise(read_leaf(masks[name], name, "episode")).astype(str).tolist()
            parts.append({member: groups[member] for member in members})
        return parts

    def _holds(self, node: Mapping[Any, Any]) -> bool:
        return any(names_role(node, role, self.columns) for role in ("observations", "actions"))

    def blocks(self, node: Any, place: str, grouped: bool) -> Iterator[Block]:
        node = _record(node)
        if _is_list_of_records(node):
            yield from self._items(node, range(len(node)), place, grouped)
        elif not isinstance(node, Mapping):
            return
        elif numbered := self._regrouped(node):
            yield from self._items(numbered, list(numbered), place, grouped)
        elif self._holds(_without_settings(node)):
            yield Block(node, place, grouped)
        else:
            yield from self._below(node, place, grouped)

    def _below(self, node: Mapping[Any, Any], place: str, grouped: bool) -> Iterator[Block]:
        names = [name for name in node if plain(name) not in ("mask", *BESIDE)]
        names = [name for name in names if not IRRELEVANT.match(plain(name))]
        if any(re.search(r"\d", str(name)) for name in names):
            yield from self._items(node, sorted(names, key=in_natural_order), place, grouped)
            return
        beside = {name: node[name] for name in node if plain(name) in BESIDE}
        for name in names:
            inner = f"{place}/{name}".lstrip("/")
            for block in self.blocks(node[name], inner, grouped):
                alone = beside and block.place == inner and not block.grouped
                yield replace(block, node={**beside, **block.node}) if alone else block

    def _items(
        self, items: Any, names: Sequence[Any], place: str, grouped: bool
    ) -> Iterator[Block]:
        """Either each item is a step, or each holds episodes."""
        if self._are_steps([items[name] for name in names[:COMPARED_RECORDS]]):
            steps = [_record(items[name]) for name in names]
            yield Block(transposed(steps), place, grouped)
            return
        for name in names:
            inner = f"{place}/{name}".lstrip("/")
            yield from self.blocks(items[name], inner, grouped=True)

    def _are_steps(self, items: Sequence[Any]) -> bool:
        def roles_of(item: Any) -> Roles | None:
            if isinstance(record := _record(item), Mapping) and self._holds(record):
                return Roles(leaves_of(record), self.columns)
            return None

        try:
            first = roles_of(items[0])
        except UserError:  # Reading it will say so, and where.
            return False
        if first is None or (seen := first.shape("observations")) is None:
            return False
        acted = first.shape("actions")
        if seen == () or acted == ():
            return True
        if "layout" in self.columns:
            return self.columns["layout"] == "steps"
        counted = first.shape("step") == () or first.shape("done") == ()
        scalars = counted or first.shape("rewards") == ()
        mismatched = acted is not None and seen[0] - acted[0] not in (0, 1)
        if len(acted or ()) > 1 or not (scalars or mismatched or len(seen) == 1):
            return False
        if len({each and each.shape("observations") for each in map(roles_of, items)}) > 1:
            return False
        if mismatched:
            return len(items) > 1
        if len(seen) > 1:
            return seen[0] <= 4 or (acted is None and counted)  # Channels, not steps.
        return scalars or (self.in_file and first.shape("rewards") is None and seen[0] <= SHORT)

    def _regrouped(self, node: Mapping[Any, Any]) -> dict[str, dict[str, Any]]:
        """Groups from observations_0, actions_0, observations_1..., or obs/0, actions/0..."""
        actions = [name for name in node if names_role([name], "actions", {})]
        if isinstance(node, Table) or not actions:
            return {}
        groups: dict[str, dict[str, Any]] = {}
        if isinstance(numbers := node[actions[0]], Mapping):
            if not all(re.search(r"\d$", str(number)) for number in numbers):
                return {}
            for name, branch in node.items():
                if isinstance(branch, Mapping) and set(branch) == set(numbers):
                    for number in numbers:
                        groups.setdefault(str(number), {})[name] = branch[number]
        elif all(re.search(r"\d", str(name)) for name in actions):
            if "observations" in self.columns and names_role(node, "observations", self.columns):
                return {}
            for name in node:
                if match := re.fullmatch(r"(.*?)(\d+)(.*)", str(name)):
                    groups.setdefault(match[2], {})[plain(f"{match[1]}_{match[3]}")] = node[name]
            if not all(names_role(group, "actions", {}) for group in groups.values()):
                return {}
            shape = Roles(leaves_of(next(iter(groups.values()))), {}).shape("observations")
            if shape is not None and len(shape) < 2:  # They are columns, or one step's values.
                return {}
        complete = all(names_role(group, "observations", self.columns) for group in groups.values())
        return {n: groups[n] for n in sorted(groups, key=in_natural_order)} if complete else {}
