"""A batched environment of the user's. It may be the only one that the process can hold."""

import inspect
import os
import sys
import weakref
from collections.abc import Callable, Hashable
from copy import deepcopy
from typing import Any

import gymnasium as gym

from corgail_lightning.core.errors import UserError
from corgail_lightning.envs.batched_pool import BatchedPool, Lease
from corgail_lightning.envs.restarting import Cuts, row_of
from corgail_lightning.envs.stable_baselines_pool import StableBaselinesPool
from corgail_lightning.envs.supplier import PRECISION_SAMPLES, Order, Supplier
from corgail_lightning.envs.vector_pools import SimulatorPool, VectorPool

# What is open in this process, by what made it. A second source of it shares the first one's.
OPEN: "weakref.WeakValueDictionary[Any, Lease]" = weakref.WeakValueDictionary()


def is_a(env: Any, module: str, name: str) -> bool:
    """Without importing a library that the user has not imported."""
    return module in sys.modules and isinstance(env, getattr(sys.modules[module], name))


def pool_for(env: Any) -> type[BatchedPool] | None:
    """None for anything but an instance of a batched environment."""
    if is_a(env, "torchrl.envs", "EnvBase"):
        from corgail_lightning.envs.torchrl_pool import TorchRLPool

        return TorchRLPool
    if is_a(env, "stable_baselines3.common.vec_env", "VecEnv"):
        return StableBaselinesPool
    if isinstance(env, gym.vector.VectorEnv):
        return VectorPool
    core = SimulatorPool.core(env)
    batched = hasattr(core, "num_envs") and hasattr(core, "single_observation_space")
    return SimulatorPool if batched and not isinstance(env, type) else None


def kept_by(function: Any, env: Any) -> bool:
    """Whether `function` returned an instance that exists outside it, as `lambda: mine` does."""
    if not inspect.isfunction(function):
        return False
    seen = inspect.getclosurevars(function)
    return any(value is env for value in (*seen.nonlocals.values(), *seen.globals.values()))


def _close_in(process: int, env: Any) -> None:
    if process == os.getpid() and not getattr(env, "is_closed", False) and hasattr(env, "close"):
        env.close()


def lease_of_ours(env: Any, maker: Callable[[], Any]) -> Lease:
    """The environment is closed when no source or pool holds it any more."""
    lease = Lease(env, maker)
    weakref.finalize(lease, _close_in, lease.process, env)
    return lease


class Shared(Supplier):
    """The user's own instance is never closed. With a `key`, later sources find it in `OPEN`."""

    costly = False  # Its pools are views of the one environment.

    def __init__(self, lease: Lease, key: Hashable = None) -> None:
        self._lease: Lease | None = lease
        self._inherited: Lease | None = None
        self._remake = lease.maker
        kind = pool_for(lease.env)
        assert kind is not None
        self._kind, self._core = kind, type(kind.core(lease.env)).__name__
        super().__init__(kind.traits(lease.env))
        if key is not None and self._core not in kind.CONTAINERS:
            OPEN[key] = lease

    def _refuse_copy(self) -> None:
        if self._remake is None and self._core in self._kind.PROCESS_HOLDERS:
            raise UserError(
                f"The workers of a {self._core} cannot serve several training processes. Give env "
                "as a function that makes one."
            )

    def _samples(self) -> list[Any]:
        size = self.traits.fixed_size or 1
        pool = self.pool(Order(size, 0, "recording", Cuts.never(size)))
        return [deepcopy(row_of(pool.raw_start(), 0)) for _ in range(PRECISION_SAMPLES)]

    def pool(self, order: Order) -> BatchedPool:
        lease = self._lease
        if lease and lease.process != os.getpid() and self._core in self._kind.PROCESS_HOLDERS:
            self._refuse_copy()
            self._inherited, lease = lease, None  # If it were freed, it would close the parent's.
        if lease is None:
            assert self._remake is not None
            lease = self._lease = lease_of_ours(self._remake(), self._remake)
        return self._kind(lease, self.observations, self.actions, order)

    def close(self) -> None:
        """Any other simulator stays open while a source holds it: it may not start twice."""
        if self._remake is not None and self._core in self._kind.CONTAINERS:
            self._lease = None

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_copy()
        return {**vars(self), "_inherited": None, "_lease": None if self._remake else self._lease}
