"""A pool over a batched environment of the user's, whose environments all step together."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.pool import Step
from corgail_lightning.envs.restarting import Cuts, Outcome, RestartingPool, as_rows, on_host
from corgail_lightning.envs.supplier import Order, Traits


@dataclass(eq=False)
class Lease:
    """A batched environment, which training and evaluation take in turns."""

    env: Any
    maker: Any = None  # What made it. None for the user's own instance.
    process: int = field(default_factory=os.getpid)
    user: object = None  # Stands for the pool that reset it last.
    # The environments whose next step will be a restart.
    waiting: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))


class BatchedPool(RestartingPool):
    """A subclass adapts one library."""

    # The library's own containers of plain environments, which can be closed and made again.
    CONTAINERS: ClassVar[tuple[str, ...]] = ()
    PROCESS_HOLDERS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, lease: Lease, observations: Space, actions: Space, order: Order) -> None:
        self._lease, self._env, self._token = lease, lease.env, object()
        cuts = order.cuts
        self._partial = self.staggers = self._resets_some()
        if not self._partial:  # Then its episodes cannot be staggered.
            cuts = Cuts(np.full(order.size, cuts.later), cuts.later)
        super().__init__(observations, cuts)
        self._ids = np.arange(self.size)
        rest = np.clip(np.zeros(np.prod(actions.shape, dtype=int)), actions.low, actions.high)
        self._rest = rest.astype(actions.dtype).reshape(actions.shape)
        self.reseed([order.seeds.tolist()])

    @classmethod
    @abstractmethod
    def traits(cls, env: Any) -> Traits: ...

    @classmethod
    def core(cls, env: Any) -> Any:
        """What is inside the wrappers."""
        return getattr(env, "unwrapped", env)

    @abstractmethod
    def _reset_all(self, seed: int) -> Any:
        """The library's batch of observations."""

    @abstractmethod
    def _step_all(self, actions: np.ndarray) -> Outcome:
        """One that restarts environments itself passes its outcome through `_restarted`."""

    def _resets_some(self) -> bool:
        """Whether `_reset_some` is sure to leave the other environments alone."""
        return False

    def _reset_some(self, mask: np.ndarray) -> Any:
        """The library's batch of observations, which is read only where `mask` is set."""
        raise NotImplementedError

    @property
    def interrupted(self) -> bool:
        return self._lease.user is not self._token

    def reseed(self, seeds: Sequence[Sequence[int]]) -> None:
        self._random = np.random.default_rng(seeds[0][0])

    def raw_start(self) -> Any:
        """Reset, and return the library's batch of observations."""
        import torch

        self._lease.user = self._token
        with torch.random.fork_rng(devices=[]):  # Many simulators seed torch itself.
            return on_host(self._reset_all(int(self._random.integers(2**30))))

    def _start(self) -> np.ndarray:
        self._latest = as_rows(self._space, self.raw_start())
        return self._latest

    def _restarted(self, outcome: Outcome, finals: Any) -> Outcome:
        """For a step that restarted its finished environments, and so observes their new episodes.

        Args:
            finals: Each environment's final observation, in an array of objects or a list; or the
                library's batch of them. If None, the observation before stands in for it.
        """
        self._ended = ended = outcome.terminated | outcome.truncated
        if ended.any():
            self._fresh = outcome.observation.copy()
            if finals is None:
                rows = self._latest[ended]
            elif isinstance(finals, list) or getattr(finals, "dtype", None) == np.object_:
                rows = self._space.collate([on_host(finals[i]) for i in self._ids[ended]])
            else:
                rows = as_rows(self._space, finals)
                rows = rows[ended] if len(rows) == self.size else rows
            outcome.observation[ended] = rows
        return outcome

    def _advance(self, actions: np.ndarray, ids: np.ndarray) -> Outcome:
        self._ended = np.zeros(self.size, bool)
        outcome = self._step_all(actions)
        self._idle, self._latest = outcome.idle, outcome.observation
        return outcome

    def _due(self, ids: np.ndarray) -> np.ndarray:
        due = super()._due(ids)
        if self._partial:
            return due
        return np.full(self.size, due.any() and (self._idle is None or not self._idle.any()))

    def _restart(self, ids: np.ndarray) -> np.ndarray:
        left = np.isin(self._ids, ids) & ~self._ended
        if not left.any():
            return self._fresh[ids]
        if not self._partial:  # All are due together.
            return self._start()[ids]
        rows = as_rows(self._space, self._reset_some(left))
        if self._ended.any():
            rows[self._ended] = self._fresh[self._ended]
        return rows[ids]

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        assert not self.interrupted
        if len(ids) == self.size:
            return super().step(actions, ids)
        padded = np.repeat(self._rest[None], self.size, axis=0)
        padded[ids] = actions
        return super().step(padded, self._ids).rows(np.isin(self._ids, ids))

    def render(self) -> np.ndarray:
        raise NotImplementedError("A batched environment's traits say that it does not render.")

    def close(self) -> None:
        """The environment outlives its pools."""
