"""Procgen episodes stored as a level and its actions. Their frames are rendered again on load."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.storage import allocate
from corgail_lightning.envs import procgen

ARRAYS = ("levels", "lengths", "actions")
RENDERING_THREADS = 4  # Each spends about a quarter of its time in Python.


def replay(name: str, arrays: dict[str, np.ndarray], limit: int | None) -> Demonstrations:
    """`name` is GAME_MODE[_anything]; `arrays` are levels[E], lengths[E] and actions[steps]."""
    levels, lengths, actions = (arrays[key] for key in ARRAYS)
    game, mode, *_ = [*name.lower().split("_"), ""]
    if game not in procgen.TIME_LIMITS or mode not in procgen.MODES:
        raise UserError("A replay's name must start with its game and mode, as coinrun_easy does.")
    _check(levels, lengths, actions)
    levels, lengths = levels[:limit], lengths[:limit].astype(np.int64)
    steps = int(lengths.sum())
    demos = Demonstrations(
        allocate((steps, *procgen.FRAME_SHAPE), np.uint8),
        actions[:steps].astype(np.int64),
        lengths,
        np.zeros(len(lengths), dtype=bool),
        np.zeros(len(lengths)),
    )

    def render(level: int) -> None:
        _replay(procgen.Levels(game, mode, level, 1), np.flatnonzero(levels == level), demos)

    distinct = np.unique(levels).tolist()
    for level in distinct[:1]:  # Alone, since it loads the simulator.
        render(level)
    with ThreadPoolExecutor(RENDERING_THREADS) as threads:
        list(threads.map(render, distinct[1:]))
    return demos


def _check(levels: np.ndarray, lengths: np.ndarray, actions: np.ndarray) -> None:
    if any(array.ndim != 1 or array.dtype.kind not in "iu" for array in (levels, lengths, actions)):
        raise UserError(f"Each of {ARRAYS} must be a one-dimensional array of integers.")
    if len(levels) != len(lengths) or lengths.sum() != len(actions):
        raise UserError("There must be one length per level, and lengths must add up to actions.")
    if ((actions < 0) | (actions >= procgen.NUM_ACTIONS)).any():
        raise UserError(f"Actions must be from 0 to {procgen.NUM_ACTIONS - 1}.")
    if ((levels < 0) | (levels >= procgen.FIRST_UNSEEN_LEVEL)).any():
        raise UserError(
            f"Levels must be from 0 to {procgen.FIRST_UNSEEN_LEVEL - 1}: the rest are kept for "
            "evaluation."
        )


def _replay(level: procgen.Levels, episodes: np.ndarray, demos: Demonstrations) -> None:
    """Play one level's episodes side by side, and fill in their part of `demos`."""
    assert demos.actions is not None
    assert demos.terminated is not None
    assert demos.returns is not None
    starts, lengths = demos.starts[episodes], demos.lengths[episodes]
    with closing(procgen.make_procgen_pool(level, len(episodes), seed=0)) as pool:
        ids, frames = np.arange(len(episodes)), pool.reset()
        for time in range(lengths.max()):
            demos.observations[starts[ids] + time] = frames
            step = pool.step(demos.actions[starts[ids] + time], ids)
            demos.returns[episodes[ids]] += step.reward
            demos.terminated[episodes[ids]] = step.terminated
            going_on = lengths[ids] > time + 1
            if (wrong := going_on == (step.terminated | step.truncated)).any():
                raise UserError(
                    f"Episode {episodes[ids[wrong][0]]} does not end with its last action when "
                    f"replayed on {level.game} ({level.mode}), level {level.start}."
                )
            ids, frames = ids[going_on], step.observation[going_on]
