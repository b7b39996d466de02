"""The fixed features of Chen et al.: psi(s, a), and random Fourier features g of it."""

import math

import torch
from torch import Tensor, nn

from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.normaliser import PartWise

THUMBNAIL = 8
FOURIER_FEATURES = 512
# In units where a typical input has norm 1. Several scales make the kernel sensitive both near
# the demonstrations and far from them.
BANDWIDTHS = (0.25, 0.5, 1.0, 2.0)


class Thumbnail(nn.Module):
    """Normalised observations as short vectors with entries of about unit size."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        parts = [Thumbnail(part) for part in space.parts.values()]
        self.parts = PartWise(space, list(parts)) if parts else None
        own = space.image_shape[0] * THUMBNAIL**2 if space.image_shape else space.size
        self.size: int = sum(part.size for part in parts) or own

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dim() == 2:
            return inputs if self.parts is None else self.parts(inputs)
        return 4 * nn.functional.adaptive_avg_pool2d(inputs, THUMBNAIL).flatten(1).float() - 2


class FourierFeatures(nn.Module):
    """g(x), with |g| near 1. The same in every run, so that distances can be compared."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        bandwidths = torch.tensor(BANDWIDTHS).repeat(FOURIER_FEATURES // len(BANDWIDTHS))
        frequencies = torch.randn(inputs, FOURIER_FEATURES, generator=generator) / bandwidths
        self.register_buffer("frequencies", frequencies)
        self.register_buffer(
            "phases", 2 * math.pi * torch.rand(FOURIER_FEATURES, generator=generator)
        )

    def forward(self, psi: Tensor) -> Tensor:
        with torch.autocast(psi.device.type, enabled=False):  # Phases need full precision.
            angles = torch.addmm(self.phases, psi.float(), self.frequencies)
        return math.sqrt(2 / FOURIER_FEATURES) * angles.cos()


def state_action_features(state: Tensor, *others: Tensor) -> Tensor:
    """psi: each part scaled so that its typical norm is at most about 1."""
    return torch.cat([part / math.sqrt(max(part.shape[1], 1)) for part in (state, *others)], -1)
