"""Statistics of the latest training episodes."""

from collections import deque
from statistics import fmean

import numpy as np

from corgail_lightning.envs.pool import Pool, Step

RECENT_EPISODES = 100


class RecentEpisodes:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._reports_success = pool, False
        self._finished: deque[tuple[float, bool]] = deque(maxlen=max(RECENT_EPISODES, pool.size))
        self.restart()

    def restart(self) -> None:
        """Forget the episodes that were under way."""
        self._returns, self._succeeded = np.zeros(self._pool.size), np.zeros(self._pool.size, bool)
        self._may_be_cut_short = np.full(self._pool.size, self._pool.staggers)

    def add(self, step: Step, first: np.ndarray) -> None:
        """`first` is `step.first`."""
        self._returns += step.reward
        if step.success is not None:
            self._succeeded |= step.success
            self._reports_success = True
        if first.any():
            whole = step.terminated | (step.truncated & ~self._may_be_cut_short)
            results = self._returns[whole].tolist(), self._succeeded[whole].tolist()
            self._finished.extend(zip(*results, strict=True))
            self._returns[first], self._succeeded[first] = 0, False
            self._may_be_cut_short &= ~first

    def statistics(self) -> dict[str, float]:
        """Empty until an episode has ended."""
        if not self._finished:
            return {}
        returns, successes = zip(*self._finished, strict=True)
        found = {"return_mean": fmean(returns)}
        return found | ({"success_rate": fmean(successes)} if self._reports_success else {})
