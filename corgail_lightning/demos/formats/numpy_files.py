"""NumPy's .npy and .npz files."""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from corgail_lightning.demos.formats.opening import OpenFile
from corgail_lightning.demos.formats.pickles import unpickle
from corgail_lightning.demos.names import IRRELEVANT, plain
from corgail_lightning.demos.storage import CHUNK_BYTES, Lazy, chunks, realise, refuse_oversized
from corgail_lightning.demos.tree import Deferred, NoDemonstrations, nest


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = npy.read_magic(file)
    return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)


def read_npy(path: Path) -> Any:
    refuse_oversized(size := path.stat().st_size)
    with path.open("rb") as file:
        shape, _, dtype = _read_header(file)
        if dtype.hasobject:
            return unpickle(file)
    refuse_oversized(math.prod(shape) * dtype.itemsize)
    mapped = np.load(path, mmap_mode="c")
    return mapped if size > CHUNK_BYTES else np.array(mapped)  # A mapping keeps its file open.


def read_npz(path: Path, files: OpenFile) -> Any:
    archive = partial(files.open, path, ZipFile)
    names = [name for name in archive().namelist() if name.endswith(".npy")]
    members = {name.removesuffix(".npy"): _member(archive, name) for name in names}
    return members["arr_0"] if list(members) == ["arr_0"] else nest(members)


def _member(archive: Callable[[], ZipFile], name: str) -> Any:
    def unpickled(role: str = "") -> Any:
        refuse_oversized(archive().getinfo(name).file_size)
        with archive().open(name) as file:
            _read_header(file)
            return unpickle(file)

    with archive().open(name) as file:
        shape, fortran, dtype = _read_header(file)
    if dtype.hasobject:
        try:
            return Deferred(unpickled, shape) if IRRELEVANT.match(plain(name)) else unpickled()
        except NoDemonstrations as error:
            return Deferred.failing(error, "(objects, which are never loaded)")
    stored = shape[::-1] if fortran else shape or (1,)

    def stream(start: int, stop: int) -> Iterator[np.ndarray]:
        """np.load would put the whole array in memory."""
        row_bytes = math.prod(stored[1:]) * dtype.itemsize
        with archive().open(name) as file:
            _read_header(file)
            file.seek(start * row_bytes, os.SEEK_CUR)
            for part in chunks(rows, stop - start):
                count = part.stop - part.start
                yield np.frombuffer(file.read(count * row_bytes), dtype).reshape(count, *stored[1:])

    rows = Lazy(stored, dtype, stream)
    if dtype.names:
        return realise(rows)
    if fortran or not shape:
        return Deferred(lambda _: realise(rows).T.reshape(shape), shape)
    return rows
