"""A Gymnasium environment, of which any number can be made."""

from collections.abc import Callable, Iterator
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from corgail_lightning.envs.gymnasium_pool import GymnasiumPool
from corgail_lightning.envs.pool import Pool
from corgail_lightning.envs.restarting import first_observation
from corgail_lightning.envs.supplier import (
    PRECISION_SAMPLES,
    SAMPLED_STARTS,
    Order,
    Supplier,
    Traits,
)
from corgail_lightning.envs.workers import WorkerPool


class Borrowed(gym.Wrapper[Any, Any, Any, Any]):
    """The user's own instance, which is theirs to close."""

    def close(self) -> None:
        pass


def layers(env: Any) -> Iterator[Any]:
    """A Gymnasium environment, single or vector, and all that it wraps, outermost first."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)


def time_limit_of(env: gym.Env[Any, Any]) -> int | None:
    """`TimeLimit` shows its limit only in a spec, so an environment without one is lent one."""
    core, spec = env.unwrapped, env.unwrapped.spec
    limits = [layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    if limits and spec is None:
        core.spec = EnvSpec("Unregistered-v0")
    found = [layer.spec.max_episode_steps for layer in limits if layer.spec]
    if limits and spec is None:
        core.spec = None
    return min(filter(None, found), default=None)


class Copies(Supplier):
    """
    Args:
        make: Given `render_mode` only if `filmable`.
        probe: One that `make` made.
        filmable: Whether it is made from a Gymnasium id.
    """

    def __init__(
        self,
        make: Callable[..., gym.Env[Any, Any]],
        probe: gym.Env[Any, Any],
        filmable: bool,
        kind: type[GymnasiumPool] = GymnasiumPool,
    ) -> None:
        self._make, self._filmable, self._kind = make, filmable, kind
        borrowed = any(isinstance(layer, Borrowed) for layer in layers(probe))
        self.takes_workers = not borrowed
        modes = probe.metadata.get("render_modes", ()) if filmable else [probe.render_mode]
        spaces = probe.observation_space, probe.action_space
        limit, size = time_limit_of(probe), 1 if borrowed else None
        spec = next(layer for layer in layers(probe) if not isinstance(layer, Borrowed)).spec
        spec = spec if probe.unwrapped.spec else None  # Wrappers remember the one that was lent.
        self._probe = probe
        super().__init__(Traits(*spaces, limit, "rgb_array" in modes, size, spec=spec))
        del self._probe

    def _samples(self) -> list[Any]:
        return [deepcopy(first_observation(self._probe, seed)) for seed in range(PRECISION_SAMPLES)]

    def pool(self, order: Order) -> Pool:
        make, kind = self._make, self._kind
        if order.purpose == "video" and self._filmable:
            make, kind = partial(make, render_mode="rgb_array"), GymnasiumPool
        seeds, cuts = order.seeds, order.cuts
        shares = np.array_split(np.arange(order.size), min(order.size, order.workers or 1))
        makers = [
            partial(
                kind, make, self.observations, seeds[i].tolist(), cuts._replace(first=cuts.first[i])
            )
            for i in shares
        ]
        return makers[0]() if len(makers) == 1 else WorkerPool(makers, list(map(len, shares)))

    def starts(self) -> np.ndarray:
        with closing(self._make()) as env:
            firsts = (first_observation(env, seed) for seed in range(SAMPLED_STARTS))
            return np.concatenate([self.observations.collate([first]) for first in firsts])
