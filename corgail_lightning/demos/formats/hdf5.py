"""HDF5 files, of any nesting."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.demos.formats.opening import OpenFile
from corgail_lightning.demos.storage import Lazy
from corgail_lightning.demos.tree import Branches, Deferred, Table


def read_hdf5(path: Path, files: OpenFile) -> Any:
    import h5py

    return _node(partial(files.open, path, h5py.File), "")


def _node(file: Callable[[], Any], name: str) -> Any:
    """It keeps no handle, since the file may be closed and opened again."""
    node = file().get(name or "/")
    if isinstance(node, Mapping):
        return Branches(node, lambda member: _node(file, f"{name}/{member}"))
    if getattr(node, "shape", None) is None:  # A broken link, a type, or an empty dataset.
        return None
    if node.shape == ():
        return Deferred(lambda _: file()[name][()], ())

    def stream(start: int, stop: int) -> Iterable[np.ndarray]:
        return Lazy.of(file()[name]).stream(start, stop)

    rows = Lazy(node.shape, node.dtype, stream)
    if node.dtype.names:
        return Table({field: rows.map(itemgetter(field)) for field in node.dtype.names})
    return rows
