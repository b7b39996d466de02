"""An environment's spaces as plain data, so that a checkpoint can rebuild its networks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.scales import FAR, action_range, far_from_zero

SMALLEST_IMAGE = 36  # The Nature CNN's receptive field. Smaller grids are read as vectors.
SUPPORTED = {
    "observation": "a Box, a Discrete, a MultiDiscrete, a MultiBinary, or a Dict of those",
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
            The keys of nested members are joined by "/".
        frames: Networks see this many of the latest elements, stacked after the batch dimension.
        paths: The environment's own keys for each nested part.
        float_image: Whether a Box of floats is an image. One of uint8 is, if its shape allows.
        centre, radius: The actions that networks see as 0, and how far from there they see as 1.
            If empty, the bounds are at -1 and 1.
        inferred: No environment declared it, so its bounds are only those of some demonstrations.
    """

    shape: tuple[int, ...]
    dtype: str
    low: list[float]
    high: list[float]
    choices: int | None = None
    counts: list[int] | None = None
    parts: dict[str, "Space"] = field(default_factory=dict)
    frames: int = 1
    paths: dict[str, list[str]] = field(default_factory=dict)
    float_image: bool = False
    centre: list[float] = field(default_factory=list)
    radius: list[float] = field(default_factory=list)
    inferred: bool = False

    @classmethod
    def of(cls, space: gym.Space[Any], role: str, samples: Sequence[Any] = ()) -> "Space":
        """`samples` are a few of its elements. They show whether float32 is precise enough."""
        spaces = gym.spaces
        if isinstance(space, spaces.Discrete):
            first, count = int(space.start), int(space.n)
            return cls((), "int64", [first], [first + count - 1], count)
        if isinstance(space, spaces.Box) and (role != "action" or space.dtype.kind == "f"):
            return cls._of_box(space, role, samples)
        if isinstance(space, spaces.MultiBinary):
            return cls.of(spaces.MultiDiscrete(np.full(space.shape, 2)), role)
        if isinstance(space, spaces.MultiDiscrete):
            low, counts = space.start.ravel(), space.nvec.ravel()
            bounds = low.tolist(), (low + counts - 1).tolist()
            return cls(space.shape, "int64", *bounds, counts=counts.tolist())
        if isinstance(space, spaces.Dict) and role == "observation":
            leaves = {"/".join(map(str, path)): path for path in _leaves(space)}
            if leaves and _usable(space):
                parts = {
                    key: cls.of(_at(space, path), role, [_at(each, path) for each in samples])
                    for key, path in sorted(leaves.items())
                }
                paths = {key: path for key, path in leaves.items() if path != [key]}
                return cls(_packed_shape(parts), "uint8", [0], [255], parts=parts, paths=paths)
        raise UserError(
            f"The environment's {role} space, {space}, is not supported: use {SUPPORTED[role]}. "
            + _advice(space, role)
        )

    @classmethod
    def _of_box(cls, box: gym.spaces.Box, role: str, samples: Sequence[Any]) -> "Space":
        low, high = _compact(box.low), _compact(box.high)
        if box.dtype == np.uint8:
            return cls(box.shape, "uint8", low, high)
        if role == "action" and not (box.low.any() or box.high.any()):  # Bounds left unfilled.
            low, high = [-math.inf], [math.inf]
        image = role != "action" and _as_image(box.shape) is not None
        precise = not image and box.dtype.itemsize == 8 and _needs_float64(box, role, samples)
        return cls(box.shape, "float64" if precise else "float32", low, high, float_image=image)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Space":
        parts = {key: cls.from_dict(part) for key, part in saved["parts"].items()}
        return cls(**{**saved, "parts": parts})

    def scaled_to(self, actions: np.ndarray | None) -> "Space":
        """An action space whose centre and radius suit these demonstrated actions."""
        if self.discrete:
            return self
        flat = None if actions is None else actions.reshape(len(actions), -1)
        centre, radius = action_range(*self.bounds, flat)
        return replace(self, centre=centre.tolist(), radius=radius.tolist())

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high`, with a value for each element."""
        low, high = (np.resize(end, math.prod(self.shape)) for end in (self.low, self.high))
        return low, high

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
    def byte_size(self) -> int:
        """Of one element."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def channels_first(self) -> bool:
        return _channels_first(self.shape)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """A network's input as channels, height and width; None if elements are not images."""
        shape = _as_image(self.shape) if self.dtype == "uint8" or self.float_image else None
        return shape and (self.frames * shape[0], shape[1], shape[2])

    @property
    def has_images(self) -> bool:
        return any(part.image_shape for part in (self, *self.parts.values()))

    def flatten(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Each part's value, from a dict that is nested as the environment's are, or is flat."""
        flat = {}
        for key in self.parts:
            try:
                flat[key] = values[key] if key in values else _at(values, self.paths[key])
            except (LookupError, TypeError):
                raise UserError(f"The observation lacks {key!r}.") from None
        return flat

    def nest(self, flat: Mapping[str, Any]) -> dict[str, Any]:
        """The parts' values, under the environment's own keys."""
        nested: dict[str, Any] = {}
        for key in self.parts:
            *groups, name = self.paths.get(key, [key])
            reduce(lambda inner, group: inner.setdefault(group, {}), groups, nested)[name] = flat[
                key
            ]
        return nested

    def pack(self, values: Mapping[str, Any]) -> np.ndarray:
        """A batch of each part of a Dict space, as rows of bytes."""
        flat = self.flatten(values)
        records = np.empty(len(next(iter(flat.values()))), _record(self.parts))
        for key, batch in flat.items():
            records[key] = batch
        return records[:, None].view(np.uint8)

    def unpack_flat(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """Packed rows as a batch of each of `parts`."""
        records = np.ascontiguousarray(batch).view(_record(self.parts))[:, 0]
        return {key: records[key] for key in self.parts}

    def unpack(self, batch: np.ndarray) -> Any:
        """A batch as the environment would give it: a dict of arrays for a Dict space."""
        return self.nest(self.unpack_flat(batch)) if self.parts else batch

    def collate(self, elements: list[Any]) -> np.ndarray:
        """Single elements as one batch."""
        if not self.parts:
            return np.array(elements, dtype=self.dtype).reshape(len(elements), *self.shape)
        rows = [self.flatten(element) for element in elements]
        return self.pack(
            {key: part.collate([row[key] for row in rows]) for key, part in self.parts.items()}
        )


def _at(tree: Any, path: Sequence[str]) -> Any:
    return reduce(getitem, path, tree)


def _leaves(space: gym.Space[Any]) -> Iterator[list[str]]:
    if not isinstance(space, gym.spaces.Dict):
        yield []
        return
    for key, member in space.spaces.items():
        yield from ([key, *path] for path in _leaves(member))


def _advice(space: gym.Space[Any], role: str) -> str:
    if role == "action":
        return (
            "Wrap it as gymnasium.wrappers.TransformAction(env, convert, space), where `space` is "
            "one of those and `convert` turns its actions into the environment's."
        )
    if isinstance(space, gym.spaces.Dict):
        usable = [key for key in space.spaces if _usable(space[key])]
        if usable:
            return (
                f"Keep the other parts with gymnasium.wrappers.FilterObservation(env, {usable}), "
                f"or convert it. {_conversion(space)}"
            )
    return _conversion(space)


def _usable(space: gym.Space[Any]) -> bool:
    spaces = gym.spaces
    kinds = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
    return all(isinstance(_at(space, path), kinds) for path in _leaves(space))


def _conversion(space: gym.Space[Any]) -> str:
    if space.is_np_flattenable:
        return 'Add wrappers=["FlattenObservation"].'
    return (
        "Its size varies, so wrap it as gymnasium.wrappers.TransformObservation(env, convert, "
        "box), where `convert` pads or summarises an observation to an array of the Box's shape."
    )


def _channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] < shape[2]


def _as_image(shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """Channels, height and width, if an array of this shape is large enough for a CNN."""
    if len(shape) not in (2, 3):
        return None
    if _channels_first(shape):
        channels, height, width = shape
    else:
        height, width, channels = (*shape, 1)[:3]
    return (channels, height, width) if min(height, width) >= SMALLEST_IMAGE else None


def _needs_float64(box: gym.spaces.Box, role: str, samples: Sequence[Any]) -> bool:
    """Float32 is faster and runs on every device, so it is given up only for a large offset."""
    bounds = np.stack([box.low.ravel(), box.high.ravel()]).astype(float)
    if role == "action":  # A fixed action must be met exactly.
        inexact = bounds[0] != bounds[0].clip(-FAR, FAR).astype(np.float32)
        return bool((far_from_zero(bounds) & (inexact | (bounds[0] < bounds[1]))).any())
    values = np.array(samples, float).reshape(len(samples), bounds.shape[1])
    if not len(values):
        return False
    far, varies = far_from_zero(values), np.ptp(values, axis=0) > 0
    # Near 1, a simulator's resting parts look the same, so those count only if nothing else moves.
    return bool((far & (np.abs(values[0]) > FAR)).any() or (varies.any() and far[varies].all()))


def _packed_shape(parts: dict[str, Space]) -> tuple[int]:
    return (_record(parts).itemsize,)


def _record(parts: dict[str, Space]) -> np.dtype:
    return np.dtype([(key, part.dtype, part.shape) for key, part in parts.items()])


def _compact(bounds: np.ndarray) -> list[float]:
    values = bounds.astype(float).ravel()
    return (values[:1] if (values == values[0]).all() else values).tolist()
