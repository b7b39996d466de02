"""The spaces that demonstrations imply, for training with no environment."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.checks import check_finite
from corgail_lightning.demos.demonstrations import Demonstrations

MOST_CHOICES = 64  # Whole numbers over a wider range are more likely measurements.


def spaces_of(demos: Demonstrations) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """The observation space and the action space. Actions are bounded by those that were seen."""
    if demos.actions is None:
        raise UserError("Without an environment, the demonstrations must have actions to clone.")
    check_finite(demos, demos.actions, "actions")
    return _observation_space(demos.observations), _action_space(demos.actions)


def _observation_space(values: Any) -> gym.Space[Any]:
    if isinstance(values, Mapping):
        return gym.spaces.Dict({key: _observation_space(part) for key, part in values.items()})
    if values.dtype == np.uint8 and values.ndim > 1:
        return gym.spaces.Box(0, 255, values.shape[1:], np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,), np.float32)


def _count_from_zero(values: np.ndarray) -> bool:
    """Whether they are whole numbers, and at least half of those from 0 to the highest."""
    return bool(values[0] >= 0 and (values % 1 == 0).all() and values[-1] < 2 * len(values))


def _action_space(actions: np.ndarray) -> gym.Space[Any]:
    rows = actions.reshape(len(actions), -1)
    low, high = rows.min(0).astype(float), rows.max(0).astype(float)
    # Text gives floats, and a controller that only gives -1 and 1 is still continuous.
    whole = rows.dtype.kind != "f" or _count_from_zero(np.unique(rows))
    if whole and (high - np.minimum(low, 0)).max() < MOST_CHOICES:
        start = np.minimum(low, 0).astype(int)
        counts = high.astype(int) - start + 1
        if rows.shape[1] == 1:
            return gym.spaces.Discrete(counts[0], start=start[0])
        if (counts <= 2).all() and low.min() == 0 and (rows.sum(1) == 1).all():
            return gym.spaces.Discrete(rows.shape[1])  # One-hot.
        shape = actions.shape[1:]
        return gym.spaces.MultiDiscrete(counts.reshape(shape), start=start.reshape(shape))
    margin = (low == high) * np.maximum(abs(low), 1) * 1e-3  # A box needs some width.
    shape = actions.shape[1:] or (1,)
    bounds = (bound.astype(np.float32).reshape(shape) for bound in (low - margin, high + margin))
    return gym.spaces.Box(next(bounds), next(bounds))
