"""The part of an observation that a discriminator reads."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space


def part_of(space: Space, reads: Sequence[int | str]) -> tuple[Space, list[int] | None]:
    """The part's own space, and its columns in a flattened observation; None stands for all."""
    space = space.stacked(1)
    if not reads:
        return space, None
    if space.parts:
        return _keys(space, [str(key) for key in reads])
    if space.discrete or space.image_shape:
        raise UserError("discriminator.reads picks entries of a vector, or keys of a Dict.")
    columns = [column for term in reads for column in _entries(term, math.prod(space.shape))]
    low, high = (bound[columns].tolist() for bound in space.bounds)
    return replace(space, shape=(len(columns),), low=low, high=high), columns


def _entries(term: int | str, size: int) -> range:
    ends = re.fullmatch(r"(\d+)(?:-(\d+))?", str(term).replace(" ", ""))
    if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) < size:
        raise UserError(
            f"discriminator.reads holds {term!r}. Use numbers and ranges from 0 to {size - 1}, "
            "as in [0, 3, 5-9]."
        )
    return range(int(ends[1]), int(ends[2] or ends[1]) + 1)


def _keys(space: Space, keys: list[str]) -> tuple[Space, list[int]]:
    """A Dict travels as a row of bytes, so its columns are bytes too."""
    for key in keys:
        if key not in space.parts:
            raise UserError(f"discriminator.reads holds {key!r}. Use any of {list(space.parts)}.")
    parts = {key: part for key, part in space.parts.items() if key in keys}
    marked = [np.full(part.byte_size, key in keys) for key, part in space.parts.items()]
    columns = np.flatnonzero(np.concatenate(marked)).tolist()
    paths = {key: path for key, path in space.paths.items() if key in keys}
    return replace(space, shape=(len(columns),), parts=parts, paths=paths), columns
