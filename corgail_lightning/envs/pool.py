"""What every simulator is adapted to."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Step(NamedTuple):
    """One step of some environments. Each that finished has already started its next episode.

    The exception is an environment that needs a step of its own to restart. It shows its final
    observation once more, and its next step is `idle`: the action is ignored, and the observation
    is the new episode's first.
    """

    observation: np.ndarray  # What the next action will see.
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # Never set together with `terminated`.
    final_observation: np.ndarray  # One row for each environment that finished, in order.
    success: np.ndarray | None = None  # None if no environment said anything about it.
    idle: np.ndarray | None = None  # None from a pool that never `idles`.

    @property
    def first(self) -> np.ndarray:
        """Where `observation` does not continue the episode of the one before."""
        done = self.terminated | self.truncated
        return done if self.idle is None else done | self.idle

    @property
    def reached(self) -> np.ndarray:
        """The observation that each action led to."""
        reached = self.observation.copy()
        reached[self.terminated | self.truncated] = self.final_observation
        return reached

    def rows(self, kept: np.ndarray) -> "Step":
        """The step of the environments where the mask `kept` is set."""
        finals = self.final_observation[kept[self.terminated | self.truncated]]
        others = {name: None if part is None else part[kept] for name, part in self._by_row()}
        return self._replace(final_observation=finals, **others)  # type: ignore[arg-type]

    def _by_row(self) -> list[tuple[str, np.ndarray | None]]:
        return [pair for pair in self._asdict().items() if pair[0] != "final_observation"]


class Pool(ABC):
    """A batch of environments."""

    idles = False  # Whether a step can be spent on a restart.
    staggers = True  # Whether it may cut first episodes short, to spread their phases.

    def __init__(self, size: int) -> None:
        self.size = size

    @property
    def device(self) -> Any:
        """After a `reset`, the accelerator on which it can `step_on_device`, if there is one."""
        return None

    def step_on_device(self, actions: Any) -> tuple[Any, Any]:
        """Step all, without waiting for the device. Gives tensors: `observation` and `first`."""
        raise NotImplementedError

    def settle(self) -> list[Step]:
        """The steps that were taken on the device since the last call."""
        return []

    @property
    def interrupted(self) -> bool:
        """Whether another pool has used the same simulator, so that this one must be reset."""
        return False

    def reseed(self, seeds: Sequence[Sequence[int]]) -> None:  # noqa: B027
        """For each environment, the seeds of its episodes from the next `reset` on.

        A simulator that takes one seed uses the first, and one that is seeded for life uses none.
        """

    @abstractmethod
    def reset(self) -> np.ndarray:
        """Start a new episode in every environment."""

    @abstractmethod
    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        """Step the environments `ids`, in rising order. One left out waits for the next `reset`."""

    @abstractmethod
    def render(self) -> np.ndarray:
        """An RGB picture of the first environment."""

    @abstractmethod
    def close(self) -> None: ...
