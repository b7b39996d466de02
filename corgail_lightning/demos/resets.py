"""Finds the episodes in data that does not mark them, from how the environment starts its own."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from corgail_lightning.core.spaces import Space
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.motion import FEWEST_ROWS, as_rows, is_vector, spaced, surprise
from corgail_lightning.demos.storage import chunks
from corgail_lightning.envs import EnvSource

SURPRISING = 8.0  # Times the usual error of a linear forecast.
SHORTEST_EPISODE = 5


def sensors(observations: Any, space: Space) -> dict[str, np.ndarray]:
    """The continuous, small parts of some observations, if they have the space's sizes."""
    if space.parts and not isinstance(observations, Mapping):
        packed = observations.dtype == np.uint8 and observations.shape[1:] == space.shape
        observations = space.unpack_flat(observations) if packed else {}
    given = observations if isinstance(observations, Mapping) else {"": observations}
    return {
        key: given[key].reshape(len(given[key]), -1)
        for key, part in (space.parts or {"": space}).items()
        if key in given and not (part.discrete or part.image_shape)
        if is_vector(given[key]) and given[key][0].size == np.prod(part.shape)
    }


def outside(values: np.ndarray, own: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Which values lie well beyond the few that the environment gave. `spread` is the data's."""
    low, high = own.min(0), own.max(0)
    margin = high - low + 0.05 * spread + 1e-4 * np.maximum(abs(low), abs(high))
    return (values < low - margin) | (values > high + margin)


def divide_at_resets(demos: Demonstrations, env: EnvSource) -> Demonstrations:
    """Looks inside episodes that were never marked, or that run past the time limit."""
    limit = env.time_limit or demos.steps
    doubtful = (demos.lengths > limit) | (not demos.marked)
    if not doubtful.any():
        return demos
    ours = sensors(demos.observations, env.observations)
    theirs = sensors(env.starts(), env.observations) if ours else {}
    start_like = np.ones(demos.steps, dtype=bool)
    cuts = np.zeros(0, np.int64)
    if ours and demos.steps >= FEWEST_ROWS:
        states, own = (np.hstack([each[key] for key in ours]) for each in (ours, theirs))
        if not np.isfinite(states).all() or not _are_numbers(demos.actions):
            return demos  # The checks will say where.
        spread = as_rows(states[spaced(len(states))]).std(0)
        for rows in chunks(states, len(states)):
            start_like[rows] = outside(states[rows], own, spread).mean(1) <= 0.05
        if start_like[demos.starts].any():
            cuts = _resets(states, demos.actions, start_like & doubtful.repeat(demos.lengths))
        else:
            start_like[:] = True  # These episodes start in some other way.
    divided = demos.divided(np.union1d(cuts, _time_limits(demos.divided(cuts), limit, start_like)))
    if len(divided) > len(demos):
        warnings.warn(
            f"The data marks {len(demos)} of its episodes, but {env.name}'s starts and time limit "
            f"show {len(divided)}, into which it is divided.",
            stacklevel=2,
        )
    return divided


def _are_numbers(actions: np.ndarray | None) -> bool:
    return actions is None or bool(np.isfinite(actions).all())


def _resets(states: np.ndarray, actions: np.ndarray | None, start_like: np.ndarray) -> np.ndarray:
    """Rows that look like starts, and that do not follow from the row before as the next does."""
    rows = np.flatnonzero(start_like[1:-1]) + 1
    into, out_of = np.split(surprise(states, actions, np.concatenate([rows, rows + 1])), 2)
    cuts = rows[(into > SURPRISING) & (into > 3 * out_of)]
    # A task whose states jump by themselves would be cut into crumbs.
    gaps = np.diff(cuts, prepend=0, append=len(states))
    return cuts if np.quantile(gaps, 0.1) >= SHORTEST_EPISODE else cuts[:0]


def _time_limits(demos: Demonstrations, limit: int, start_like: np.ndarray) -> np.ndarray:
    """Cuts for the episodes that are a whole number of time limits long."""
    cuts = [np.zeros(0, np.int64)]
    for start, length in zip(demos.starts, demos.lengths, strict=True):
        rows = np.arange(start + limit, start + length, limit)
        whole = length % limit == 0
        if len(rows) and (whole or not demos.marked) and start_like[rows].mean() > 0.9:
            cuts.append(rows if whole or not start_like.all() else rows[:0])
    return np.concatenate(cuts)
