"""Minari datasets: read from HDF5, Arrow or Parquet, and written to HDF5.

Minari's own storage is not used. Its last release for Python 3.10 can only store frames as lossy
JPEG, and its reader may import whatever environment a dataset names.
"""

import json
import math
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.demonstrations import Episode, flatten_keys
from corgail_lightning.demos.formats.arrow import read_arrow_table, to_numpy
from corgail_lightning.demos.formats.hdf5 import read_hdf5
from corgail_lightning.demos.formats.json_files import read_json
from corgail_lightning.demos.formats.opening import OpenFile
from corgail_lightning.demos.tree import Branches, in_natural_order
from corgail_lightning.envs import EnvSource
from corgail_lightning.runs import refuse_existing

FORMAT_VERSION = "0.5.3"  # The newest that Minari accepts on every supported Python.
DATA_FILE = "main_data.hdf5"
METADATA_FILE = "metadata.json"
COLUMNS = ("observations", "actions", "rewards", "terminations")
ID = re.compile(r"[-\w]+(/[-\w]+)*-v\d+")


def find_dataset(path: Path) -> Path | None:
    """The data folder, if `path` is a dataset, that folder, or the HDF5 file in it."""
    for folder in (path / "data", path.parent if path.name == DATA_FILE else path):
        stored = (folder / DATA_FILE).is_file() or (folder / "0").is_dir()
        if stored and (folder / METADATA_FILE).is_file():
            return folder
    return None


def find_id(name: str) -> Path | None:
    """Where Minari has put the dataset with this id. Nothing is downloaded."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    return root / name if ID.fullmatch(name) and find_dataset(root / name) else None


def read_minari(folder: Path, files: OpenFile, numbers: Sequence[int] | None = None) -> Any:
    """`numbers` are those of the episodes that a MinariDataset has been filtered down to."""
    metadata = read_json(folder / METADATA_FILE)
    space = json.loads(metadata.get("observation_space", "{}"))
    stored = read_hdf5(folder / DATA_FILE, files) if (folder / DATA_FILE).exists() else None
    if numbers is None:
        names = (path.name for path in folder.iterdir()) if stored is None else stored
        digits = (name.removeprefix("episode_") for name in names)
        numbers = sorted(int(number) for number in digits if number.isdecimal())

    def episode(name: str) -> dict[str, Any]:
        arrays = _read_table(folder / name.split("_")[1]) if stored is None else stored[name]
        kept = {key: arrays[key] for key in arrays if key != "infos"}
        return kept | {"observations": _shaped(kept["observations"], space)}

    return Branches([f"episode_{number}" for number in numbers], episode)


def _read_table(folder: Path) -> dict[str, Any]:
    import pyarrow as pa

    paths = sorted(folder.glob("part-*"), key=in_natural_order)
    table = pa.concat_tables([read_arrow_table(path) for path in paths])
    # Every column is padded to the length of the observations.
    return {key: to_numpy(table[key][: None if key == "observations" else -1]) for key in COLUMNS}


def _shaped(values: Any, space: dict[str, Any]) -> Any:
    """Arrow flattens observations."""
    if isinstance(values, Mapping):
        if space.get("type") == "Tuple":
            raise UserError("Tuple observations are not supported.")
        parts = space.get("subspaces", {})
        return {key: _shaped(part, parts.get(key, {})) for key, part in values.items()}
    shape = tuple(space.get("shape", ()))
    flattened = isinstance(values, np.ndarray) and values.shape[1:] == (math.prod(shape),)
    return values.reshape(len(values), *shape) if shape and flattened else values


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
    if env.spec is not None:
        with suppress(TypeError, ValueError):  # Its arguments are not plain data.
            metadata["env_spec"] = env.spec.to_json()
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
    observations = flatten_keys(episode.observations)
    parts = observations.items() if isinstance(observations, Mapping) else [("", observations)]
    for key, values in parts:
        group.create_dataset(f"observations/{key}".rstrip("/"), data=values, compression="gzip")
    group["actions"] = episode.actions
    group["rewards"] = episode.rewards
    group["terminations"] = last & bool(episode.terminated)
    group["truncations"] = last & (not episode.terminated)
