"""Variants of Gymnasium's MuJoCo runners. They need `pip install "gymnasium[mujoco]"`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v4 import HalfCheetahEnv
from gymnasium.envs.mujoco.walker2d_v4 import Walker2dEnv


class WindyCheetah(HalfCheetahEnv):
    """HalfCheetah-v4 in a headwind, which pushes the whole body back by `wind` m/s^2."""

    def __init__(self, wind: float = 2.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model.opt.gravity[0] = -wind


class PacedWalker(Walker2dEnv):
    """Walker2d-v4, told a speed for each episode by one more entry at the end of its observation.

    The reward is 1 / (1 + error^2), with the error in m/s.
    """

    def __init__(self, slowest: float = 1.5, fastest: float = 4.0, **kwargs: Any) -> None:
        self._speeds, self._speed = (slowest, fastest), slowest
        super().__init__(**kwargs)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (18,), np.float64)

    def _get_obs(self) -> np.ndarray:
        return np.append(super()._get_obs(), self._speed)

    def reset_model(self) -> np.ndarray:
        self._speed = self.np_random.uniform(*self._speeds)
        return super().reset_model()

    def step(self, action: np.ndarray) -> Any:
        observation, _, terminated, truncated, info = super().step(action)
        reward = 1 / (1 + float(info["x_velocity"] - self._speed) ** 2)
        return observation, reward, terminated, truncated, info
