"""Minari datasets: read from HDF5, Arrow or Parquet, and written to HDF5.

Minari's own storage is not used. Its last release for Python 3.10 can only store frames as lossy
JPEG, and its reader may import whatever environment a dataset names.
"""

import json
import math
import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.demonstrations import Demonstrations, Episode
from corgail_lightning.demos.formats.arrow import read_parquet_table, to_numpy
from corgail_lightning.demos.formats.hdf5 import claimed_bytes, in_natural_order
from corgail_lightning.demos.storage import refuse_oversized
from corgail_lightning.envs import EnvSource
from corgail_lightning.runs import refuse_existing

FORMAT_VERSION = "0.5.3"  # The newest that Minari accepts on every supported Python.
DATA_FILE = "main_data.hdf5"
METADATA_FILE = "metadata.json"
COLUMNS = ("observations", "actions", "rewards", "terminations")


def find_dataset(path: Path) -> Path | None:
    """The data folder, if `path` is a dataset, that folder, or the HDF5 file in it."""
    for folder in (path / "data", path.parent if path.name == DATA_FILE else path):
        stored = (folder / DATA_FILE).is_file() or (folder / "0").is_dir()
        if stored and (folder / METADATA_FILE).is_file():
            return folder
    return None


def read_minari(folder: Path, limit: int | None) -> Demonstrations:
    import h5py

    metadata = json.loads((folder / METADATA_FILE).read_bytes())
    space = json.loads(metadata.get("observation_space", "{}"))
    if not (folder / DATA_FILE).exists():
        folders = sorted((p for p in folder.iterdir() if p.name.isdecimal()), key=in_natural_order)
        return _gather([_read_table(path) for path in folders[:limit]], space)
    with h5py.File(folder / DATA_FILE, "r") as file:
        groups = [file[name] for name in sorted(file, key=in_natural_order)[:limit]]
        episodes = [{key: group[key] for key in COLUMNS} for group in groups]
        refuse_oversized(sum(map(claimed_bytes, episodes)))
        return _gather(episodes, space)


def _read_table(folder: Path) -> dict[str, Any]:
    import pyarrow as pa

    tables = [
        read_parquet_table(path)
        if path.suffix == ".parquet"
        else pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        for path in sorted(folder.glob("part-*"), key=in_natural_order)
    ]
    table = pa.concat_tables(tables)
    # Every column is padded to the length of the observations.
    return {key: to_numpy(table[key][: None if key == "observations" else -1]) for key in COLUMNS}


def _gather(episodes: list[dict[str, Any]], space: dict[str, Any]) -> Demonstrations:
    return Demonstrations.from_episodes(
        [
            Episode(
                _shaped(episode["observations"], space),
                episode["actions"],
                episode["rewards"],
                bool(episode["terminations"][-1]),
            )
            for episode in episodes
        ]
    )


def _shaped(values: Any, space: dict[str, Any]) -> Any:
    """Undo what storage did to observations: Arrow flattens them, and frames may be JPEG."""
    if isinstance(values, Mapping):
        if space.get("type") == "Tuple":
            raise UserError("Tuple observations are not supported.")
        parts = space.get("subspaces", {})
        return {key: _shaped(part, parts.get(key, {})) for key, part in values.items()}
    shape = tuple(space.get("shape", values.shape[1:]))
    if values.shape[1:] == shape:
        return values
    if values.dtype.kind != "O" and values.shape[1:] == (math.prod(shape),):
        return values[:].reshape(len(values), *shape)
    warnings.warn(
        "These frames are stored as lossy JPEG, by which a discriminator can spot the expert. "
        "If you can, record them again with jpeg_encoding=False.",
        stacklevel=1,
    )
    return _JpegFrames(values, shape)


class _JpegFrames:
    """Looks like an array of frames, and decodes only the slices that are read."""

    dtype = np.dtype(np.uint8)

    def __init__(self, encoded: Any, shape: tuple[int, ...]) -> None:
        self._encoded, self.shape = encoded, (len(encoded), *shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        import imageio.v3 as imageio

        return np.stack([imageio.imread(bytes(f), plugin="pillow") for f in self._encoded[rows]])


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
    observations = episode.observations
    parts = observations.items() if isinstance(observations, Mapping) else [("", observations)]
    for key, values in parts:
        group.create_dataset(f"observations/{key}".rstrip("/"), data=values, compression="gzip")
    group["actions"] = episode.actions
    group["rewards"] = episode.rewards
    group["terminations"] = last & bool(episode.terminated)
    group["truncations"] = last & (not episode.terminated)
