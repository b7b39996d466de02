"""Room for demonstrations: in memory when they are small, and mapped from disk when not."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Lazy:
    """An array that stays in its file. `stream(start, stop)` yields those rows, a few at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    stream: Callable[[int, int], Iterable[np.ndarray]]

    @classmethod
    def of(cls, values: Any) -> "Lazy":
        """Of anything that can be sliced like an array."""

        def stream(start: int, stop: int) -> Iterator[np.ndarray]:
            for rows in chunks(values, stop - start):
                yield values[start + rows.start : start + rows.stop]

        return values if isinstance(values, Lazy) else cls(values.shape, values.dtype, stream)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Lazy":
        first, last, _ = rows.indices(len(self))
        shape = (max(0, last - first), *self.shape[1:])
        return Lazy(shape, self.dtype, lambda start, stop: self.stream(first + start, first + stop))

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Lazy":
        """`change` must treat each row on its own."""
        example = change(np.zeros((0, *self.shape[1:]), self.dtype))
        shape = (len(self), *example.shape[1:])
        return Lazy(shape, example.dtype, lambda *rows: map(change, self.stream(*rows)))


def claimed_bytes(values: Any) -> int:
    if isinstance(values, Mapping | list):
        return sum(map(claimed_bytes, values.values() if isinstance(values, Mapping) else values))
    return math.prod(values.shape) * values.dtype.itemsize


def realise(values: Any) -> Any:
    """An array, or a dict of arrays, with nothing left in a file."""
    if isinstance(values, Mapping):
        return {key: realise(part) for key, part in values.items()}
    return concatenate([values]) if isinstance(values, Lazy) else values


def gather(values: Any, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, without holding a large result in memory."""
    values = realise(values)
    gathered = allocate((len(rows), *values.shape[1:]), values.dtype)
    for part in chunks(values, len(rows)):
        gathered[part] = values[rows[part]]
    return gathered


def concatenate(pieces: Sequence[Any], counts: Sequence[int] | None = None) -> Any:
    """Join the first `counts` rows of arrays, lazy or not, or of dicts of them."""
    if any(isinstance(piece, Mapping) for piece in pieces):
        if not all(isinstance(p, Mapping) and set(p) == set(pieces[0]) for p in pieces):
            raise UserError("The episodes' observations do not all have the same keys.")
        refuse_oversized(claimed_bytes(list(pieces)))
        return {key: concatenate([piece[key] for piece in pieces], counts) for key in pieces[0]}
    counts = counts or [len(piece) for piece in pieces]
    shapes = {piece.shape[1:] for piece in pieces}
    shape = (1,) if shapes == {(), (1,)} else min(shapes)
    if len(shapes) > 1 and shapes != {(), (1,)}:
        raise UserError(f"The episodes hold arrays of different shapes: {sorted(shapes)}.")
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    joined, start = allocate((sum(counts), *shape), dtype), 0
    for piece, count in zip(pieces, counts, strict=True):
        for rows in Lazy.of(piece).stream(0, count):
            joined[start : start + len(rows)] = rows.reshape(len(rows), *shape)
            start += len(rows)
    if start != len(joined):
        raise UserError(f"An array stops after {start} of its {len(joined)} rows.")
    return joined
