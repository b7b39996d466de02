"""CPU time and peak memory of `load_demos`, at a usual size and at ten times that.

usage: python benchmarks/reading.py [EPISODES] [STEPS]     (Linux and macOS)
"""

import json
import multiprocessing
import pickle
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import zarr
from pyarrow import parquet
from scipy.io import savemat

Episodes = list[dict[str, np.ndarray]]


def flat(episodes: Episodes) -> dict[str, np.ndarray]:
    arrays = {key: np.concatenate([each[key] for each in episodes]) for key in episodes[0]}
    return arrays | {"episode": np.arange(len(episodes)).repeat(len(episodes[0]["obs"]))}


def groups(episodes: Episodes, path: Path) -> None:
    with h5py.File(path, "w") as file:
        for number, episode in enumerate(episodes):
            file.create_group(f"data/demo_{number}").update(episode)


def files(episodes: Episodes, path: Path) -> None:
    path.mkdir()
    for number, episode in enumerate(episodes):
        with h5py.File(path / f"episode_{number}.hdf5", "w") as file:
            file.update(episode)


def table(episodes: Episodes) -> Any:
    return pa.table({key: list(v) if v.ndim > 1 else v for key, v in flat(episodes).items()})


def lerobot(episodes: Episodes, path: Path) -> None:
    (path / "data").mkdir(parents=True)
    (path / "meta").mkdir()
    (path / "meta/info.json").write_text('{"features": {}}')
    names = ["observation.state", "action", "next.reward", "episode_index"]
    parquet.write_table(table(episodes).rename_columns(names), path / "data/file-000.parquet")


def text(episodes: Episodes, path: Path) -> None:
    names = [*(f"obs_{i}" for i in range(17)), *(f"act_{i}" for i in range(6)), "reward", "episode"]
    np.savetxt(path, np.column_stack([*flat(episodes).values()]), "%g", ",", header=",".join(names))


WRITERS: dict[str, Callable[[Episodes, Path], Any]] = {
    "flat.npz": lambda episodes, path: np.savez(path, **flat(episodes)),
    "groups.hdf5": groups,
    "files": files,
    "store.zarr": lambda episodes, path: zarr.save_group(str(path), **flat(episodes)),
    "lerobot": lerobot,
    "table.parquet": lambda episodes, path: parquet.write_table(table(episodes), path),
    "episodes.pkl": lambda episodes, path: path.write_bytes(pickle.dumps(episodes)),
    "flat.mat": lambda episodes, path: savemat(path, flat(episodes)),
    "table.csv": text,
    "steps.jsonl": lambda episodes, path: path.write_text(
        "\n".join(map(json.dumps, table(episodes).to_pylist()))
    ),
}


def write(name: str, path: Path, count: int, steps: int) -> None:
    random, shapes = np.random.default_rng(0), {"obs": (17,), "actions": (6,), "rewards": ()}
    episodes = [
        {key: random.standard_normal((steps, *shape), np.float32) for key, shape in shapes.items()}
        for _ in range(count)
    ]
    WRITERS[name](episodes, path)


def measure(tiny: Path, path: Path, count: int) -> str:
    """A tiny file of the same kind goes first, so that imports are not counted."""
    from corgail_lightning.demos import load_demos

    warnings.simplefilter("ignore")
    load_demos(tiny)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert len(load_demos(path)) == count
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / unit
    return f"{time.process_time() - start:.2f} s, {grown:.0f} MiB"


def main(count: int = 25, steps: int = 1000) -> None:
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name in WRITERS:
            with tempfile.TemporaryDirectory() as folder:
                paths = {n: Path(folder, f"{n}{name}") for n in (2, count, 10 * count)}
                for n, path in paths.items():
                    pool.apply(write, (name, path, n, steps))
                cells = [pool.apply(measure, (paths[2], paths[n], n)) for n in (count, 10 * count)]
            print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
