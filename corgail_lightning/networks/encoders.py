"""From network inputs to features."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import SMALLEST_IMAGE, Space
from corgail_lightning.networks.normaliser import PartWise
from corgail_lightning.networks.own_encoder import TIMM, OwnEncoder, TimmBackbone
from corgail_lightning.networks.settings import NetworkSettings

SMALLEST_VARIANCE = 1e-5  # So that whitening does not blow up rounding errors.
WHITENED_LIMIT = 5.0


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


class _FirstConv(nn.Conv2d):
    """The same sums, with a stride's pixels read as one. A CPU's bf16 is slow on few channels."""

    def forward(self, images: Tensor) -> Tensor:
        down, across = self.stride
        slow = images.device.type == "cpu" and images.dtype == torch.bfloat16
        if not slow or images.shape[-1] % across:
            return super().forward(images)
        merged, kernel = (
            each.permute(0, 2, 3, 1).unflatten(2, (-1, across)).flatten(3).permute(0, 3, 1, 2)
            for each in (images, self.weight)
        )
        return nn.functional.conv2d(merged, kernel, self.bias, (down, 1))


def _nature_layers(channels: int) -> list[nn.Module]:
    """Mnih et al. 2015."""
    layers = [orthogonal(_FirstConv(channels, 32, 8, 4)), nn.ReLU(inplace=True)]
    for shape in ((32, 64, 4, 2), (64, 64, 3, 1)):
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


def _compact_layers(channels: int) -> list[nn.Module]:
    """IMPALA's pooling and one of its blocks, but on maps so small that a CPU can afford them."""
    return [
        *(orthogonal(nn.Conv2d(channels, 16, 4, 2, padding=1)), nn.MaxPool2d(2), nn.ReLU()),
        *(orthogonal(nn.Conv2d(16, 32, 3, padding=1)), nn.MaxPool2d(2), _Residual(32), nn.ReLU()),
        *(orthogonal(nn.Conv2d(32, 64, 3, 2, padding=1)), nn.ReLU()),
    ]


class _Block(nn.Module):
    """A residual block that starts near the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = orthogonal(nn.Conv2d(channels, channels, 3, padding=1))
        self.second = orthogonal(nn.Conv2d(channels, channels, 3, padding=1), 0.3)

    def forward(self, inputs: Tensor) -> Tensor:
        return (self.second(self.first(inputs).relu_()) + inputs).relu_()


def _pooled_layers(channels: int) -> list[nn.Module]:
    """Ends in the mean of each quarter of the map, so its size does not grow with the image's."""
    return [
        *(orthogonal(_FirstConv(channels, 32, 4, 4)), nn.ReLU(inplace=True)),
        *(orthogonal(nn.Conv2d(32, 32, 3, padding=1)), nn.MaxPool2d(2), nn.ReLU(), _Block(32)),
        *(orthogonal(nn.Conv2d(32, 64, 3, 2, padding=1)), nn.ReLU(inplace=True), _Block(64)),
        nn.AdaptiveAvgPool2d(2),
    ]


_CNNS = {
    "nature": _nature_layers,
    "compact": _compact_layers,
    "pooled": _pooled_layers,
    "impala": _impala_layers,
}


