"""What every simulator is adapted to."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np


class Step(NamedTuple):
    """One step of some environments. Each that finished has already started its next episode."""

    observation: np.ndarray  # What the next action will see.
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # Never set together with `terminated`.
    final_observation: np.ndarray  # One row for each environment that finished, in order.


class Pool(ABC):
    """A batch of environments. No step is ever spent on a reset."""

    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def reset(self) -> np.ndarray:
        """Start the first episodes. Call it once."""

    @abstractmethod
    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        """Step the environments `ids`, in rising order. One left out is not to be stepped again."""

    @abstractmethod
    def render(self) -> np.ndarray:
        """An RGB picture of the first environment."""

    @abstractmethod
    def close(self) -> None: ...
