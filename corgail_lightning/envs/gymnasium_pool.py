"""Gymnasium environments, stepped in turn."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.envs.pool import Pool, Step
from corgail_lightning.errors import UserError
from corgail_lightning.networks.spaces import Space


class GymnasiumPool(Pool):
    """
    Args:
        seeds: One for each environment.
        cuts: For each environment, the step at which its first episode is truncated.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env[Any, Any]],
        observations: Space,
        seeds: list[int],
        cuts: list[float],
    ) -> None:
        super().__init__(len(seeds))
        self._envs = [make() for _ in seeds]
        self._space, self._seeds, self._steps_to_cut = observations, seeds, list(cuts)
        self._action_space = self._envs[0].action_space

    def _collate(self, observations: Sequence[Any]) -> np.ndarray:
        batch = self._space.collate(list(observations))
        parts = self._space.unpack(batch).values() if self._space.parts else [batch]
        if not all(part.dtype.kind != "f" or np.isfinite(part).all() for part in parts):
            raise UserError("The environment returned an observation that holds NaN or infinity.")
        return batch

    def reset(self) -> np.ndarray:
        pairs = zip(self._envs, self._seeds, strict=True)
        return self._collate([env.reset(seed=seed)[0] for env, seed in pairs])

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        results, finals = [], []
        # A copy, because some environments clip or scale an action in place.
        own_actions = (
            actions.astype(self._action_space.dtype) if actions.ndim > 1 else actions.tolist()
        )
        for index, action in zip(ids.tolist(), own_actions, strict=True):
            env = self._envs[index]
            observation, reward, terminated, truncated, _ = env.step(action)
            self._steps_to_cut[index] -= 1
            truncated = not terminated and (truncated or self._steps_to_cut[index] <= 0)
            if terminated or truncated:
                finals.append(self._collate([observation]))  # The reset may reuse the buffer.
                observation, _ = env.reset()
                self._steps_to_cut[index] = math.inf
            results.append((observation, reward, terminated, truncated))
        observations, rewards, terminations, truncations = zip(*results, strict=True)
        stacked = self._collate(observations)
        return Step(
            stacked,
            np.array(rewards, dtype=np.float32).reshape(len(ids)),
            np.array(terminations, dtype=bool),
            np.array(truncations, dtype=bool),
            np.concatenate(finals) if finals else stacked[:0],
        )

    def render(self) -> np.ndarray:
        return np.asarray(self._envs[0].render())

    def close(self) -> None:
        for env in self._envs:
            env.close()
