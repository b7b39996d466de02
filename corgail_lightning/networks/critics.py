"""Two estimates of Q(s, a), for the off-policy learner."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from corgail_lightning.core.spaces import Space

TWINS = 2


class TwinCritics(nn.Module):
    """Their weights are stacked, so that one batched product serves both.

    A continuous action is an input. Discrete actions each have an output, so that the value of a
    one-hot action and the expected value under a policy's probabilities are the same sum.
    """

    def __init__(self, state_size: int, actions: Space, hidden: list[int]) -> None:
        super().__init__()
        self.discrete = actions.discrete
        inputs, outputs = (0, actions.size) if self.discrete else (actions.size, 1)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise([state_size + inputs, *hidden, outputs]):
            bound = before**-0.5
            self.weights.append(torch.empty(TWINS, before, after).uniform_(-bound, bound))
            self.biases.append(torch.empty(TWINS, 1, after).uniform_(-bound, bound))

    def forward(self, state: Tensor, action: Tensor, frozen: bool = False) -> Tensor:
        """[2, steps]. If `frozen`, gradients reach the inputs but not the weights."""
        values = state if self.discrete else torch.cat([state, action], -1)
        values = values.expand(TWINS, -1, -1)
        layers = list(zip(self.weights, self.biases, strict=True))
        *hidden, (last, offset) = (
            [(w.detach(), b.detach()) for w, b in layers] if frozen else layers
        )
        # Normalising bounds the value of actions that nobody has tried.
        for weight, bias in hidden:
            values = torch.baddbmm(bias, values, weight)
            values = nn.functional.layer_norm(values, values.shape[-1:]).relu()
        with torch.autocast(state.device.type, enabled=False):  # 16 bits would hide an advantage.
            values = torch.baddbmm(offset, values.float(), last)
        return (values * action).sum(-1) if self.discrete else values[..., 0]

    @torch.no_grad()
    def follow(self, leader: "TwinCritics", rate: float) -> None:
        """Move `rate` of the way to the `leader`'s weights."""
        for own, other in zip(self.parameters(), leader.parameters(), strict=True):
            own.lerp_(other, rate)
