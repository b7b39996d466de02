"""From raw observations to network inputs."""

import math
from collections.abc import Iterator, Mapping
from typing import cast

import torch
from torch import Tensor, nn

from corgail_lightning.core.scales import ROUNDING
from corgail_lightning.core.spaces import Space

NORMALISED_LIMIT = 10.0
PIXEL_MEAN, PIXEL_STD = 0.5, 0.25  # What float images are given: about those of a photograph.


def one_hot(values: Tensor, space: Space) -> Tensor:
    """[N, *shape] to [N, size], for one frame of a discrete space."""
    if space.choices:
        choices = torch.arange(int(space.low[0]), int(space.high[0]) + 1, device=values.device)
        return (values.reshape(-1, 1) == choices).float()
    counts = space.counts or []
    columns = values.reshape(-1, len(counts)).split(1, dim=1)
    flags = [
        column == torch.arange(int(first), int(first) + count, device=values.device)
        for column, first, count in zip(columns, space.low, counts, strict=True)
    ]
    return torch.cat(flags, dim=1).float()


class Normaliser(nn.Module):
    """Gives channels-last images in about [0, 1], or z-scored vectors.

    The parts of a Dict space are flattened and joined; `PartWise` takes them apart again.
    """

    mean: Tensor
    std: Tensor
    mean_rest: Tensor  # What float32 cannot hold of a float64 space's mean.

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        self.parts = nn.ModuleList(Normaliser(part) for part in space.parts.values())
        image = space.image_shape
        self.scaled = space.float_image or not (image or space.discrete or space.parts)
        size = image[0] // space.frames if image else math.prod(space.shape)
        self.register_buffer("mean", torch.zeros(size * self.scaled))
        self.register_buffer("std", torch.ones(size * self.scaled))
        if space.dtype == "float64":
            self.register_buffer("mean_rest", torch.zeros(size))

    def scaled_parts(self, observations: Tensor) -> Iterator[tuple["Normaliser", Tensor]]:
        """Each normaliser in here that keeps statistics, with its values as [count, size].

        A float image has statistics for each channel.
        """
        if self.scaled:
            last = self.space.float_image and self.space.channels_first
            values = observations.movedim(-3, -1) if last else observations
            yield self, values.reshape(-1, len(self.mean)).to(getattr(torch, self._precision))
        for part, values in zip(self.parts, self._unpack(observations), strict=True):
            yield from cast(Normaliser, part).scaled_parts(values)

    @property
    def _precision(self) -> str:
        return "float64" if self.space.dtype == "float64" else "float32"

    def set_statistics(self, mean: Tensor, std: Tensor) -> None:
        """A constant has no scale of its own, so it takes the largest of the others."""
        rounding = ROUNDING**2 if self.space.dtype == "float64" else ROUNDING
        varies = std > rounding * mean.abs()
        largest = (std * varies).max()
        self.mean.copy_(mean.float())
        self.std.copy_(torch.where(varies, std, torch.where(largest > 0, largest, 1.0)).float())
        if self.space.dtype == "float64":
            self.mean_rest.copy_((mean - mean.float()).float())

    def fit(self, observations: Tensor) -> None:
        for part, values in self.scaled_parts(observations):
            std, mean = torch.std_mean(values, dim=0, correction=0)
            part.set_statistics(mean, std)

    def widen(self, observations: Tensor) -> None:
        """Raise each scale to the root mean square of how far these lie from the mean."""
        for part, values in self.scaled_parts(observations):
            part.std.copy_(part.std.maximum((values - part.mean).square().mean(0).sqrt()))

    def _z_scores(self, values: Tensor) -> Tensor:
        if self.space.dtype == "float64":
            centred = (values - self.mean).float() - self.mean_rest
        else:
            centred = values.float() - self.mean
        return (centred / self.std).clamp_(-NORMALISED_LIMIT, NORMALISED_LIMIT)

    def _unpack(self, observation: Tensor | Mapping[str, Tensor]) -> list[Tensor]:
        if isinstance(observation, Mapping):
            return list(self.space.flatten(observation).values())
        values, start = [], 0
        for part in self.space.parts.values():
            dtype = getattr(torch, part.dtype)
            stop = start + part.byte_size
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
            if observation.dim() == 2 and space.frames == 1:  # Reshaping costs a third of the time.
                return self._z_scores(observation)
            return self._z_scores(observation.reshape(-1, len(self.mean))).reshape(-1, space.size)
        channels, height, width = space.image_shape
        if space.channels_first:
            frames = observation.reshape(-1, space.frames, channels // space.frames, height, width)
        else:
            frames = observation.reshape(-1, space.frames, height, width, channels // space.frames)
            frames = frames.permute(0, 1, 4, 2, 3)
        if space.float_image:
            frames = PIXEL_MEAN + PIXEL_STD * self._z_scores(frames.movedim(2, -1)).movedim(-1, 2)
        device = observation.device.type
        mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else torch.float32
        images = frames.reshape(-1, channels, height, width)
        images = images.to(dtype, memory_format=torch.channels_last)
        return images if space.float_image else images.mul_(1 / 255)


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
