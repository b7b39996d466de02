"""From raw observations to network inputs."""

import math
from collections.abc import Iterator, Mapping
from typing import cast

import torch
from torch import Tensor, nn

from corgail_lightning.core.spaces import Space

NORMALISED_LIMIT = 10.0


def one_hot(values: Tensor, space: Space) -> Tensor:
    """[N, *shape] to [N, size], for one frame of a discrete space."""
    counts = space.counts or [space.choices or 0]
    columns = values.reshape(-1, len(counts)).split(1, dim=1)
    flags = [
        column == torch.arange(int(first), int(first) + count, device=values.device)
        for column, first, count in zip(columns, space.low, counts, strict=True)
    ]
    return torch.cat(flags, dim=1).float()


class Normaliser(nn.Module):
    """Gives channels-last images in [0, 1], or z-scored vectors.

    The parts of a Dict space are flattened and joined; `PartWise` takes them apart again.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        self.images = space.image_shape is not None
        self.parts = nn.ModuleList(Normaliser(part) for part in space.parts.values())
        self.scaled = not (self.images or space.discrete or space.parts)
        size = math.prod(space.shape) if self.scaled else 0
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def scaled_parts(self, observations: Tensor) -> Iterator[tuple["Normaliser", Tensor]]:
        """Each normaliser in here that keeps statistics, with its values as [count, size]."""
        if self.scaled:
            yield self, observations.reshape(-1, len(self.mean)).float()
        for part, values in zip(self.parts, self._unpack(observations), strict=True):
            yield from cast(Normaliser, part).scaled_parts(values)

    def set_statistics(self, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > 1e-6, std, 1.0))  # A constant keeps its own units.

    def fit(self, observations: Tensor) -> None:
        for part, values in self.scaled_parts(observations):
            std, mean = torch.std_mean(values, dim=0, correction=0)
            part.set_statistics(mean, std)

    def _unpack(self, observation: Tensor | Mapping[str, Tensor]) -> list[Tensor]:
        if isinstance(observation, Mapping):
            return [observation[key] for key in self.space.parts]
        values, start = [], 0
        for part in self.space.parts.values():
            dtype = getattr(torch, part.dtype)
            stop = start + math.prod(part.shape) * dtype.itemsize
            raw = observation[..., start:stop]
            if dtype != torch.uint8:  # Reading bytes as a wider type needs them aligned.
                raw = raw.flatten().clone().view(dtype)
            values.append(raw.reshape((*observation.shape[:-1], *part.shape)))
            start = stop
        return values

    def forward(self, observation: Tensor) -> Tensor:
        space = self.space
        if space.parts:
            pairs = zip(self.parts, self._unpack(observation), strict=True)
            return torch.cat([part(values).flatten(1) for part, values in pairs], dim=1)
        if space.discrete:
            return one_hot(observation, space).reshape(-1, space.size)
        if space.image_shape is None:
            scaled = (observation.reshape(-1, len(self.mean)).float() - self.mean) / self.std
            return scaled.clamp_(-NORMALISED_LIMIT, NORMALISED_LIMIT).reshape(-1, space.size)
        channels, height, width = space.image_shape
        if not space.channels_first:
            frames = observation.reshape(-1, space.frames, height, width, channels // space.frames)
            observation = frames.permute(0, 1, 4, 2, 3)
        device = observation.device.type
        mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else torch.float32
        images = observation.reshape(-1, channels, height, width)
        return images.to(dtype, memory_format=torch.channels_last).mul_(1 / 255)


class PartWise(nn.Module):
    """Runs one module on each part of a normalised Dict observation, and joins the results."""

    def __init__(self, space: Space, modules: list[nn.Module]) -> None:
        super().__init__()
        self.spaces = list(space.parts.values())
        self.parts = nn.ModuleList(modules)

    def forward(self, inputs: Tensor) -> Tensor:
        pieces = inputs.split([space.size for space in self.spaces], dim=1)
        outputs = [
            module(piece.unflatten(1, space.image_shape or (space.size,))).float()
            for module, piece, space in zip(self.parts, pieces, self.spaces, strict=True)
        ]
        return torch.cat(outputs, dim=1)
