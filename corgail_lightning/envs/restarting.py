"""What the pools share: checking a simulator's answers, and ending and restarting episodes."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.pool import Pool, Step

SUCCESS_KEYS = ("success", "is_success")


class Outcome(NamedTuple):
    """A step, before any restart."""

    observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray | None = None
    idle: np.ndarray | None = None


class Cuts(NamedTuple):
    """The lengths at which a pool truncates episodes itself."""

    first: np.ndarray  # For each environment's first episode.
    later: float = math.inf

    @classmethod
    def never(cls, size: int) -> "Cuts":
        return cls(np.full(size, math.inf))


class RestartingPool(Pool):
    def __init__(self, observations: Space, cuts: Cuts) -> None:
        super().__init__(len(cuts.first))
        self._space, self._cuts = observations, cuts

    @abstractmethod
    def _start(self) -> np.ndarray:
        """The first observation of a new episode in every environment."""

    @abstractmethod
    def _advance(self, actions: np.ndarray, ids: np.ndarray) -> Outcome:
        """Its arrays are the pool's to keep and change."""

    @abstractmethod
    def _restart(self, ids: np.ndarray) -> np.ndarray:
        """The next observation of each environment that has just finished."""

    def _due(self, ids: np.ndarray) -> np.ndarray:
        return self._steps_to_cut[ids] <= 0

    def _checked(self, batch: np.ndarray) -> np.ndarray:
        parts = self._space.unpack_flat(batch).values() if self._space.parts else [batch]
        if not all(part.dtype.kind != "f" or np.isfinite(part).all() for part in parts):
            raise UserError("The environment returned an observation that holds NaN or infinity.")
        return batch

    def reset(self) -> np.ndarray:
        self._steps_to_cut = self._cuts.first.astype(float)
        return self._checked(self._start())

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        observation, reward, terminated, truncated, success, idle = self._advance(actions, ids)
        self._checked(observation)
        if not np.isfinite(reward).all():
            raise UserError(
                "The environment returned a reward that is NaN, infinite or None. One that has no "
                "reward should return 0."
            )
        self._steps_to_cut[ids] -= 1
        truncated = ~terminated & (truncated | self._due(ids))
        done = terminated | truncated
        finals = observation[done]
        if len(finals):
            observation[done] = self._checked(self._restart(ids[done]))
            self._steps_to_cut[ids[done]] = self._cuts.later
        return Step(observation, reward, terminated, truncated, finals, success, idle)


def row_of(batch: Any, row: int) -> Any:
    """One element of an array, or of each array in nested dicts."""
    if isinstance(batch, Mapping):
        return {key: row_of(part, row) for key, part in batch.items()}
    return batch[row]


def on_host(values: Any) -> Any:
    """Arrays in place of tensors, from any device and in any nesting of dicts."""
    if isinstance(values, Mapping):
        return {key: on_host(values[key]) for key in values.keys()}  # noqa: SIM118 (a TensorDict)
    return values.numpy(force=True) if hasattr(values, "is_cuda") else values


def as_rows(space: Space, batch: Any) -> np.ndarray:
    """A batched simulator's observations, copied, since it may write over them."""
    batch = on_host(batch)
    if space.parts:
        return space.pack(batch)
    return np.array(batch, dtype=space.dtype, order="C").reshape(-1, *space.shape)


def as_column(values: Any, dtype: type) -> np.ndarray:
    return np.array(on_host(values), dtype=dtype).reshape(-1)


def as_outcome(observation: np.ndarray, rewards: Any, *flags: Any) -> Outcome:
    """From the rewards, terminations, truncations and infos of Gymnasium's `step`."""
    terminations, truncations, infos = flags
    return Outcome(
        observation,
        as_column(rewards, np.float32),
        as_column(terminations, bool),
        as_column(truncations, bool),
        success_in(infos, len(observation)),
    )


def success_in(infos: Mapping[str, Any] | Sequence[Any], size: int) -> np.ndarray | None:
    """From a dict for each environment, or from one dict of columns."""
    for key in SUCCESS_KEYS:
        if isinstance(infos, Mapping):
            if key in infos and len(column := as_column(infos[key], bool)) == size:
                return column
        elif any(infos) and any(key in info for info in infos if info):
            return np.array([bool(info and info.get(key)) for info in infos])
    return None


def check_step_result(result: Any) -> None:
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise UserError(
            "The environment's step must return five values: observation, reward, terminated, "
            "truncated, info. Old Gym returned four: for its `done`, return `terminated` (the task "
            "ended) and `truncated` (time ran out)."
        )


def first_observation(env: Any, seed: int | None) -> Any:
    """What Gymnasium's `reset` observes."""
    advice = (
        "The environment's reset must be `reset(self, *, seed=None, options=None)`, and return two "
        "values: observation, info. Old Gym's took no seed, and returned the observation alone."
    )
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "reset() got an unexpected keyword" in str(error):
            raise UserError(advice) from error
        raise
    if not isinstance(result, tuple) or len(result) != 2:
        raise UserError(advice)
    return result[0]
