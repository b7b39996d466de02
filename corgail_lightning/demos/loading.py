"""Finds demonstrations and picks their reader."""

import csv
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.options import check_number
from corgail_lightning.demos.arrays import NAMES, Columns, check_roles, from_arrays, plain
from corgail_lightning.demos.checks import fit_to_environment
from corgail_lightning.demos.choosing import choose_episodes
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.formats import arrow, hdf5, minari, npz, python, text, torch_file
from corgail_lightning.demos.storage import refuse_oversized
from corgail_lightning.envs import EnvSource

BUNDLED = Path(__file__).parent / "data"
SPARE_EPISODES = 50
FEWEST_TO_SPLIT = 5
READERS: dict[str, Callable[[Path, int | None, Columns], Demonstrations]] = {
    ".npz": npz.read_npz,
    ".pt": torch_file.read_torch_file,
    ".pth": torch_file.read_torch_file,
    ".h5": hdf5.read_hdf5,
    ".hdf5": hdf5.read_hdf5,
    ".arrow": arrow.read_arrow_stream,
    ".parquet": arrow.read_parquet,
    ".csv": text.read_text_table,
    ".tsv": text.read_text_table,
    ".txt": text.read_text_table,
}
_DAMAGE = (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile, zlib.error, csv.Error)


def bundled_demos() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.iterdir())}


def load_demos(
    source: Any,
    num_demos: int | None = None,
    columns: Columns | None = None,
    *,
    episodes: Any = None,
    spare: int = 0,
) -> Demonstrations:
    """Read demonstrations. docs/data.md lists the formats.

    Args:
        source: A file, a folder, the name of a bundled set, a dict of arrays, an
            (observations, actions) tuple, or a list of episodes.
        num_demos: Keep only the first episodes.
        columns: Which columns or arrays are what, if their names do not say, as in
            {"observations": ["x", "y"], "actions": ["force"], "episode": "run"}.
        episodes: Which to keep, before `num_demos` is counted: numbers, or text such as
            "0:10,15" or "return>=100".
        spare: Keep up to this many more than `num_demos`, if there are any.
    """
    if episodes is not None:
        source = choose_episodes(_load(source, None, columns, 0), episodes)
    return _load(source, num_demos, columns, spare)


def load_and_split(
    source: Any,
    num_demos: int | None,
    held_out: float,
    env: EnvSource,
    columns: Columns | None = None,
) -> tuple[Demonstrations, Demonstrations | None]:
    """Demonstrations to train on, and others to measure against, both checked against `env`.

    Episodes beyond `num_demos` are held out for free. Only without any is a share set aside.
    """
    spare = SPARE_EPISODES if held_out else 0
    demos = fit_to_environment(_load(source, num_demos, columns, spare), env)
    kept = num_demos or len(demos)
    if kept == len(demos) >= FEWEST_TO_SPLIT and held_out:
        kept -= max(1, int(kept * held_out))
    return demos[:kept], demos[kept:] if kept < len(demos) else None


def _load(source: Any, count: int | None, columns: Columns | None, spare: int) -> Demonstrations:
    limit, columns = None, columns or {}
    check_roles(columns)
    if count is not None:
        check_number("num_demos", count, 1)
        limit = count + spare
    if isinstance(source, Demonstrations):
        demos = source
    elif isinstance(source, str | os.PathLike):
        demos = _read(locate(source) or _bundled(source), limit, columns)
    else:
        try:
            demos = python.read_python(source, columns)
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(f"The demonstrations cannot be read: {error}") from error
    if count is not None and count > len(demos):
        raise UserError(f"num_demos is {count}, but there are only {len(demos)} episodes.")
    return demos[:limit]


def locate(source: str | os.PathLike) -> Path | None:
    """The absolute path that `source` stands for; None for a bundled set or a Minari id."""
    path = Path(source).expanduser()
    is_run = (path / "config.yaml").is_file() and any(
        (path / name).exists() for name in ("checkpoints", "metrics.csv")
    )
    if isinstance(source, str) and source in bundled_demos() and (is_run or not _holds_data(path)):
        return None
    if is_run:
        raise UserError(f"{path} is a run, not demonstrations. `corgail record` makes some of it.")
    if not path.exists():
        bundled = bundled_demos()
        raise UserError(
            f"The demonstrations {str(source)!r} do not exist.{did_you_mean(str(source), bundled)} "
            f"Give a path, or one of the bundled sets: {', '.join(bundled)}."
        )
    return path.resolve()


def _bundled(source: str | os.PathLike) -> Path:
    return bundled_demos()[str(source)]


def _read(path: Path, limit: int | None, columns: Columns) -> Demonstrations:
    if dataset := minari.find_dataset(path):
        return _naming(path, lambda: minari.read_minari(dataset, limit))
    if path.is_dir():
        return _read_folder(path, limit, columns)
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise UserError(
            f"{path} is not in a supported format: {', '.join(READERS)}, or a folder. Pickles can "
            "run code, and are never loaded."
        )
    return _naming(path, lambda: reader(path, limit, columns))


def _naming(path: Path, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except _DAMAGE as error:
        raise UserError(f"{path} is damaged, or is not in a supported format: {error}") from error


def _read_folder(folder: Path, limit: int | None, columns: Columns) -> Demonstrations:
    """A file for each role (observations.csv, actions.npy), or else a file for each set."""
    paths = sorted(folder.iterdir(), key=hdf5.in_natural_order)
    paths = [path for path in paths if not path.name.startswith((".", "~$"))]
    matrices = {
        role: path
        for path in paths
        for role, names in NAMES.items()
        if plain(path.stem) in names and path.suffix.lower() in (".npy", ".csv", ".tsv", ".txt")
    }
    if "observations" in matrices:
        arrays = {role: _read_matrix(path) for role, path in matrices.items()}
        return _naming(folder, lambda: from_arrays(arrays))
    sets: list[Demonstrations] = []
    for path in paths:  # In a folder, a .txt file is more likely a note than a table.
        if path.suffix.lower() in READERS.keys() - {".txt"} or _holds_data(path):
            sets.append(_read(path, limit, columns))
            if limit is not None and sum(map(len, sets)) >= limit:
                break
    if not sets:
        raise UserError(
            f"{folder} holds no demonstrations: no dataset, and no {', '.join(READERS)}."
        )
    return _naming(folder, lambda: Demonstrations.join(sets))


def _holds_data(path: Path) -> bool:
    suffixes = (READERS.keys() - {".txt"}) | {".npy"}
    return path.is_dir() and any(file.suffix.lower() in suffixes for file in path.rglob("*"))


def _read_matrix(path: Path) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        return _naming(path, lambda: text.read_text_matrix(path))
    refuse_oversized(path.stat().st_size)
    return _naming(path, lambda: np.load(path, mmap_mode="c", allow_pickle=False))
