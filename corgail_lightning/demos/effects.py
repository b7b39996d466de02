"""What actions do to observations, by linear fits: the environment's against the data's."""

from typing import NamedTuple

import numpy as np

from corgail_lightning.demos.motion import linear_fit


class Steps(NamedTuple):
    states: np.ndarray
    actions: np.ndarray
    changes: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        return np.hstack([self.states, self.actions])

    def __sub__(self, other: "Steps") -> "Steps":
        """Between neighbouring steps, whatever changes smoothly cancels out."""
        return Steps(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))

    def errors(self) -> np.ndarray:
        """Each dimension's usual error, for the best linear account of the changes."""
        weights, offset = linear_fit(self.inputs, self.changes)
        rounding = 1e-4 * self.changes.std(0) + 1e-6 * abs(self.states).mean(0)
        return np.median(abs(self.inputs @ weights + offset - self.changes), axis=0) + rounding


class Effects:
    """A fit to the environment's own steps. It judges only the dimensions that it fits well."""

    def __init__(self, trial: Steps) -> None:
        weights, _ = linear_fit(trial.inputs, trial.changes)
        self._of_state, self._of_action = np.split(weights, [trial.states.shape[1]])
        self._telling = trial.errors() < (trial.actions @ self._of_action).std(0) / 4

    def _split(self, differences: Steps) -> tuple[np.ndarray, np.ndarray]:
        """What the actions must account for, and what they would do in the environment."""
        left = differences.changes - differences.states @ self._of_state
        return left, differences.actions @ self._of_action

    def late_dimension(self, as_stored: Steps, shifted: Steps) -> int | None:
        """One that follows the next row's action far better than its own row's, if any does."""
        stored_error, shifted_error = (
            np.median(abs(np.subtract(*self._split(each))), axis=0) for each in (as_stored, shifted)
        )
        gap = np.median(abs(self._split(as_stored)[1] - self._split(shifted)[1]), axis=0)
        late = self._telling & (shifted_error < np.minimum(stored_error, gap) / 4)
        contradicted = self._telling & (stored_error < shifted_error / 2)
        return int(late.argmax()) if late.any() and not contradicted.any() else None

    def gains(self, differences: Steps) -> np.ndarray:
        """How many times as far the data moves for an action; 1 where that cannot be told."""
        left, forecast = self._split(differences)
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = (left * forecast).sum(0) / (forecast**2).sum(0)
            exact = np.median(abs(left - gains * forecast), 0) < np.median(abs(left), 0) / 4
        return np.where(self._telling & exact, gains, 1.0)
