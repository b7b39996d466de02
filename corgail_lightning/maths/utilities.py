"""What the discriminator and the mediator play for. A higher score means more like the expert."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus


class Utilities(NamedTuple):
    """Each queued strategy's utility on each transition, [strategies, transitions], live first."""

    discriminators: Tensor
    policies: Tensor


def wasserstein_utility(expert_scores: Tensor, agent_scores: Tensor) -> Tensor:
    """u_D of Alg. 3: E_expert[D] - E_agent[D]."""
    return expert_scores.mean() - agent_scores.mean()


def cross_entropy_utility(expert_scores: Tensor, agent_scores: Tensor) -> Tensor:
    """The discriminator's side of Eq. 1, whose D is sigmoid(-score)."""
    return -softplus(-expert_scores).mean() - softplus(agent_scores).mean()


def payoff_gains(utilities: Tensor) -> Tensor:
    """G[k, k'] = u[k] - u[k'] (section 4): [K, N] to [K, K, N]."""
    return utilities[:, None] - utilities[None]


def mean_positive_gain(utilities: Tensor) -> Tensor:
    """The mean of max(G, 0) over ordered pairs k != k': [K, N] to [N]."""
    pairs = max(len(utilities) * (len(utilities) - 1), 1)
    return payoff_gains(utilities).clamp(min=0).sum((0, 1)) / pairs


def exponential_mediator_reward(utilities: Utilities) -> Tensor:
    """Eq. 8 on positive gains. The signed gains of the printed equation always sum to zero."""
    return -torch.exp(
        mean_positive_gain(utilities.discriminators) + mean_positive_gain(utilities.policies)
    )


def squared_mediator_reward(utilities: Utilities) -> Tensor:
    """Minus the sum of (u_i - u_j)^2 over unordered pairs, in both queues."""
    discriminators, policies = (payoff_gains(u).square().sum((0, 1)) for u in utilities)
    return -(discriminators + policies) / 2
