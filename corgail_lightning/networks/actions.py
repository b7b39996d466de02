"""Action distributions.

An *action* is in the environment's units. A *sample* is the draw behind it, which has the
log-probability: an index from zero, or an unclipped vector in which the space's range is -1 to 1.
`outputs` are the actor's, in float32.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from corgail_lightning.core.scales import float32_within
from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.normaliser import one_hot

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
SQUASHED_LIMIT = 0.999  # A demonstrated action may lie on its bound, where atanh is infinite.


def gaussian_log_density(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    return (-0.5 * ((value - mean) / log_std.exp()).square() - log_std - HALF_LOG_TWO_PI).sum(-1)


def _log_tanh_slope(draw: Tensor) -> Tensor:
    return (2 * (math.log(2) - draw - nn.functional.softplus(-2 * draw))).sum(-1)


def squashed_log_density(draw: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Of tanh(draw), by change of variables (Haarnoja et al. 2018, Eq. 21)."""
    return gaussian_log_density(draw, mean, log_std) - _log_tanh_slope(draw)


class ActionCodec(nn.Module):
    """Converts between actions, samples and network inputs."""

    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        dtype = getattr(torch, space.dtype)
        low, high = torch.tensor(space.low, dtype=dtype), torch.tensor(space.high, dtype=dtype)
        bounded = (high - low).isfinite() & (high > low)
        centre = torch.where(bounded, (low + high) / 2, 0)
        radius = torch.where(bounded, (high - low) / 2, 1)
        if space.radius:
            centre, radius = torch.tensor([space.centre, space.radius], dtype=dtype)
        if dtype == torch.float32:
            low, high = map(
                torch.from_numpy, float32_within(np.array(space.low), np.array(space.high))
            )
        for name, value in {"low": low, "high": high, "centre": centre, "radius": radius}.items():
            self.register_buffer(name, value.clone(), persistent=False)

    def to_action(self, sample: Tensor) -> Tensor:
        if self.space.discrete:
            return (sample + self.low).reshape(-1, *self.space.shape)
        action = torch.addcmul(self.centre, sample.to(self.centre.dtype), self.radius)
        action = action.clamp_(self.low, self.high)
        return action.reshape(-1, *self.space.shape)

    def to_sample(self, action: Tensor) -> Tensor:
        if self.space.choices:
            return action - self.low
        flat = action.reshape(-1, math.prod(self.space.shape))
        return (
            flat - self.low if self.space.counts else ((flat - self.centre) / self.radius).float()
        )

    def clipped(self, action: Tensor) -> Tensor:
        if self.space.discrete:
            return action
        return action.reshape(-1, math.prod(self.space.shape)).clamp(self.low, self.high)

    def forward(self, action: Tensor) -> Tensor:
        """An action as a network's input."""
        return one_hot(action, self.space) if self.space.discrete else self.to_sample(action)


def draw_category(logits: Tensor, deterministic: bool) -> Tensor:
    if not deterministic:  # The Gumbel-max trick; torch.multinomial would sync with the host.
        logits = logits - logits.new_empty(logits.shape).exponential_().log_()
    return logits.argmax(-1)


class Categorical(nn.Module):
    def sample(self, outputs: Tensor, deterministic: bool) -> Tensor:
        return draw_category(outputs, deterministic)

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        return outputs.log_softmax(-1).gather(-1, sample[:, None])[:, 0]

    def entropy(self, outputs: Tensor) -> Tensor:
        log_probs = outputs.log_softmax(-1)
        return -(log_probs.exp() * log_probs).sum(-1).mean()


class MultiCategorical(nn.Module):
    """Independent categorical distributions, side by side."""

    def __init__(self, counts: list[int]) -> None:
        super().__init__()
        self.counts, self.each = counts, Categorical()

    def sample(self, outputs: Tensor, deterministic: bool) -> Tensor:
        parts = outputs.split(self.counts, -1)
        return torch.stack([self.each.sample(part, deterministic) for part in parts], -1)

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        pairs = zip(outputs.split(self.counts, -1), sample.unbind(-1), strict=True)
        return torch.stack([self.each.log_prob(*pair) for pair in pairs]).sum(0)

    def entropy(self, outputs: Tensor) -> Tensor:
        return torch.stack(
            [self.each.entropy(part) for part in outputs.split(self.counts, -1)]
        ).sum()


class Gaussian(nn.Module):
    def __init__(self, size: int, log_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), float(log_std)))

    def sample(self, outputs: Tensor, deterministic: bool) -> Tensor:
        if deterministic:
            return outputs
        return torch.addcmul(outputs, torch.randn_like(outputs), self.log_std.exp())

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        return gaussian_log_density(sample, outputs, self.log_std)

    def entropy(self, outputs: Tensor) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_TWO_PI)).sum()


class SquashedGaussian(Gaussian):
    """A sample is the tanh of a draw, so noise does not pull an action back from its bound."""

    def sample(self, outputs: Tensor, deterministic: bool) -> Tensor:
        return super().sample(outputs, deterministic).tanh()

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        draw = sample.clamp(-SQUASHED_LIMIT, SQUASHED_LIMIT).atanh()
        return squashed_log_density(draw, outputs, self.log_std)

    def entropy(self, outputs: Tensor) -> Tensor:
        """Estimated from one draw for each state."""
        return super().entropy(outputs) + _log_tanh_slope(super().sample(outputs, False)).mean()


def make_distribution(
    space: Space, log_std: float, squash: bool = False
) -> Categorical | MultiCategorical | Gaussian:
    if space.counts:
        return MultiCategorical(space.counts)
    if space.choices:
        return Categorical()
    return (SquashedGaussian if squash else Gaussian)(space.size, log_std)
