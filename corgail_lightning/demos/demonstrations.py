"""The one form that every source of demonstrations is read into."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.storage import concatenate, gather


def rows_in(observations: Any) -> int:
    """The length of an array, or of every array in a dict."""
    if not isinstance(observations, Mapping):
        return len(observations)
    if len(counts := {rows_in(part) for part in observations.values()}) != 1:
        raise UserError(f"The observations' parts differ in length, or are missing: {counts}.")
    return counts.pop()


def parts_of(observations: Any) -> list[Any]:
    """The array, or every array in a dict."""
    return list(observations.values()) if isinstance(observations, Mapping) else [observations]


def flatten_keys(observations: Any, prefix: str = "") -> Any:
    """Nested dicts as one, with keys joined by "/"."""
    if not isinstance(observations, Mapping):
        return {prefix[:-1]: observations} if prefix else observations
    parts = (flatten_keys(part, f"{prefix}{key}/") for key, part in observations.items())
    return {key: values for part in parts for key, values in part.items()}


def take_rows(observations: Any, rows: Any) -> Any:
    """Index an array, or every array in a dict."""
    if isinstance(observations, Mapping):
        return {key: take_rows(part, rows) for key, part in observations.items()}
    return gather(observations, rows) if isinstance(rows, np.ndarray) else observations[rows]


@dataclass(frozen=True)
class Episode:
    """T actions and rewards, and T or T + 1 observations. What is unknown is None."""

    observations: Any
    actions: Any
    rewards: Any = None
    terminated: bool | None = None

    def __len__(self) -> int:
        seen = rows_in(self.observations)
        timed = self.actions if self.actions is not None else self.rewards
        steps = seen if timed is None else len(timed)
        if seen - steps not in (0, 1):
            raise UserError(f"An episode has {seen} observations for {steps} steps.")
        return steps


@dataclass(frozen=True)
class Demonstrations:
    """Episodes laid end to end.

    Args:
        observations: [steps, ...], each as it was before its action; or a dict of such arrays.
        actions: [steps, ...], in the environment's units; None if only states were recorded.
        lengths: [episodes]
        terminated: [episodes], false where a time limit or the recorder ended the episode. None if
            that is unknown.
        returns: [episodes], if known. Only ever reported.
        rewards: [steps], if known. They give the returns when episodes are divided further.
        marked: False if nothing said where episodes end, so that each may be several.
    """

    observations: Any
    actions: np.ndarray | None
    lengths: np.ndarray
    terminated: np.ndarray | None = None
    returns: np.ndarray | None = None
    rewards: np.ndarray | None = None
    marked: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "observations", flatten_keys(self.observations))
        if len(self.lengths) == 0 or self.lengths.min() < 1:
            raise UserError("The demonstrations are empty, or hold an episode without steps.")
        seen = rows_in(self.observations)
        acted = seen if self.actions is None else len(self.actions)
        if not seen == acted == self.steps:
            raise UserError(
                f"The demonstrations have {seen} observations and {acted} actions, but their "
                f"episodes have {self.steps} steps."
            )
        if self.terminated is not None and self.terminated.shape != self.lengths.shape:
            raise UserError("The demonstrations need one `terminated` flag for each episode.")

    @classmethod
    def from_episodes(cls, episodes: Sequence[Episode]) -> "Demonstrations":
        if not episodes:
            raise UserError("The demonstrations are empty.")
        lengths = [len(episode) for episode in episodes]
        actions, rewards, terminated = _columns(episodes, "actions", "rewards", "terminated")
        return cls(
            concatenate([flatten_keys(episode.observations) for episode in episodes], lengths),
            actions and concatenate(actions),
            np.array(lengths),
            terminated and np.array(terminated, dtype=bool),
            rewards and np.array([np.sum(each, dtype=float) for each in rewards]),
        )

    @classmethod
    def join(cls, sets: Sequence["Demonstrations"]) -> "Demonstrations":
        if len(sets) == 1:
            return sets[0]
        names = "observations", "actions", "lengths", "terminated", "returns", "rewards"
        columns = zip(names, _columns(sets, *names), strict=True)
        joined: dict[str, Any] = {name: each and concatenate(each) for name, each in columns}
        return cls(**joined, marked=all(each.marked for each in sets))

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def starts(self) -> np.ndarray:
        """The index of each episode's first step."""
        return np.cumsum(self.lengths) - self.lengths

    def rows(self, episodes: Any) -> np.ndarray:
        """The indices of some episodes' steps. `episodes` is anything that indexes this object."""
        chosen = self._numbers(episodes)
        lengths = self.lengths[chosen]
        shifts = self.starts[chosen] - (np.cumsum(lengths) - lengths)
        return shifts.repeat(lengths) + np.arange(lengths.sum())

    def _numbers(self, episodes: Any) -> np.ndarray:
        if not isinstance(episodes, slice):
            episodes = np.asarray(episodes)
            episodes = episodes if episodes.size else episodes.astype(int)
        return np.arange(len(self))[episodes].reshape(-1)

    def __getitem__(self, episodes: Any) -> "Demonstrations":
        """By number, slice, list or mask. Consecutive episodes share this object's memory."""
        chosen = self._numbers(episodes)
        if len(chosen) == 0:
            raise UserError(f"None of the {len(self)} episodes was chosen.")
        steps: Any
        if (np.diff(chosen) == 1).all():
            start = self.lengths[: chosen[0]].sum()
            steps = slice(start, start + self.lengths[chosen].sum())
        else:
            steps = self.rows(chosen)
        return Demonstrations(
            take_rows(self.observations, steps),
            None if self.actions is None else self.actions[steps],
            self.lengths[chosen],
            None if self.terminated is None else self.terminated[chosen],
            None if self.returns is None else self.returns[chosen],
            None if self.rewards is None else self.rewards[steps],
            self.marked,
        )

    def divided(self, starts: np.ndarray) -> "Demonstrations":
        """With further episodes starting at these rows. How they all end is then unknown."""
        starts = np.union1d(self.starts, starts).astype(np.int64)
        if len(starts) == len(self):
            return self
        returns = None if self.rewards is None else np.add.reduceat(self.rewards, starts)
        lengths = np.diff(starts, append=self.steps)
        return replace(self, lengths=lengths, terminated=None, returns=returns, marked=True)

    def __iter__(self) -> Iterator["Demonstrations"]:
        return (self[number] for number in range(len(self)))

    def __add__(self, other: "Demonstrations") -> "Demonstrations":
        return self.join([self, other]) if isinstance(other, Demonstrations) else NotImplemented


def _columns(items: Sequence[Any], *names: str) -> list[Any]:
    """For each name, every item's value; or None if any item lacks it."""
    if len({item.actions is None for item in items}) > 1:
        raise UserError("Some episodes have actions and some do not.")
    columns = [[getattr(item, name) for item in items] for name in names]
    return [None if any(value is None for value in column) else column for column in columns]