class _FlattenChannelsLast(nn.Module):
    """Flattens in memory order, which needs no copy."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class _Shrink(nn.Module):
    """Averages squares of pixels. With so few channels, pooling takes ten times as long."""

    kernel: Tensor

    def __init__(self, channels: int, factor: int) -> None:
        super().__init__()
        kernel = torch.eye(channels)[..., None, None].repeat(1, 1, factor, factor) / factor**2
        self.register_buffer("kernel", kernel, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return nn.functional.conv2d(images, self.kernel, stride=self.kernel.shape[-1])


class Whitening(nn.Module):
    """Decorrelates the inputs (ZCA), so that small departures from the demonstrations stand out.

    Each style has regularities of its own, so there is one view of the inputs for each.
    """

    matrix: Tensor
    offset: Tensor

    def __init__(self, size: int, views: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(size).repeat(1, views))
        self.register_buffer("offset", torch.zeros(size * views))

    def fit(self, groups: Sequence[Tensor], doubt: float = 0.0) -> None:
        """`doubt` is added to the variance in every direction."""
        views = zip(
            groups, self.matrix.chunk(len(groups), 1), self.offset.chunk(len(groups)), strict=True
        )
        for inputs, matrix, offset in views:
            inputs = inputs.cpu().double()  # Apple's GPUs have neither float64 nor eigh.
            centred = inputs - inputs.mean(0)
            variances, axes = torch.linalg.eigh(centred.T @ centred / len(inputs))
            whitening = (axes * (variances + doubt + SMALLEST_VARIANCE).rsqrt() @ axes.T).float()
            matrix.copy_(whitening)
            offset.copy_(-inputs.mean(0).float() @ whitening)

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            whitened = torch.addmm(self.offset, inputs.float(), self.matrix)
        return whitened.clamp(-WHITENED_LIMIT, WHITENED_LIMIT)


def in_style(encoder: nn.Module, features: Tensor, style: Tensor) -> Tensor:
    """Of a whitening's views, leave only that of the one-hot `style`."""
    if not isinstance(encoder, Whitening) or not style.shape[1]:
        return features
    return (features.unflatten(1, (style.shape[1], -1)) * style[..., None]).flatten(1)


def _image_encoder(
    shape: tuple[int, int, int], settings: NetworkSettings, restored: bool
) -> nn.Module:
    if settings.encoder in _CNNS:
        layers = _CNNS[settings.encoder](shape[0])
        least = max(settings.resolution or math.inf, SMALLEST_IMAGE)
        if (factor := int(min(shape[1:]) // least)) > 1:
            layers.insert(0, _Shrink(shape[0], factor))
        body: nn.Module = nn.Sequential(*layers, _FlattenChannelsLast())
        layers, width = list(body.children()), body(torch.zeros(1, *shape)).shape[1]
    else:
        body = backbone = TimmBackbone(settings.encoder.removeprefix(TIMM), shape, restored)
        layers, width = [backbone, nn.LayerNorm(backbone.size)], backbone.size
    if settings.freeze_encoder:
        body.requires_grad_(False)
    head = orthogonal(nn.Linear(width, settings.features)), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _part_encoder(space: Space, settings: NetworkSettings, restored: bool) -> nn.Module:
    """Every part gets as many features, of one scale. Otherwise a CNN drowns out the vectors."""
    if space.image_shape is None:
        return nn.Sequential(orthogonal(nn.Linear(space.size, settings.features)), nn.Tanh())
    encoder = _image_encoder(space.image_shape, settings, restored)
    return nn.Sequential(encoder, nn.LayerNorm(settings.features), nn.Tanh())


def make_encoder(
    space: Space, settings: NetworkSettings, styles: int = 1, restored: bool = False
) -> tuple[nn.Module, int]:
    """A network over the normaliser's output, and the number of features that it gives.

    Args:
        restored: The weights will come from a checkpoint, so pretrained ones are not fetched.
    """
    name = settings.encoder
    if name in ("flat", "whitened"):
        return _vector_encoder(space, settings, styles)
    if not (isinstance(name, str) and (name in _CNNS or name.startswith(TIMM))):
        own = OwnEncoder(space, name)
        return own.requires_grad_(False) if settings.freeze_encoder else own, own.size
    if space.parts and space.has_images:
        parts = [_part_encoder(part, settings, restored) for part in space.parts.values()]
        return PartWise(space, parts), len(parts) * settings.features
    if space.image_shape is None:
        raise UserError(
            f"network.encoder is {name!r}, which reads images of at least {SMALLEST_IMAGE} pixels "
            "a side, and the observations hold none. Use 'flat'."
        )
    return _image_encoder(space.image_shape, settings, restored), settings.features


def _vector_encoder(space: Space, settings: NetworkSettings, styles: int) -> tuple[nn.Module, int]:
    if settings.freeze_encoder:
        raise UserError(
            f"network.freeze_encoder is set, but the {settings.encoder!r} encoder has no weights. "
            "Unset it, or choose another network.encoder."
        )
    if settings.encoder == "flat":
        return nn.Flatten(), space.size
    if space.has_images:
        raise UserError("network.encoder is 'whitened', which reads vectors. Use 'nature'.")
    return Whitening(space.size, styles), space.size * styles
