"""From what a user calls an environment to pools of it."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from corgail_lightning.core.errors import UserError
from corgail_lightning.envs.copies import Borrowed, Copies, layers
from corgail_lightning.envs.describing import decode, encode, fingerprint, importable_name
from corgail_lightning.envs.finding import Maker, find_supplier, resolve
from corgail_lightning.envs.pool import Pool
from corgail_lightning.envs.restarting import Cuts
from corgail_lightning.envs.shared import pool_for
from corgail_lightning.envs.supplier import Order, Purpose, episode_seeds
from corgail_lightning.envs.wrapping import WrapperLike, read_wrappers

__all__ = ["EnvFactory", "EnvLike", "EnvSource", "Purpose", "episode_seeds"]

EnvFactory = Callable[..., Any]
EnvLike = Any  # A name, a function that makes an environment, or a batched environment.

DEFAULT_PARALLEL = 32


class EnvSource:
    """An environment with its arguments and wrappers, checked and ready to be instantiated.

    Attributes:
        identity: The same for two sources of one task, in any process.
        spec: What `gymnasium.make` makes it again from, if it can.
        fixed_size: The number of environments, where the user's batched environment fixes it.
        parallel: Set it to bound the simulators that play whole episodes.
        typical_length: Set it to the length of the longest demonstration.
    """

    def __init__(
        self,
        env: EnvLike,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[WrapperLike] | None = (),
    ) -> None:
        self.env, self.kwargs = env, decode(dict(kwargs or {}))
        self.wrappers = read_wrappers(wrappers)
        self.name = env if isinstance(env, str) else "custom"
        maker = Maker(resolve(env), self.kwargs, self.wrappers)
        self._supplier = supplier = find_supplier(maker, self.name)
        traits = supplier.traits
        self.observation_space, self.action_space = traits.observation_space, traits.action_space
        self.observations, self.actions = supplier.observations, supplier.actions
        self.time_limit, self.renders = traits.time_limit, traits.renders
        self.fixed_size, self.normalised = traits.fixed_size, traits.normalised
        self.levels = getattr(supplier, "levels", None)
        self.identity = f"{self._importable() or self._unnamed(maker.env)}#{maker.settings}"
        self.spec = traits.spec or self._own_spec()
        self.parallel: int | None = None
        self.typical_length: int | None = None
        self._workers = 0
        self._kept: dict[int, tuple[Pool, Order]] = {}  # By process: a fork leaves its parent's.

    @classmethod
    def to_play_in(
        cls,
        env: EnvLike,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[WrapperLike] | None = None,
    ) -> "EnvSource":
        """Playing needs no batch, so this also takes a single instance; and a source, as it is."""
        if isinstance(env, cls):
            if kwargs or wrappers:
                raise UserError("This environment already has its env_kwargs and wrappers.")
            return env
        single = isinstance(env, gym.Env) and not pool_for(env)
        return cls(Borrowed(env) if single else env, kwargs, wrappers)

    def _importable(self) -> str | None:
        with suppress(TypeError):
            name = importable_name(self.env)
            if isinstance(self.env, str) or resolve(name) is self.env:  # Unless an id hides it.
                return name
        return None

    def _own_spec(self) -> EnvSpec | None:
        name = self._importable()
        if not name or self.wrappers or not isinstance(self._supplier, Copies):
            return None
        return EnvSpec("Custom-v0", name, kwargs=self.kwargs, max_episode_steps=self.time_limit)

    def _unnamed(self, env: Any) -> str:
        """An instance is known by its classes, its spaces and its spec, not by its state."""
        if pool_for(env) or isinstance(env, gym.Env):
            spaces = str(self.observation_space), str(self.action_space)
            env = [list(layers(env)), spaces, self.time_limit, self._supplier.traits.details]
        return f"custom-{fingerprint(env)}"

    @property
    def workers(self) -> int:
        return self._workers

    @workers.setter
    def workers(self, count: int) -> None:
        if count and not self._supplier.takes_workers:
            raise UserError(
                f"rollout.workers is {count}, but this environment steps its own batch. Use 0."
            )
        self._workers = count

    @property
    def lockstep(self) -> bool:
        """Whether it is a batch whose first episodes cannot be staggered."""
        if self.fixed_size in (None, 1):
            return False
        with closing(self.pool(self.fixed_size or 1, 0, "training")) as pool:
            return not pool.staggers

    def _order(self, size: int, seed: int, purpose: Purpose) -> Order:
        if self.fixed_size not in (None, size):
            raise UserError(
                f"rollout.num_envs is {size}, but the environment holds {self.fixed_size}. Leave "
                "it unset."
            )
        cuts = Cuts.never(size)
        if purpose == "training":
            # An episode longer than the demonstrations would spend its time unlike them.
            later = math.inf if self.time_limit else self.typical_length or math.inf
            # Episodes of fixed length would run in lockstep, and a round would see only one phase.
            cuts = Cuts((self.time_limit or later) * np.arange(1, size + 1) / size, later)
        return Order(size, seed, purpose, cuts, self.workers)

    def pool(self, size: int, seed: int, purpose: Purpose) -> Pool:
        """A new pool, which is the caller's to close."""
        return self._supplier.pool(self._order(size, seed, purpose))

    @contextmanager
    def lend(self, wanted: int, seed: int, purpose: Purpose) -> Iterator[Pool]:
        """A pool in which to play `wanted` episodes. It is kept for reuse, until `close`."""
        size = self.fixed_size or min(wanted, self.parallel or DEFAULT_PARALLEL)
        order, supplier = self._order(size, seed, purpose), self._supplier
        if not supplier.costly:
            with closing(supplier.pool(order)) as pool:
                yield pool
            return
        kept = self._kept.pop(os.getpid(), None)
        if kept and not self._serves(kept[1], order):
            kept[0].close()
            kept = None
        pool, order = kept or (supplier.pool(order), order)
        try:
            yield pool
        except BaseException:
            pool.close()
            raise
        self._kept[os.getpid()] = pool, order

    def _serves(self, kept: Order, wanted: Order) -> bool:
        """A pool that is seeded for life serves only its own seed, so that a score repeats."""
        same_stream = (kept.seed, kept.purpose) == (wanted.seed, wanted.purpose)
        fits = wanted.size <= kept.size <= (self.fixed_size or self.parallel or DEFAULT_PARALLEL)
        return fits and kept.workers == wanted.workers and (self._supplier.reseeds or same_stream)

    def starts(self) -> np.ndarray:
        """The first observations of some episodes."""
        return self._supplier.starts()

    def to_dict(self) -> dict[str, Any]:
        """Plain data to make it again from. `env` is None where that would take code."""
        saved: dict[str, Any] = {"env": None, "env_kwargs": {}, "wrappers": []}
        with suppress(TypeError):
            saved["wrappers"] = [wrapper.to_plain() for wrapper in self.wrappers]
            if name := self._importable():
                saved |= {"env": name, "env_kwargs": encode(self.kwargs)}
        return saved

    def close(self) -> None:
        """Close the simulators that are kept for evaluation. The source stays usable."""
        if kept := self._kept.pop(os.getpid(), None):
            kept[0].close()
        self._supplier.close()

    def __getstate__(self) -> dict[str, Any]:
        # The supplier goes first, so that it can explain an environment that cannot be copied.
        return {"_supplier": self._supplier, **vars(self), "_kept": {}}
