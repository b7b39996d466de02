"""Action distributions.

An *action* is in the environment's units. A *sample* is the draw behind it, which has the
log-probability: an index from zero, or an unclipped vector in which the bounds are -1 and 1.
`outputs` are the actor's, in float32.
"""

import math

import torch
from torch import Tensor, nn

from corgail_lightning.networks.encoders import one_hot
from corgail_lightning.networks.spaces import Space

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


def gaussian_log_density(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    return (-0.5 * ((value - mean) / log_std.exp()).square() - log_std - HALF_LOG_TWO_PI).sum(-1)


class ActionCodec(nn.Module):
    """Converts between actions, samples and network inputs."""

    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        low, high = torch.tensor(space.low).float(), torch.tensor(space.high).float()
        bounded = (high - low).isfinite() & (high > low)
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("high", high, persistent=False)
        self.register_buffer("centre", torch.where(bounded, (low + high) / 2, 0), persistent=False)
        self.register_buffer("radius", torch.where(bounded, (high - low) / 2, 1), persistent=False)

    def to_action(self, sample: Tensor) -> Tensor:
        if self.space.choices:
            return sample + int(self.space.low[0])
        action = torch.addcmul(self.centre, sample, self.radius).clamp_(self.low, self.high)
        return action.reshape(len(sample), *self.space.shape)

    def to_sample(self, action: Tensor) -> Tensor:
        if self.space.choices:
            return action - int(self.space.low[0])
        return (action.reshape(len(action), self.space.size) - self.centre) / self.radius

    def forward(self, action: Tensor) -> Tensor:
        """An action as a network's input."""
        return one_hot(action, self.space) if self.space.choices else self.to_sample(action)


class Categorical(nn.Module):
    def sample(self, outputs: Tensor, deterministic: bool) -> Tensor:
        if not deterministic:  # The Gumbel-max trick; torch.multinomial would sync with the host.
            outputs = outputs - torch.empty_like(outputs).exponential_().log_()
        return outputs.argmax(-1)

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        return outputs.log_softmax(-1).gather(-1, sample[:, None])[:, 0]

    def entropy(self, outputs: Tensor) -> Tensor:
        log_probs = outputs.log_softmax(-1)
        return -(log_probs.exp() * log_probs).sum(-1).mean()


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
