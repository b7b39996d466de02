"""An environment's spaces as plain data, so that a checkpoint can rebuild its networks."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.errors import UserError

SMALLEST_IMAGE = 36  # The Nature CNN's receptive field. Smaller grids are read as vectors.


@dataclass(frozen=True)
class Space:
    """A Box, or a Discrete space when `choices` is set."""

    shape: tuple[int, ...]
    dtype: str
    low: list[float]  # Flattened. A single value stands for every element.
    high: list[float]
    choices: int | None = None

    @classmethod
    def of(cls, space: gym.Space[Any], role: str) -> "Space":
        if isinstance(space, gym.spaces.Discrete):
            first, count = int(space.start), int(space.n)
            return cls((), "int64", [first], [first + count - 1], count)
        if isinstance(space, gym.spaces.Box) and (role != "action" or space.dtype.kind == "f"):
            dtype = "uint8" if space.dtype == np.uint8 else "float32"
            return cls(space.shape, dtype, _compact(space.low), _compact(space.high))
        fix = "FlattenObservation" if role == "observation" else "TransformAction"
        raise UserError(
            f"The environment's {role} space, {space}, is not supported: use a Box or a Discrete "
            f"space. Gymnasium's {fix} wrapper can convert it."
        )

    @property
    def size(self) -> int:
        """The length of an element as a flat vector, one-hot if it is discrete."""
        return self.choices or math.prod(self.shape)

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < self.shape[2]

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """Channels, height and width; None if elements are not images."""
        if self.dtype != "uint8" or len(self.shape) not in (2, 3):
            return None
        if self.channels_first:
            channels, height, width = self.shape
        else:
            height, width, channels = (*self.shape, 1)[:3]
        return (channels, height, width) if min(height, width) >= SMALLEST_IMAGE else None


def _compact(bounds: np.ndarray) -> list[float]:
    values = bounds.astype(float).ravel()
    return (values[:1] if (values == values[0]).all() else values).tolist()
