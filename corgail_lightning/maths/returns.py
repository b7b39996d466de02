"""Returns over a few steps, for learning from replay."""

import torch
from torch import Tensor


def n_step_returns(
    rewards: Tensor, reached: Tensor, terminated: Tensor, gamma: float
) -> tuple[Tensor, Tensor]:
    """The discounted sum of each window's rewards, and the discount of the value after it.

    Args:
        rewards: [windows, n].
        reached: [windows, n], false from where a window runs out of its episode.
        terminated: [windows], whether the last step reached was a termination.
    """
    discounts = gamma ** torch.arange(rewards.shape[1], device=rewards.device)
    return (rewards * reached * discounts).sum(1), gamma ** reached.sum(1) * ~terminated


def plan_returns(
    reward: Tensor, length: Tensor, terminated: Tensor, value_after: Tensor, gamma: float
) -> Tensor:
    """Each of a plan's steps earns its last one's `reward`, as do all after a termination."""
    discount = (gamma**length).masked_fill(terminated, 0.0)
    return (1 - discount) * reward / (1 - gamma) + discount * value_after
