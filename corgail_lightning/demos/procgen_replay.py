"""Procgen episodes stored as a level and its actions. Their frames are rendered again on load."""

import math
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from corgail_lightning.demos.demonstrations import Demonstrations, refuse_oversized
from corgail_lightning.envs import procgen
from corgail_lightning.errors import UserError

ARRAYS = ("levels", "lengths", "actions")


def read_procgen_replay(path: Path, limit: int | None) -> Demonstrations:
    """Reads GAME_MODE[_anything].npz, which holds levels[E], lengths[E] and actions[steps]."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        if not set(ARRAYS) <= set(archive.files):
            raise UserError(f"A Procgen replay holds the arrays {ARRAYS}, not {archive.files}.")
        with ZipFile(path) as members:
            refuse_oversized(sum(_claimed_bytes(members, name) for name in ARRAYS))
        levels, lengths, actions = (archive[name] for name in ARRAYS)
    game, mode, *_ = [*path.stem.lower().split("_"), ""]
    if game not in procgen.TIME_LIMITS or mode not in procgen.MODES:
        raise UserError("A replay's name must start with its game and mode, as coinrun_easy does.")
    _check(levels, lengths, actions)
    levels, lengths = levels[:limit], lengths[:limit].astype(np.int64)
    steps = int(lengths.sum())
    refuse_oversized(steps * math.prod(procgen.FRAME_SHAPE))
    demos = Demonstrations(
        np.empty((steps, *procgen.FRAME_SHAPE), dtype=np.uint8),
        actions[:steps].astype(np.int64),
        lengths,
        np.zeros(len(lengths), dtype=bool),
        np.zeros(len(lengths)),
    )
    for level in np.unique(levels).tolist():
        _replay(procgen.Levels(game, mode, level, 1), np.flatnonzero(levels == level), demos)
    return demos


def _claimed_bytes(members: ZipFile, name: str) -> int:
    """From the array's header, which is what NumPy allocates by."""
    with members.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    return math.prod(shape) * dtype.itemsize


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
