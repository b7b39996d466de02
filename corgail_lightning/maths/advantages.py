"""Advantage estimation and PPO's objective."""

import torch
from torch import Tensor


def standardise(values: Tensor) -> Tensor:
    """Zero mean and unit spread along the last dimension; a constant row becomes zeros."""
    spread, mean = torch.std_mean(values, dim=-1, correction=0, keepdim=True)
    return (values - mean) / (spread + 1e-6)


def generalised_advantages(
    reward: Tensor, value: Tensor, next_value: Tensor, done: Tensor, gamma: float, lam: float
) -> Tensor:
    """GAE (Schulman et al. 2016, Eq. 16), with every tensor shaped [envs, time].

    `next_value` is the value of the state that a step reached: zero after a termination, and the
    final observation's at a time limit. `done` stops the sum at both.
    """
    errors = (reward + gamma * next_value - value).unbind(-1)
    carried = (gamma * lam * ~done).unbind(-1)
    advantages = [errors[-1]]
    for error, carry in zip(errors[-2::-1], carried[-2::-1], strict=True):
        advantages.append(torch.addcmul(error, carry, advantages[-1]))
    return torch.stack(advantages[::-1], dim=-1)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's objective for each transition (Schulman et al. 2017, Eq. 7)."""
    ratio = log_ratio.clamp(max=20).exp()  # A long-frozen policy's ratio could overflow.
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
