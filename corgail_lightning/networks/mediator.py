"""The mediator M(c | s, previous a): a tanh-Gaussian over codes in [-1, 1]^C."""

import torch
from torch import Tensor, nn

from corgail_lightning.networks.encoders import mlp

HIDDEN = (64,)
LOG_STD_RANGE = (-4.0, 1.0)


class Mediator(nn.Module):
    """A *latent* is the Gaussian draw; the code is its tanh."""

    def __init__(self, feature_size: int, action_size: int, code_size: int) -> None:
        super().__init__()
        self.network = mlp(feature_size + action_size, HIDDEN, 2 * code_size, 0.01)

    def forward(self, features: Tensor, previous_action: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and log standard deviation."""
        outputs = self.network(torch.cat([features, previous_action], -1)).float()
        mean, log_std = outputs.chunk(2, -1)
        return mean, log_std.clamp(*LOG_STD_RANGE)


def draw_latent(mean: Tensor, log_std: Tensor) -> Tensor:
    return torch.addcmul(mean, torch.randn_like(mean), log_std.exp())
