"""Gymnasium environments, stepped in turn."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.pool import Pool, Step

# Observations, rewards, terminations and truncations, before any reset.
Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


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
        self._space, self._seeds, self._steps_to_cut = observations, seeds, np.array(cuts, float)
        self._action_space = self._envs[0].action_space

    def _checked(self, batch: np.ndarray) -> np.ndarray:
        parts = self._space.unpack(batch).values() if self._space.parts else [batch]
        if not all(part.dtype.kind != "f" or np.isfinite(part).all() for part in parts):
            raise UserError("The environment returned an observation that holds NaN or infinity.")
        return batch

    def reset(self) -> np.ndarray:
        firsts = [self._restart(index, seed) for index, seed in enumerate(self._seeds)]
        return self._checked(self._space.collate(firsts))

    def _restart(self, index: int, seed: int | None = None) -> Any:
        return self._envs[index].reset(seed=seed)[0]

    def _advance(self, actions: np.ndarray, ids: np.ndarray) -> Outcome:
        # A copy, because some environments clip or scale an action in place.
        own = actions.astype(self._action_space.dtype) if actions.ndim > 1 else actions.tolist()
        steps = [self._envs[i].step(action) for i, action in zip(ids.tolist(), own, strict=True)]
        observations, rewards, terminations, truncations, _ = zip(*steps, strict=True)
        return (
            self._space.collate(list(observations)),
            np.array(rewards, dtype=np.float32).reshape(len(ids)),
            np.array(terminations, dtype=bool).reshape(len(ids)),
            np.array(truncations, dtype=bool).reshape(len(ids)),
        )

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        observation, reward, terminated, truncated = self._advance(actions, ids)
        self._checked(observation)
        if not np.isfinite(reward).all():
            raise UserError(
                "The environment returned a reward that is NaN, infinite or None. One that has no "
                "reward should return 0."
            )
        self._steps_to_cut[ids] -= 1
        truncated = ~terminated & (truncated | (self._steps_to_cut[ids] <= 0))
        done = terminated | truncated
        finals = observation[done]
        if len(finals):
            firsts = [self._restart(index) for index in ids[done].tolist()]
            observation[done] = self._checked(self._space.collate(firsts))
            self._steps_to_cut[ids[done]] = np.inf
        return Step(observation, reward, terminated, truncated, finals)

    def render(self) -> np.ndarray:
        return np.asarray(self._envs[0].render())

    def close(self) -> None:
        for env in self._envs:
            env.close()
