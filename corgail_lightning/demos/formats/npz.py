"""NumPy archives: those of imitation and Stable Baselines, Procgen replays, and plain arrays."""

import math
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.arrays import Columns, assign_roles, from_arrays
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.formats import procgen_replay
from corgail_lightning.demos.storage import allocate, chunks, refuse_oversized


def read_npz(path: Path, limit: int | None, columns: Columns) -> Demonstrations:
    with ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if set(names) == set(procgen_replay.ARRAYS):
            arrays = _read_members(archive, {name: name for name in procgen_replay.ARRAYS})
            return procgen_replay.replay(path.stem, arrays, limit)
        return from_arrays(_read_members(archive, assign_roles(names, columns)))


def _read_members(archive: ZipFile, names: dict[str, str]) -> dict[str, np.ndarray]:
    members = {role: archive.open(f"{name}.npy") for role, name in names.items()}
    headers = {role: _read_header(member, names[role]) for role, member in members.items()}
    refuse_oversized(sum(math.prod(shape) * dtype.itemsize for shape, _, dtype in headers.values()))
    return {role: _read_body(members[role], *header) for role, header in headers.items()}


def _read_header(member: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = npy.read_magic(member)
    header = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(member)
    if header[2].hasobject:
        raise UserError(
            f"The array {name!r} is pickled, and could run code when loaded. Save it as numbers: "
            "all episodes end to end, with an array of their `lengths`."
        )
    return header


def _read_body(member: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: Any) -> np.ndarray:
    """np.load would put the whole array in memory."""
    flat = allocate((math.prod(shape),), dtype)
    for part in chunks(flat, len(flat)):
        flat[part] = np.frombuffer(member.read(flat[part].nbytes), dtype, len(flat[part]))
    return flat.reshape(shape, order="F" if fortran else "C")
