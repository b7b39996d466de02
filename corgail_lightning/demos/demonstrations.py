"""The one form that every source of demonstrations is read into."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corgail_lightning.errors import UserError

MAX_BYTES = 16 * 2**30


def refuse_oversized(claimed_bytes: int) -> None:
    """Readers call this with what a file claims, before they allocate anything."""
    if claimed_bytes > MAX_BYTES:
        raise UserError(
            f"The demonstrations would take {claimed_bytes / 2**30:.0f} GiB, over the limit of "
            f"{MAX_BYTES // 2**30} GiB. Use num_demos to load fewer."
        )


@dataclass(frozen=True)
class Episode:
    """T actions and rewards, and T + 1 observations."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


@dataclass(frozen=True)
class Demonstrations:
    """Episodes laid end to end.

    Args:
        observations: [steps, ...], each as it was before its action.
        actions: [steps, ...], in the environment's units.
        lengths: [episodes]
        terminated: [episodes], false where a time limit or the recorder ended the episode.
        returns: [episodes], if known. Only ever reported.
    """

    observations: np.ndarray
    actions: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    returns: np.ndarray | None = None

    def __post_init__(self) -> None:
        if len(self.lengths) == 0 or self.lengths.min() < 1:
            raise UserError("The demonstrations are empty, or hold an episode without steps.")
        if not len(self.observations) == len(self.actions) == self.lengths.sum():
            raise UserError(
                f"The demonstrations have {len(self.observations)} observations and "
                f"{len(self.actions)} actions, but their episodes have {self.lengths.sum()} steps."
            )
        if self.terminated.shape != self.lengths.shape:
            raise UserError("The demonstrations need one `terminated` flag for each episode.")

    @classmethod
    def from_episodes(cls, episodes: Sequence[Episode]) -> "Demonstrations":
        return cls(
            np.concatenate([episode.observations[:-1] for episode in episodes]),
            np.concatenate([episode.actions for episode in episodes]),
            np.array([len(episode.actions) for episode in episodes]),
            np.array([episode.terminated for episode in episodes]),
            np.array([episode.rewards.sum() for episode in episodes]),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def starts(self) -> np.ndarray:
        """The index of each episode's first step."""
        return np.cumsum(self.lengths) - self.lengths

    def __getitem__(self, episodes: slice) -> "Demonstrations":
        """A run of episodes, which shares this object's memory."""
        start, stop, stride = episodes.indices(len(self))
        if stride != 1:
            raise IndexError("Demonstrations can only be sliced into consecutive episodes.")
        steps = slice(self.lengths[:start].sum(), self.lengths[:stop].sum())
        return Demonstrations(
            self.observations[steps],
            self.actions[steps],
            self.lengths[episodes],
            self.terminated[episodes],
            None if self.returns is None else self.returns[episodes],
        )
