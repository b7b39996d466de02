"""Room for demonstrations: in memory when they are small, and mapped from disk when not."""

import math
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError

MAX_BYTES = 64 * 2**30
LARGEST_IN_MEMORY = 3 * 2**29  # Just above the bundled CoinRun sets.
CHUNK_BYTES = 2**26


def refuse_oversized(claimed_bytes: int) -> None:
    """Readers call this with what a file claims, before they allocate anything."""
    if claimed_bytes > MAX_BYTES:
        raise UserError(
            f"The demonstrations would take {claimed_bytes / 2**30:.0f} GiB, over the limit of "
            f"{MAX_BYTES // 2**30} GiB."
        )


def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An uninitialised array. A large one is mapped from a temporary file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    refuse_oversized(size)
    if size <= LARGEST_IN_MEMORY:
        return np.empty(shape, dtype)
    if shutil.disk_usage(tempfile.gettempdir()).free < size:
        raise UserError(
            f"The demonstrations need {size / 2**30:.1f} GiB of scratch space, which "
            f"{tempfile.gettempdir()} lacks. Set TMPDIR to a larger disk."
        )
    with tempfile.TemporaryFile() as file:  # The mapping keeps it alive.
        return np.memmap(file, dtype, "w+", shape=shape)


def chunks(values: Any, count: int) -> list[slice]:
    """Slices over the first `count` rows, each small enough to copy."""
    rows = max(1, CHUNK_BYTES // max(1, math.prod(values.shape[1:]) * values.dtype.itemsize))
    return [slice(start, min(start + rows, count)) for start in range(0, count, rows)]


def gather(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, without holding a large result in memory."""
    gathered = allocate((len(rows), *values.shape[1:]), values.dtype)
    for part in chunks(values, len(rows)):
        gathered[part] = values[rows[part]]
    return gathered


def concatenate(pieces: Sequence[Any], counts: Sequence[int] | None = None) -> Any:
    """Join the first `counts` rows of arrays, of HDF5 datasets, or of dicts of either."""
    if any(isinstance(piece, Mapping) for piece in pieces):
        if not all(isinstance(p, Mapping) and set(p) == set(pieces[0]) for p in pieces):
            raise UserError("The episodes' observations do not all have the same keys.")
        return {key: concatenate([piece[key] for piece in pieces], counts) for key in pieces[0]}
    counts = counts or [len(piece) for piece in pieces]
    if len(shapes := {piece.shape[1:] for piece in pieces}) > 1:
        raise UserError(f"The episodes hold arrays of different shapes: {sorted(shapes)}.")
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    joined, start = allocate((sum(counts), *shapes.pop()), dtype), 0
    for piece, count in zip(pieces, counts, strict=True):
        for rows in chunks(piece, count):
            joined[start + rows.start : start + rows.stop] = piece[rows]
        start += count
    return joined
