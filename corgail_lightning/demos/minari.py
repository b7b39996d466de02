"""Minari datasets in HDF5.

h5py does the reading and writing: the last Minari for Python 3.10 can only store frames as lossy
JPEG, and Minari's reader may import whatever environment a dataset names.
"""

import json
import re
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.demos.demonstrations import Demonstrations, Episode, refuse_oversized
from corgail_lightning.envs import EnvSource
from corgail_lightning.errors import UserError
from corgail_lightning.runs import refuse_existing

FORMAT_VERSION = "0.5.3"  # The newest that Minari accepts on every supported Python.
DATA_FILE = "main_data.hdf5"
METADATA_FILE = "metadata.json"


def read_minari(path: Path, limit: int | None) -> Demonstrations:
    import h5py

    folder = path / "data" if (path / "data").is_dir() else path
    if not (folder / DATA_FILE).is_file():
        raise UserError(f"This folder is not a Minari dataset in HDF5: it has no data/{DATA_FILE}.")
    with h5py.File(folder / DATA_FILE, "r") as file:
        names = sorted(file, key=lambda name: int(name.removeprefix("episode_")))[:limit]
        groups = [file[name] for name in names]
        if not groups:
            raise UserError("The dataset has no episodes.")
        keys = ("observations", "actions", "rewards")
        columns = [group[key] for group in groups for key in keys]
        if not all(isinstance(column, h5py.Dataset) for column in columns):
            raise UserError("Dict and Tuple spaces are not supported.")
        refuse_oversized(sum(column.nbytes for column in columns))
        shape = _jpeg_shape(folder)
        if shape is not None:
            frames = sum(len(group["observations"]) for group in groups)
            refuse_oversized(frames * int(np.prod(shape)))
        return Demonstrations.from_episodes([_episode(g, shape is not None) for g in groups])


def _jpeg_shape(folder: Path) -> list[int] | None:
    """The frames' shape, if Minari stored them as JPEG."""
    from minari.dataset.minari_storage import is_image_space
    from minari.serialization import deserialize_space

    metadata = json.loads((folder / METADATA_FILE).read_bytes())
    if "observation_space" not in metadata or not metadata.get("jpeg_encoding", True):
        return None
    space = deserialize_space(metadata["observation_space"])
    return list(space.shape) if is_image_space(space) else None


def _episode(group: Any, may_be_jpeg: bool) -> Episode:
    observations = group["observations"][()]
    if may_be_jpeg and observations.ndim < 3:  # Older datasets hold raw frames, and no flag.
        import imageio.v3 as imageio

        warnings.warn(
            "These frames are stored as lossy JPEG, by which a discriminator can spot the expert. "
            "If you can, record them again with jpeg_encoding=False.",
            stacklevel=1,
        )
        observations = np.stack(
            [imageio.imread(f.tobytes(), plugin="pillow") for f in observations]
        )
    actions = group["actions"][()]
    if len(observations) != len(actions) + 1:
        raise UserError(f"{group.name} must hold one more observation than actions.")
    return Episode(observations, actions, group["rewards"][()], bool(group["terminations"][-1]))


def write_minari(path: Path, episodes: Sequence[Episode], env: EnvSource) -> None:
    """Write a lossless dataset. It appears under `path` only once it is whole."""
    import h5py
    from minari.serialization import serialize_space

    refuse_existing(path)
    name = re.sub(r"[^-\w]", "_", re.sub(r"-v\d+$", "", path.name))
    metadata = {
        "dataset_id": f"{name}-v0",
        "minari_version": FORMAT_VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": len(episodes),
        "total_steps": sum(len(episode.actions) for episode in episodes),
        "observation_space": serialize_space(env.observation_space),
        "action_space": serialize_space(env.action_space),
        "description": f"Episodes of {env.name}, recorded with corgail-lightning.",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        folder = Path(scratch, "dataset", "data")
        folder.mkdir(parents=True)
        (folder / METADATA_FILE).write_text(json.dumps(metadata, indent=2) + "\n")
        with h5py.File(folder / DATA_FILE, "w", track_order=True) as file:
            for index, episode in enumerate(episodes):
                _write_episode(file.create_group(f"episode_{index}"), index, episode)
        folder.parent.rename(path)


def _write_episode(group: Any, index: int, episode: Episode) -> None:
    steps = len(episode.actions)
    last = np.arange(steps) == steps - 1
    group.attrs.update(id=index, total_steps=steps)
    group.create_dataset("observations", data=episode.observations, compression="gzip")
    group["actions"] = episode.actions
    group["rewards"] = episode.rewards
    group["terminations"] = last & episode.terminated
    group["truncations"] = last & (not episode.terminated)
