"""Which leaves of a tree are the observations, the actions, the rewards and the episode marks."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.options import check_number
from corgail_lightning.demos.choosing import parse_index
from corgail_lightning.demos.names import (
    BESIDE,
    IRRELEVANT,
    LETTERS,
    NAMES,
    plain,
    spread_name,
    suffixed_role,
)
from corgail_lightning.demos.tree import PICTURES, Key, Leaves, NoDemonstrations, describe, shape_of

# For each role, the user's own paths for it; and the options below.
Columns = Mapping[str, Any]
OPTIONS: dict[str, tuple[str, ...] | None] = {
    "split": None,
    "episode_length": None,
    "timing": ("before_action", "after_action"),
    "layout": ("steps", "episodes", "parallel"),
}
WHERE = "--columns (in training, --model.demo_columns)"


class Pick(NamedTuple):
    """A leaf, or part of its last axis."""

    key: Key
    part: int | slice | None = None


# Picks in a list are joined side by side. A dict of such lists stays a dict.
Choice = list[Pick] | dict[str, list[Pick]]


def check_columns(columns: Columns) -> None:
    if not isinstance(columns, Mapping):
        raise UserError(f"columns is {columns!r}; use a mapping, as '{{observations: [x, y]}}'.")
    known = [*NAMES, *OPTIONS]
    for role in columns.keys() - known:
        raise UserError(f"columns has no role {role!r}.{did_you_mean(str(role), known)}")
    for name, allowed in OPTIONS.items():
        if allowed and name in columns and columns[name] not in allowed:
            raise UserError(f"columns.{name} is {columns[name]!r}; use {' or '.join(allowed)}.")
    if "episode_length" in columns:
        check_number("columns.episode_length", columns["episode_length"], 1)


def listed(wanted: Any) -> list[Any]:
    """The paths that an entry of `columns` gives."""
    if isinstance(wanted, Mapping):
        return [path for part in wanted.values() for path in listed(part)]
    if isinstance(wanted, np.ndarray | range):
        return np.ravel(wanted).tolist()
    return list(wanted) if isinstance(wanted, list | tuple) else [wanted] * (wanted is not None)


def names_role(names: Iterable[Any], role: str, columns: Columns) -> bool:
    """Whether one of a branch's children is, or leads to, that role."""
    return _names_role(tuple(map(str, names)), role, _first_paths(columns, role))


def _first_paths(columns: Columns, role: str) -> tuple[str, ...] | None:
    return tuple(map(str, listed(columns[role])[:1])) if role in columns else None


@lru_cache(maxsize=64)
def _names_role(names: tuple[str, ...], role: str, given: tuple[str, ...] | None) -> bool:
    plains = set(map(plain, names))
    if given is None:
        return bool(plains & set(NAMES[role]) or (_lettered(plains) and role in LETTERS)) or any(
            spread_name(name, role) or suffixed_role(name) == role for name in plains
        )
    starts = [each for path in given for each in (path, re.split(r"[/[]", path.lstrip("/"))[0])]
    starts += [path.rpartition("[")[0] for path in given if "[" in path]
    return any(
        plain(start) in plains or any(fnmatchcase(name, start) for name in names)
        for start in starts
    )


def _lettered(plains: Iterable[str]) -> bool:
    return {"s", "a"} <= set(plains) or {"o", "a"} <= set(plains)


