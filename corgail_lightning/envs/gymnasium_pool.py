"""Gymnasium environments, stepped in turn."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.restarting import (
    Cuts,
    Outcome,
    RestartingPool,
    as_outcome,
    check_step_result,
    first_observation,
)


class GymnasiumPool(RestartingPool):
    """`seeds` has one for the first episode of each environment."""

    def __init__(
        self,
        make: Callable[[], gym.Env[Any, Any]],
        observations: Space,
        seeds: list[int],
        cuts: Cuts,
    ) -> None:
        super().__init__(observations, cuts)
        self._envs = [make() for _ in seeds]
        self._action_space = self._envs[0].action_space
        self.reseed([[seed] for seed in seeds])

    def reseed(self, seeds: Sequence[Sequence[int]]) -> None:
        self._seeds = [iter(own) for own in seeds]

    def _start(self) -> np.ndarray:
        return self._restart(np.arange(self.size))

    def _restart(self, ids: np.ndarray) -> np.ndarray:
        return self._space.collate(
            [first_observation(self._envs[i], next(self._seeds[i], None)) for i in ids.tolist()]
        )

    def _advance(self, actions: np.ndarray, ids: np.ndarray) -> Outcome:
        # A copy, because some environments clip or scale an action in place.
        own = actions.astype(self._action_space.dtype) if actions.ndim > 1 else actions.tolist()
        steps = [self._envs[i].step(action) for i, action in zip(ids.tolist(), own, strict=True)]
        check_step_result(steps[0])
        observations, *rest = zip(*steps, strict=True)
        return as_outcome(self._space.collate(list(observations)), *rest)

    def render(self) -> np.ndarray:
        return np.asarray(self._envs[0].render())

    def close(self) -> None:
        for env in self._envs:
            env.close()
