"""What `EnvSource` asks of each kind of environment."""

from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from corgail_lightning.core.spaces import Space
from corgail_lightning.envs.pool import Pool
from corgail_lightning.envs.restarting import Cuts

Purpose = Literal["training", "recording", "video", "evaluation"]
SAMPLED_STARTS = 16
PRECISION_SAMPLES = 4


def stream(seed: int, purpose: Purpose) -> int:
    """No two purposes share a stream of seeds."""
    return 4 * seed + get_args(Purpose).index(purpose)


def episode_seeds(seed: int, purpose: Purpose, count: int) -> np.ndarray:
    """What episodes of Gymnasium environments start from. A larger count only adds to them."""
    return np.random.SeedSequence(stream(seed, purpose)).generate_state(count)


@dataclass(frozen=True)
class Traits:
    """What one environment is like."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    time_limit: int | None = None
    renders: bool = False
    fixed_size: int | None = None
    normalised: bool = False  # Whether its observations pass through a VecNormalize.
    spec: EnvSpec | None = None
    details: Any = None  # Whatever else tells one instance of a class from another.


class Order(NamedTuple):
    """The pool that is wanted."""

    size: int
    seed: int
    purpose: Purpose
    cuts: Cuts
    workers: int = 0

    @property
    def seeds(self) -> np.ndarray:
        return episode_seeds(self.seed, self.purpose, self.size)


def _has_64_bits(space: gym.Space[Any]) -> bool:
    if isinstance(space, gym.spaces.Dict):
        return any(map(_has_64_bits, space.values()))
    return isinstance(space, gym.spaces.Box) and space.dtype.itemsize == 8


class Supplier(ABC):
    takes_workers = False
    reseeds = True  # Whether its pools can go back to the start of a stream of episodes.
    costly = True  # Whether a pool takes long enough to open that it is worth keeping.

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.observations = Space.of(traits.observation_space, "observation")
        self.actions = Space.of(traits.action_space, "action")
        if _has_64_bits(traits.observation_space):
            self.observations = Space.of(traits.observation_space, "observation", self._samples())

    def _samples(self) -> list[Any]:
        """A few raw observations, which show whether float32 is precise enough for them."""
        return []

    @abstractmethod
    def pool(self, order: Order) -> Pool: ...

    def starts(self) -> np.ndarray:
        """The first observations of some episodes."""
        size = self.traits.fixed_size or 1
        with closing(self.pool(Order(size, 0, "recording", Cuts.never(size)))) as pool:
            return np.concatenate([pool.reset() for _ in range(0, SAMPLED_STARTS, size)])

    def close(self) -> None:  # noqa: B027
        """Let go of what can be made again."""
