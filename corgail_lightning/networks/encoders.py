"""From raw observations to features."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from corgail_lightning.errors import UserError
from corgail_lightning.networks.spaces import Space
from corgail_lightning.settings import NetworkSettings

NORMALISED_LIMIT = 10.0


class Normaliser(nn.Module):
    """Raw observations to network inputs: channels-last images in [0, 1], or z-scored vectors."""

    mean: Tensor
    std: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        self.images = space.image_shape is not None
        size = 0 if self.images else space.size
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def flatten(self, observation: Tensor) -> Tensor:
        if self.space.choices:
            return one_hot(observation, self.space)
        return observation.reshape(len(observation), self.space.size).float()

    def set_statistics(self, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > 1e-6, std, 1.0))  # A constant keeps its own units.

    def fit(self, observations: Tensor) -> None:
        if not self.images and not self.space.choices:
            std, mean = torch.std_mean(self.flatten(observations), dim=0, correction=0)
            self.set_statistics(mean, std)

    def forward(self, observation: Tensor) -> Tensor:
        if not self.images:
            scaled = (self.flatten(observation) - self.mean) / self.std
            return scaled.clamp_(-NORMALISED_LIMIT, NORMALISED_LIMIT)
        if not self.space.channels_first:
            observation = observation.reshape(*observation.shape[:3], -1).permute(0, 3, 1, 2)
        device = observation.device.type
        mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else torch.float32
        return observation.to(dtype, memory_format=torch.channels_last).mul_(1 / 255)


def one_hot(values: Tensor, space: Space) -> Tensor:
    first = int(space.low[0])
    return (
        values[:, None] == torch.arange(first, first + space.size, device=values.device)
    ).float()


def orthogonal(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(
    inputs: int,
    hidden: Sequence[int],
    outputs: int,
    output_gain: float = 1.0,
    activation: type[nn.Module] = nn.Tanh,
) -> nn.Sequential:
    widths = [inputs, *hidden]
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [orthogonal(nn.Linear(before, after)), activation()]
    return nn.Sequential(*layers, orthogonal(nn.Linear(widths[-1], outputs), output_gain))


def _nature_layers(channels: int) -> list[nn.Module]:
    """Mnih et al. 2015."""
    layers: list[nn.Module] = []
    for shape in ((channels, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
        layers += [orthogonal(nn.Conv2d(*shape)), nn.ReLU(inplace=True)]
    return layers


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.second(self.first(inputs.relu()).relu())


def _impala_layers(channels: int) -> list[nn.Module]:
    """Espeholt et al. 2018, Fig. 3."""
    layers: list[nn.Module] = []
    for before, after in pairwise((channels, 16, 32, 32)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(after), _Residual(after)]
    return [*layers, nn.ReLU()]


class _FlattenChannelsLast(nn.Module):
    """Flattens in memory order, which needs no copy."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


def make_encoder(space: Space, settings: NetworkSettings) -> tuple[nn.Module, int]:
    """A network over the normaliser's output, and the number of features that it gives."""
    if settings.encoder == "flat":
        return nn.Flatten(), space.size
    if space.image_shape is None:
        raise UserError(
            f"network.encoder is {settings.encoder!r}, which reads uint8 images, but observations "
            f"are {space.dtype} of shape {space.shape}. Use 'flat'."
        )
    layers = _nature_layers if settings.encoder == "nature" else _impala_layers
    encoder = nn.Sequential(*layers(space.image_shape[0]), _FlattenChannelsLast())
    width = encoder(torch.zeros(1, *space.image_shape)).shape[1]
    encoder.extend([orthogonal(nn.Linear(width, settings.features)), nn.ReLU(inplace=True)])
    return encoder.to(memory_format=torch.channels_last), settings.features  # type: ignore[call-overload]
