"""An environment's spaces as plain data, so that a checkpoint can rebuild its networks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.core.errors import UserError

SMALLEST_IMAGE = 36  # The Nature CNN's receptive field. Smaller grids are read as vectors.
SUPPORTED = {
    "observation": "a Box, a Discrete, or a flat Dict of those",
    "action": "a Box of floats, a Discrete, a MultiDiscrete or a MultiBinary",
}


@dataclass(frozen=True)
class Space:
    """A Box unless one of `choices`, `counts` and `parts` is set.

    Args:
        low, high: Flattened. A single value stands for every element.
        choices: The size of a Discrete space.
        counts: The size of each element of a MultiDiscrete or MultiBinary space.
        parts: The members of a Dict space. Its elements travel *packed*, as one row of bytes, so
            that collectors, queues and demonstrations only ever handle one array.
        frames: Networks see this many of the latest elements, stacked after the batch dimension.
    """

    shape: tuple[int, ...]
    dtype: str
    low: list[float]
    high: list[float]
    choices: int | None = None
    counts: list[int] | None = None
    parts: dict[str, "Space"] = field(default_factory=dict)
    frames: int = 1

    @classmethod
    def of(cls, space: gym.Space[Any], role: str) -> "Space":
        spaces = gym.spaces
        if isinstance(space, spaces.Discrete):
            first, count = int(space.start), int(space.n)
            return cls((), "int64", [first], [first + count - 1], count)
        if isinstance(space, spaces.Box) and (role != "action" or space.dtype.kind == "f"):
            dtype = "uint8" if space.dtype == np.uint8 else "float32"
            return cls(space.shape, dtype, _compact(space.low), _compact(space.high))
        if isinstance(space, spaces.MultiBinary):
            return cls.of(spaces.MultiDiscrete(np.full(space.shape, 2)), role)
        if isinstance(space, spaces.MultiDiscrete):
            low, counts = space.start.ravel(), space.nvec.ravel()
            bounds = low.tolist(), (low + counts - 1).tolist()
            return cls(space.shape, "int64", *bounds, counts=counts.tolist())
        if isinstance(space, spaces.Dict) and role == "observation" and space.spaces:
            parts = {key: cls.of(space[key], role) for key in sorted(space.spaces)}
            if not any(part.parts for part in parts.values()):
                return cls((_record(parts).itemsize,), "uint8", [0], [255], parts=parts)
        fix = "FlattenObservation" if role == "observation" else "TransformAction"
        raise UserError(
            f"The environment's {role} space, {space}, is not supported: use {SUPPORTED[role]}. "
            f"Gymnasium's {fix} wrapper can convert it."
        )

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Space":
        parts = {key: cls.from_dict(part) for key, part in saved["parts"].items()}
        return cls(**{**saved, "parts": parts})

    def stacked(self, frames: int) -> "Space":
        parts = {key: part.stacked(frames) for key, part in self.parts.items()}
        return replace(self, frames=frames, parts=parts)

    @property
    def stacked_shape(self) -> tuple[int, ...]:
        return (self.frames, *self.shape) if self.frames > 1 else self.shape

    @property
    def discrete(self) -> bool:
        return bool(self.choices or self.counts)

    @property
    def size(self) -> int:
        """The length of a network's input as a flat vector. Discrete values are one-hot."""
        if self.parts:
            return sum(part.size for part in self.parts.values())
        return self.frames * (self.choices or sum(self.counts or ()) or math.prod(self.shape))

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < self.shape[2]

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """A network's input as channels, height and width; None if elements are not images."""
        if self.dtype != "uint8" or len(self.shape) not in (2, 3):
            return None
        if self.channels_first:
            channels, height, width = self.shape
        else:
            height, width, channels = (*self.shape, 1)[:3]
        large = min(height, width) >= SMALLEST_IMAGE
        return (self.frames * channels, height, width) if large else None

    @property
    def has_images(self) -> bool:
        return any(part.image_shape for part in (self, *self.parts.values()))

    def pack(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """A batch of each part of a Dict space, as rows of bytes."""
        records = np.empty(len(values[next(iter(self.parts))]), _record(self.parts))
        for key in self.parts:
            records[key] = values[key]
        return records[:, None].view(np.uint8)

    def unpack(self, batch: np.ndarray) -> Any:
        """A batch as the environment would give it: a dict of arrays for a Dict space."""
        if not self.parts:
            return batch
        records = np.ascontiguousarray(batch).view(_record(self.parts))[:, 0]
        return {key: records[key] for key in self.parts}

    def collate(self, elements: list[Any]) -> np.ndarray:
        """Single elements as one batch."""
        if not self.parts:
            return np.array(elements, dtype=self.dtype).reshape(len(elements), *self.shape)
        columns = {key: [element[key] for element in elements] for key in self.parts}
        return self.pack({key: part.collate(columns[key]) for key, part in self.parts.items()})


def _record(parts: dict[str, Space]) -> np.dtype:
    return np.dtype([(key, part.dtype, part.shape) for key, part in parts.items()])


def _compact(bounds: np.ndarray) -> list[float]:
    values = bounds.astype(float).ravel()
    return (values[:1] if (values == values[0]).all() else values).tolist()
