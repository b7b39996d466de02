"""Tables with one row for each step: which columns are what."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.demos.arrays import NAMES, Columns, from_arrays, plain, require_roles
from corgail_lightning.demos.demonstrations import Demonstrations

# Observations and actions may spread over columns such as obs_0, obs[1], s2 or state.angle.
_WIDE = {
    role: re.compile(
        rf"(?:(?:{'|'.join(NAMES[role])})(?:\d+|_(?!.*(?:next|prob)).+)?|{letter}_?\d+)$"
    )
    for role, letter in (("observations", "[os]"), ("actions", "a"))
}


def find_columns(names: Sequence[str], role: str, columns: Columns) -> list[int]:
    """The positions of the columns that play a role."""
    plains = [plain(name) for name in names]
    if role in columns:
        wanted = columns[role] if isinstance(columns[role], list | tuple) else [columns[role]]
        return [_position(plains, name) for name in wanted]
    if role not in _WIDE:
        return [plains.index(name) for name in NAMES[role] if name in plains][:1]
    found = [index for index, name in enumerate(plains) if _WIDE[role].match(name)]
    if len({plains[index] for index in found}) < len(found):
        raise UserError(f"Two columns of the {role} have the same name.")
    if len({plains[index].rstrip("0123456789") for index in found}) == 1:
        found.sort(key=lambda index: (len(plains[index]), plains[index]))  # By their numbers.
    return found


def _position(plains: list[str], name: str | int) -> int:
    if isinstance(name, int) and -len(plains) <= name < len(plains):
        return name % len(plains)
    if isinstance(name, str) and plain(name) in plains:
        return plains.index(plain(name))
    raise UserError(f"The table has no column {name!r}.{did_you_mean(plain(name), plains)}")


def from_table(
    names: Sequence[str], read_column: Callable[[int, str], Any], columns: Columns
) -> Demonstrations:
    """`read_column` gets a column's position and role."""
    chosen = {role: find_columns(names, role, columns) for role in NAMES if role in columns}
    taken = {index for found in chosen.values() for index in found}
    for role in NAMES.keys() - chosen.keys() - {"lengths", "indices"}:
        chosen[role] = [i for i in find_columns(names, role, columns) if i not in taken]
    chosen = {role: found for role, found in chosen.items() if found}
    used = {index for found in chosen.values() for index in found}
    require_roles(chosen, [name for i, name in enumerate(names) if i not in used], columns)
    arrays = {}
    for role, found in sorted(chosen.items()):
        parts = [read_column(index, role) for index in found]
        arrays[role] = parts[0] if len(parts) == 1 else np.column_stack(parts)
    return from_arrays(arrays)
