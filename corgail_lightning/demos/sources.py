"""Picks the reader for a file or a folder, and gives the demonstrations in it a set at a time."""

import csv
import pickle
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.formats import (
    arrow,
    hdf5,
    json_files,
    lerobot,
    matlab,
    minari,
    numpy_files,
    pickles,
    procgen_replay,
    text,
    torch_file,
    zarr_store,
)
from corgail_lightning.demos.formats.opening import OpenFile, refuse_pointer
from corgail_lightning.demos.layouts import sets_in
from corgail_lightning.demos.names import NAMES, plain
from corgail_lightning.demos.roles import Columns, listed, names_role
from corgail_lightning.demos.storage import realise
from corgail_lightning.demos.tree import Deferred, NoDemonstrations, in_natural_order

TEXT = (".csv", ".tsv", ".txt", ".dat")
# In a folder, files of these kinds are often something else: notes, settings or statistics.
DOUBTFUL = (".json", ".jsonl", ".ndjson", ".pkl", ".pickle", ".p", ".npy", ".mat", ".dat", ".zip")
SUFFIXES = (
    *(".npz", ".h5", ".hdf5", ".hdf", ".pt", ".pth", ".parquet", ".arrow", ".feather"),
    *(".csv", ".tsv", ".txt", *DOUBTFUL),
)
_DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError),
    *(OverflowError, MemoryError, BadZipFile, zlib.error, csv.Error, pickle.UnpicklingError),
)


@contextmanager
def naming(source: Any) -> Iterator[None]:
    """Says which file an error is about."""
    try:
        yield
    except UserError as error:
        raise type(error)(f"{source}: {error}" if source else str(error)) from error
    except _DAMAGE as error:
        if not source:
            raise UserError(f"The demonstrations cannot be read: {error}") from error
        raise UserError(f"{source} is damaged, or is not in a supported format: {error}") from error


def is_run(path: Path) -> bool:
    results = ("checkpoints", "metrics.csv")
    return (path / "config.yaml").is_file() and any((path / name).exists() for name in results)


@dataclass
class Reader:
    """Observations may be left in their files, until `files` is closed.

    Args:
        limit: No more episodes than this are needed.
    """

    columns: Columns
    limit: int | None = None
    files: OpenFile = field(default_factory=OpenFile)

    def read(self, path: Path) -> Iterator[Demonstrations]:
        with naming(path):
            tree = self._tree(path)
            if isinstance(tree, dict) and set(tree) == set(procgen_replay.ARRAYS):
                self._refuse_columns()
                yield procgen_replay.replay(path.stem, realise(tree), self.limit)
            elif tree is not None or not path.is_dir():
                yield from sets_in(tree, self.columns, in_file=True)
        if tree is None:
            yield from self._read_each(path)

    def _refuse_columns(self) -> None:
        if self.columns:
            raise UserError("A replay has no columns to choose among.")

    def _tree(self, path: Path) -> Any:
        """None for a folder whose files are each to be read on their own."""
        if dataset := minari.find_dataset(path):
            return minari.read_minari(dataset, self.files)
        if not path.is_dir():
            return self._file(path)
        if lerobot.is_dataset(path):
            return lerobot.read_lerobot(path)
        return zarr_store.read_zarr(path) if zarr_store.is_store(path) else self._arrays_in(path)

    def _file(self, path: Path) -> Any:
        refuse_pointer(path)
        match path.suffix.lower():
            case ".npz":
                return numpy_files.read_npz(path, self.files)
            case ".npy":
                return numpy_files.read_npy(path)
            case ".h5" | ".hdf5" | ".hdf":
                return hdf5.read_hdf5(path, self.files)
            case ".pt" | ".pth":
                return torch_file.read_torch_file(path)
            case ".parquet" | ".arrow" | ".feather":
                return arrow.read_arrow(path)
            case ".json" | ".jsonl" | ".ndjson":
                return json_files.read_json(path)
            case ".pkl" | ".pickle" | ".p":
                return pickles.read_pickle(path)
            case ".mat":
                return matlab.read_matlab(path, self.files)
            case ".zip":
                return zarr_store.read_zarr(path)
            case suffix if suffix in TEXT:
                return text.read_text_table(path, self.columns)
        raise UserError(
            f"This is not a supported format. Unpack or convert it to {', '.join(SUFFIXES)}, or "
            "give it that suffix if it is one already."
        )

    def _arrays_in(self, folder: Path) -> dict[str, Any] | None:
        """A file for each array, as observations.csv and actions.npy are; if the folder is such."""
        kinds = (*TEXT, ".npy", ".pkl", ".pickle", ".p", ".pt", ".json")
        paths: dict[str, Path] = {}
        for path in sorted(_listing(folder), key=lambda path: path.suffix.lower() != ".npy"):
            wanted = any(names_role([path.stem], role, self.columns) for role in NAMES)
            if path.suffix.lower() in (kinds if wanted else (".npy", ".csv", ".tsv", ".dat")):
                paths.setdefault(path.stem, path)
        named = "observations" in self.columns or any(
            plain(stem) in NAMES["observations"] and path.suffix.lower() in (*TEXT, ".npy")
            for stem, path in paths.items()
        )
        if not names_role(paths, "observations", self.columns):
            return None
        if not named and not names_role(paths, "actions", self.columns):
            return None
        stems = sorted(paths, key=in_natural_order)
        return {stem: Deferred(partial(self._array, paths[stem])) for stem in stems}

    def _array(self, path: Path, role: str) -> Any:
        with naming(path.name):
            if path.suffix.lower() not in TEXT:
                return self._file(path)
            refuse_pointer(path)
            return text.read_text_matrix(path, role)

    def _read_each(self, folder: Path) -> Iterator[Demonstrations]:
        paths = [path for path in _listing(folder) if _may_hold_data(path)]
        reader = self
        if splits := [p for p in paths if p.stem in map(str, listed(self.columns.get("split")))]:
            rest = {name: value for name, value in self.columns.items() if name != "split"}
            paths, reader = splits, Reader(rest, self.limit, self.files)
        if others_hold_data := not all(map(_doubtful, paths)):
            paths = [path for path in paths if path.suffix.lower() != ".json"]
        passed_over: dict[Path, UserError] = {}
        for path in paths:
            sets = reader.read(path)
            try:
                first = next(sets)
            except UserError as error:
                unrelated = others_hold_data or isinstance(error, NoDemonstrations)
                if not (unrelated and _doubtful(path)):
                    raise
                passed_over[path] = error
                continue
            yield first
            yield from sets
        if len(passed_over) == len(paths):
            nothing = f"{folder} holds no demonstrations: no dataset, and no {', '.join(SUFFIXES)}."
            raise next(iter(passed_over.values()), NoDemonstrations(nothing))
        if names := [path.name for path in passed_over]:
            warnings.warn(f"No demonstrations were found in {names}, in {folder}.", stacklevel=1)


def _listing(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir(), key=in_natural_order)
    return [path for path in paths if not path.name.startswith((".", "~$", "__MACOSX"))]


def _doubtful(path: Path) -> bool:
    if path.is_dir():
        return all(_doubtful(inner) for inner in _listing(path) if _may_hold_data(inner))
    return path.suffix.lower() in DOUBTFUL


def _may_hold_data(path: Path) -> bool:
    """In a folder, a .txt file is more likely a note than a table."""
    if not path.is_dir():
        return path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt"
    return not is_run(path) and (
        zarr_store.is_store(path) or any(map(_may_hold_data, _listing(path)))
    )
