"""Finds the episodes in data that does not mark them, from how the environment starts its own."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from corgail_lightning.core.spaces import Space
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.motion import (
    FEWEST_ROWS,
    as_rows,
    is_vector,
    spaced,
    step_sizes,
    surprise,
)
from corgail_lightning.demos.storage import chunks
from corgail_lightning.envs import EnvSource

# Times the error of a linear forecast, in the rows nearby and in the data as a whole.
SURPRISING, SOMEWHAT_SURPRISING = 4.0, 1.5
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
    jumps = _jumps_to_a_start(demos, env)
    cuts = np.zeros(0, np.int64)
    if jumps is not None:
        found = np.flatnonzero((jumps > SURPRISING) & doubtful.repeat(demos.lengths))
        # A task whose states jump by themselves would be cut into crumbs.
        if np.quantile(np.diff(found, prepend=0, append=demos.steps), 0.1) >= SHORTEST_EPISODE:
            cuts = np.setdiff1d(found, demos.starts)
    parts = demos.divided(cuts)
    timed = [
        _at_time_limits(start, length, limit, jumps, demos.marked)
        for start, length in zip(parts.starts, parts.lengths, strict=True)
        if length > limit
    ]
    divided = demos.divided(np.concatenate([cuts, *timed]))
    if len(divided) > len(demos):
        warnings.warn(
            f"The data marks {len(demos)} of its episodes, but {env.name}'s starts and time limit "
            f"show {len(divided)}, into which it is divided.",
            stacklevel=2,
        )
    return divided


def _jumps_to_a_start(demos: Demonstrations, env: EnvSource) -> np.ndarray | None:
    """Each row's surprise over its neighbours', or 0 if it is no start. None if unknowable."""
    ours = sensors(demos.observations, env.observations)
    if not ours or demos.steps < FEWEST_ROWS:
        return None
    theirs = sensors(env.starts(), env.observations)
    states, own = (np.hstack([each[key] for key in ours]) for each in (ours, theirs))
    if not all(np.isfinite(each).all() for each in (states, demos.actions) if each is not None):
        return None  # The checks will say where.
    spread = as_rows(states[spaced(len(states))]).std(0)
    strays = [outside(states[rows], own, spread).mean(1) for rows in chunks(states, len(states))]
    start_like = np.concatenate(strays) <= 0.05
    if not start_like[demos.starts].any():
        return None  # These episodes start in some other way.
    error, before, after = _with_neighbours(surprise(states, demos.actions))
    unforeseen = error / np.maximum(np.maximum(before, after), 1)
    # An episode may end in steps so wild that no forecast fits. A leap to a calm start still shows.
    leap, before, after = _with_neighbours(step_sizes(states, spread))
    calmed = (leap > np.maximum(before, 0.5)) * leap / (after + 1e-9)
    return start_like * (np.maximum(unforeseen, calmed) + 1e-9)


def _with_neighbours(between: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From values between rows: that into each row, and the larger of two before and two after."""
    padded = np.pad(between, (3, 2))
    larger = np.maximum(padded[:-1], padded[1:])
    return padded[2:-2], larger[:-3], larger[3:]


def _at_time_limits(
    start: int, length: int, limit: int, jumps: np.ndarray | None, marked: bool
) -> np.ndarray:
    """A cut after every `limit` steps, unless the observations speak against that."""
    rows = np.arange(start + limit, start + length, limit)
    whole = length % limit == 0 and not marked
    if jumps is None:
        return rows if whole else rows[:0]
    start_like = (jumps[rows] > 0).mean() > 0.9
    return (
        rows if start_like and (whole or np.median(jumps[rows]) > SOMEWHAT_SURPRISING) else rows[:0]
    )
