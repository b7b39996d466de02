"""Frame stacking."""

from collections.abc import Sequence

import numpy as np

from corgail_lightning.envs.pool import Pool, Step


def start_history(observation: np.ndarray, frames: int) -> np.ndarray:
    """[N, ...] to [N, frames, ...]. An episode's first observation fills the whole stack."""
    return observation[:, None].repeat(frames, axis=1)


def push_history(history: np.ndarray, observation: np.ndarray, first: np.ndarray) -> np.ndarray:
    """A new stack, oldest first, which starts afresh where `first` is set."""
    history = np.concatenate([history[:, 1:], observation[:, None]], axis=1)
    history[first] = observation[first, None]
    return history


class StackedPool(Pool):
    def __init__(self, pool: Pool, frames: int) -> None:
        super().__init__(pool.size)
        self._pool, self._frames = pool, frames
        self.idles, self.staggers = pool.idles, pool.staggers

    @property
    def interrupted(self) -> bool:
        return self._pool.interrupted

    def reseed(self, seeds: Sequence[Sequence[int]]) -> None:
        self._pool.reseed(seeds)

    def reset(self) -> np.ndarray:
        self._history = start_history(self._pool.reset(), self._frames)
        return self._history.copy()

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        step, history = self._pool.step(actions, ids), self._history[ids]
        done = step.terminated | step.truncated
        finals = push_history(history[done], step.final_observation, ~done[done])
        self._history[ids] = history = push_history(history, step.observation, step.first)
        return step._replace(observation=history, final_observation=finals)

    def render(self) -> np.ndarray:
        return self._pool.render()

    def close(self) -> None:
        self._pool.close()
