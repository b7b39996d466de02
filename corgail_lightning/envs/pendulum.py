"""Gymnasium's Pendulum, with a whole batch in each call."""

from typing import cast

import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

from corgail_lightning.envs.gymnasium_pool import GymnasiumPool, Outcome

ID = "Pendulum-v1"


class PendulumPool(GymnasiumPool):
    """Its `step` is plain NumPy, so one environment can hold a column of state for each of them."""

    def reset(self) -> np.ndarray:
        self._pendulums = [cast(PendulumEnv, env.unwrapped) for env in self._envs]
        self._limit = self._envs[0].get_wrapper_attr("_max_episode_steps")
        self._states, self._elapsed = np.zeros((2, self.size)), np.zeros(self.size, int)
        return super().reset()

    def _restart(self, index: int, seed: int | None = None) -> np.ndarray:
        observation = super()._restart(index, seed)
        self._states[:, index], self._elapsed[index] = self._pendulums[index].state, 0
        return observation

    def _advance(self, actions: np.ndarray, ids: np.ndarray) -> Outcome:
        pendulum = self._pendulums[0]
        pendulum.state = self._states[:, ids]
        observations, rewards, *_ = pendulum.step(actions.astype(np.float32).T)
        self._states[:, ids] = pendulum.state
        self._elapsed[ids] += 1
        truncated = self._elapsed[ids] >= self._limit
        return (
            observations.T.copy(),
            rewards.astype(np.float32),
            np.zeros(len(ids), bool),
            truncated,
        )