class Roles:
    """The user's own names come first, then the usual ones, then those that resemble them."""

    def __init__(self, leaves: Leaves, columns: Columns, table: bool = False) -> None:
        self.leaves, self.columns, self.table = leaves, columns, table
        self.chosen: dict[str, Choice] = {}
        self._free = dict(leaves)
        for role in NAMES:
            if role in columns:
                self._choose(role, self._given(columns[role], role))
        self._by_name = self._index()
        for role in NAMES:
            if role not in columns:
                self._choose(role, self._usual(role))

    def picks(self, role: str) -> list[Pick]:
        choice = self.chosen.get(role, [])
        return choice if isinstance(choice, list) else [p for ps in choice.values() for p in ps]

    def shape(self, role: str) -> tuple[int, ...] | None:
        """That of the role's leaf with the fewest axes."""
        shapes = [shape_of(self.leaves[pick.key]) for pick in self.picks(role)]
        return min((shape for shape in shapes if shape is not None), key=len, default=None)

    def require(self) -> None:
        """Missing actions mean state-only data, but only where nothing else could be them."""
        if "observations" not in self.chosen:
            self._ask("observations", UserError if "actions" in self.chosen else NoDemonstrations)
        if isinstance(self.chosen.get("actions"), dict):
            self._ask("actions", UserError)
        if "actions" not in self.chosen and "actions" not in self.columns:
            sliced = any(pick.part is not None for pick in self.picks("observations"))
            if sliced or self._candidates():
                self._ask("actions", UserError)

    def _candidates(self) -> list[Key]:
        return [
            key
            for key, leaf in self._free.items()
            if shape_of(leaf) != () and not any(IRRELEVANT.match(plain(name)) for name in key)
        ]

    def _ask(self, role: str, error: type[UserError]) -> NoReturn:
        example = "{observations: [x, y], actions: [force]}"
        if len(self.leaves) == 1 and not self.table:
            example = '{observations: "[0:2]", actions: "[2]"}'
        raise error(
            f"The {role} cannot be told among these:\n{describe(self.leaves) or '  nothing'}\n"
            f"Name them with {WHERE}, as '{example}'; `actions: []` says that there are none."
        )

    def _choose(self, role: str, choice: Choice) -> None:
        if choice:
            self.chosen[role] = choice
            for pick in self.picks(role):
                self._free.pop(pick.key, None)

    def _given(self, wanted: Any, role: str) -> Choice:
        if isinstance(wanted, Mapping):
            parts: dict[str, list[Pick]] = {}
            for name, paths in wanted.items():
                part = self._given(paths, role)
                inner = part if isinstance(part, dict) else {"": part}
                parts |= {f"{name}/{key}".rstrip("/"): picks for key, picks in inner.items()}
            return parts
        paths = listed(wanted)
        found = [self._resolve(path, role) for path in paths]
        if len(found) == 1 and role in ("observations", "next_observations"):
            return found[0]
        picks = [f if isinstance(f, list) else [p for ps in f.values() for p in ps] for f in found]
        return [pick for each in picks for pick in each]

    def _resolve(self, path: Any, role: str) -> Choice:
        """A name, a pattern such as "joint_*", a slice such as "state[0:3]", or a position."""
        if isinstance(path, str):
            if choice := self._named(path):
                return choice
            name, _, brackets = path.removesuffix("]").rpartition("[")
            index = parse_index(re.sub(r"^((:|\.\.\.),)+", "", brackets.replace(" ", "")))
        else:
            name, index = "", int(path) if isinstance(path, int | np.integer) else None
        keys = list(self.leaves)
        if index is not None and name:
            if isinstance(whole := self._named(name), list) and len(whole) == 1:
                return [Pick(whole[0].key, index)]
        elif index is not None and len(keys) == 1 and not self.table:
            return [Pick(keys[0], index)]
        elif isinstance(index, slice) and keys[index]:
            return [Pick(key) for key in keys[index]]
        elif isinstance(index, int) and -len(keys) <= index < len(keys):
            return [Pick(keys[index])]
        hint = did_you_mean(str(path), ["/".join(key) for key in keys])
        raise (NoDemonstrations if role == "observations" else UserError)(
            f"columns.{role} names {path!r}, which is not among these:\n{describe(self.leaves)}\n"
            f"{hint.strip() or 'Use those names. In YAML, a slice needs quotes.'}"
        )

    def _named(self, path: str) -> Choice:
        """A part of the observations may also go by its own key."""
        if "*" in path:
            return [Pick(key) for key in self.leaves if fnmatchcase("/".join(key), path)]
        if parse_index(path.strip("[]")) is not None and (path,) not in self.leaves:
            return []
        for spelling in (str, plain):
            for key in self.leaves:
                for depth in range(1, len(key) + 1):
                    if spelling("/".join(key[:depth])) == spelling(path.strip("/")):
                        return self._under(key[:depth], self.leaves)
        within = [key for key in self.leaves if plain(key[0]) in NAMES["observations"]]
        return [Pick(key) for key in within if plain("/".join(key[1:])) == plain(path)][:1]

    @staticmethod
    def _under(branch: Key, leaves: Leaves) -> Choice:
        if branch in leaves:
            return [Pick(branch)]
        depth = len(branch)
        return {"/".join(key[depth:]): [Pick(key)] for key in leaves if key[:depth] == branch}

    def _index(self) -> dict[str, Key]:
        """The free children, by plain name, and the marks that are kept beside them."""
        found: dict[str, Key] = {}
        for key in self._free:
            found.setdefault(plain(key[0]), key[:1])
        for key in self._free:
            if len(key) == 2 and plain(key[0]) in BESIDE:
                name = plain(key[1])
                if name not in NAMES["observations"] and name not in NAMES["actions"]:
                    found.setdefault(name, key)
                elif plain(key[0]) == "next":
                    found.setdefault(f"next_{name}", key)
        return found

    def _usual(self, role: str) -> Choice:
        by_name, names = self._by_name, NAMES[role]
        if role in LETTERS and _lettered(by_name):
            names = (*names, *LETTERS[role])
        exact: Choice = []
        for name in names:
            if name in by_name and (exact := self._under(by_name[name], self._free)):
                break
        if role not in ("observations", "actions"):
            return exact or self._suffixed(role)
        whole = isinstance(exact, dict) or (exact and len(self._shape(exact[0].key)) > 1)
        if exact and (whole or not self.table):
            return exact
        return self._spread(role) or exact or self._suffixed(role)

    def _shape(self, key: Key) -> tuple[int, ...]:
        return shape_of(self.leaves[key]) or ()

    def _suffixed(self, role: str) -> Choice:
        found = [key for name, key in self._by_name.items() if suffixed_role(name) == role]
        return self._under(found[0], self._free) if len(found) == 1 else []

    def _spread(self, role: str) -> Choice:
        """Columns such as obs_0, s2 or state.angle: a vector, or a dict if there are pictures."""
        keys = [key for key in self._free if spread_name(plain(key[0]), role)]
        plains = {key: plain("/".join(key)) for key in keys}
        if len(set(plains.values())) < len(keys):
            raise UserError(f"Two columns of the {role} have the same name.")
        if len({name.rstrip("0123456789") for name in plains.values()}) == 1:
            keys.sort(key=lambda key: (len(plains[key]), plains[key]))  # By their numbers.
        axes = [len(self._shape(key)) for key in keys]
        coded = any(getattr(self.leaves[key], "remark", "") == PICTURES for key in keys)
        pictures = len(keys) > 1 and (coded or max(axes) > 3 or max(axes) == 3 > min(axes))
        if role == "actions" or not pictures:
            return [Pick(key) for key in keys]
        names = (re.split(r"[\W_]+", "/".join(key), maxsplit=1)[-1] for key in keys)
        return {name.replace(".", "/"): [Pick(key)] for name, key in zip(names, keys, strict=True)}
