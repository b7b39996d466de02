"""What the observations themselves show: where they jump, and what the actions do to them."""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np

from corgail_lightning.demos.demonstrations import parts_of
from corgail_lightning.demos.storage import realise

LARGEST_VECTOR = 1024
SAMPLE = 2000
FEWEST_ROWS = 20
# A step is small if it is under this share of the distance between unrelated rows.
SMALL_STEP = 0.3


def is_vector(values: Any) -> bool:
    return math.prod(values.shape[1:]) <= LARGEST_VECTOR


def as_rows(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), math.prod(values.shape[1:])).astype(float)


def spaced(count: int, most: int = SAMPLE) -> np.ndarray:
    """Up to `most` indices below `count`, the same each time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


class Motion:
    """Tells a reset from a step, in observations that change smoothly."""

    def __init__(self, observations: Any) -> None:
        self.observations = observations

    @cached_property
    def _parts(self) -> list[np.ndarray]:
        parts = [] if self.observations is None else parts_of(self.observations)
        return [realise(part) for part in parts if is_vector(part)]

    def _rows(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.hstack([as_rows(part[rows]) for part in self._parts]))

    def at(self, rows: np.ndarray) -> Literal["jumps", "flows"] | None:
        """What happens on the way into most of these rows; None if that cannot be told."""
        if len(rows) == 0 or not self._parts or (count := len(self._parts[0])) < FEWEST_ROWS:
            return None
        sample = spaced(count - 1) + 1
        spread = self._rows(sample).std(0) + 1e-30

        def distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return np.linalg.norm((self._rows(one) - self._rows(other)) / spread, axis=1)

        small = SMALL_STEP * distance(sample, np.random.default_rng(0).permutation(sample)).mean()
        usual = distance(sample, sample - 1)
        if np.median(usual) >= small:
            return None
        rows = rows[spaced(len(rows))]
        theirs = np.median(distance(rows, rows - 1))
        if theirs < small:
            return "flows"
        following = np.median(distance(np.minimum(rows + 1, count - 1), rows))
        return "jumps" if theirs > 2 * max(np.quantile(usual, 0.75), following) else None


def step_sizes(states: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """How far most dimensions move from each row to the next, in units of `spread`."""
    sizes = abs(np.diff(states, axis=0)) / np.where(spread > 0, spread, 1).astype(np.float32)
    return np.median(sizes, axis=1, overwrite_input=True)


def linear_fit(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and an offset, by least squares. Units do not matter."""
    mean, spread = inputs.mean(0), inputs.std(0)
    spread = np.where(spread > 0, spread, 1)
    weights = np.linalg.lstsq((inputs - mean) / spread, targets - targets.mean(0), rcond=1e-6)[0]
    weights /= spread[:, None]
    return weights, targets.mean(0) - mean @ weights


def surprise(states: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
    """How far each row but the first is from a linear forecast, in units of the usual error.

    It is the median over the dimensions, since a reset moves most of them and a contact only some.
    """

    def before(rows: np.ndarray) -> np.ndarray:
        known = [states] if actions is None else [states, actions]
        return np.hstack([as_rows(values[rows - 1]) for values in known])

    sample = spaced(len(states) - 1, 5 * SAMPLE) + 1
    inputs, targets = before(sample), as_rows(states[sample])
    spread, kept = targets.std(0), np.ones(len(sample), dtype=bool)
    if not (moving := spread > 0).any():
        return np.zeros(len(states) - 1)
    for _ in range(4):  # Later fits leave the resets out.
        weights, offset = linear_fit(inputs[kept], targets[kept])
        errors = abs(inputs @ weights + offset - targets)[:, moving] / spread[moving]
        kept = errors.mean(1) <= np.quantile(errors.mean(1), 0.9)
    usual = np.quantile(errors, 0.75, axis=0) + 1e-3

    def of(rows: np.ndarray) -> np.ndarray:
        theirs = abs(before(rows) @ weights + offset - as_rows(states[rows]))[:, moving]
        return np.median(theirs / spread[moving] / usual, axis=1)

    rows = np.arange(1, len(states))
    return np.concatenate([of(part) for part in np.array_split(rows, 1 + len(rows) // SAMPLE)])
