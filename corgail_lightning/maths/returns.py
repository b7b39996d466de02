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
