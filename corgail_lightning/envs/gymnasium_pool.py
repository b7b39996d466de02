"""Gymnasium environments, stepped in turn."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.envs.pool import Pool, Step


class GymnasiumPool(Pool):
    """
    Args:
        stagger_over: Cut each first episode at a different point of this many steps. Episodes of
            fixed length would otherwise run in lockstep, and a round would see only one phase.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env[Any, Any]],
        size: int,
        seed: int,
        dtype: str,
        stagger_over: int | None = None,
    ) -> None:
        super().__init__(size)
        self._envs = [make() for _ in range(size)]
        self._seed = seed
        self._dtype = dtype
        self._discrete = isinstance(self._envs[0].action_space, gym.spaces.Discrete)
        self._steps_to_cut = [(stagger_over or math.inf) * (i + 1) / size for i in range(size)]

    def reset(self) -> np.ndarray:
        seeds = np.random.SeedSequence(self._seed).generate_state(self.size).tolist()
        starts = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)]
        return np.array(starts, dtype=self._dtype)

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        results, finals = [], []
        # A copy, because some environments clip or scale an action in place.
        own_actions = actions.tolist() if self._discrete else actions.copy()
        for index, action in zip(ids.tolist(), own_actions, strict=True):
            env = self._envs[index]
            observation, reward, terminated, truncated, _ = env.step(action)
            self._steps_to_cut[index] -= 1
            truncated = not terminated and (truncated or self._steps_to_cut[index] <= 0)
            if terminated or truncated:
                finals.append(np.array(observation))  # The reset may reuse the buffer.
                observation, _ = env.reset()
                self._steps_to_cut[index] = math.inf
            results.append((observation, reward, terminated, truncated))
        observations, rewards, terminations, truncations = zip(*results, strict=True)
        stacked = np.array(observations, dtype=self._dtype)
        return Step(
            stacked,
            np.array(rewards, dtype=np.float32).reshape(len(ids)),
            np.array(terminations, dtype=bool),
            np.array(truncations, dtype=bool),
            np.array(finals, dtype=self._dtype) if finals else stacked[:0],
        )

    def render(self) -> np.ndarray:
        return np.asarray(self._envs[0].render())

    def close(self) -> None:
        for env in self._envs:
            env.close()
