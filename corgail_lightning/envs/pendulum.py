"""Gymnasium's Pendulum, with a whole batch in each call."""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

from corgail_lightning.envs.gymnasium_pool import GymnasiumPool
from corgail_lightning.envs.restarting import Outcome

ID = "Pendulum-v1"


class PendulumPool(GymnasiumPool):
    """Its `step` is plain NumPy, so one environment can hold a column of state for each of them."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._pendulums = [cast(PendulumEnv, env.unwrapped) for env in self._envs]
        self._limit = gym.spec(ID).max_episode_steps
        self._states, self._elapsed = np.zeros((2, self.size)), np.zeros(self.size, int)

    def _restart(self, ids: np.ndarray) -> np.ndarray:
        observations = super()._restart(ids)
        self._states[:, ids] = np.transpose([self._pendulums[i].state for i in ids])
        self._elapsed[ids] = 0
        return observations

    def _advance(self, actions: np.ndarray, ids: np.ndarray) -> Outcome:
        pendulum = self._pendulums[0]
        pendulum.state = self._states[:, ids]
        observations, rewards, *_ = pendulum.step(actions.astype(np.float32).T)
        self._states[:, ids] = pendulum.state
        self._elapsed[ids] += 1
        truncated = self._elapsed[ids] >= self._limit
        return Outcome(
            observations.T.copy(),
            rewards.astype(np.float32),
            np.zeros(len(ids), bool),
            truncated,
        )
