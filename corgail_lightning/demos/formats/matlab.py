"""MATLAB files. Structs are dicts, and cell arrays are lists."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corgail_lightning.demos.formats.opening import OpenFile
from corgail_lightning.demos.storage import claimed_bytes, refuse_oversized


def read_matlab(path: Path, files: OpenFile) -> Any:
    import h5py
    from scipy import io

    if h5py.is_hdf5(path):
        return _version_7_3(files.open(path, h5py.File))
    refuse_oversized(sum(8 * math.prod(shape) for _, shape, _ in io.whosmat(path)))
    variables = io.loadmat(path, simplify_cells=True)
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def _version_7_3(node: Any) -> Any:
    """HDF5 with every array's axes reversed, and references in place of cells."""
    if isinstance(node, Mapping):
        return {name: _version_7_3(child) for name, child in node.items() if name[0] != "#"}
    refuse_oversized(claimed_bytes(node))
    values = node[()].T.squeeze()
    return (
        [_version_7_3(node.file[cell]) for cell in values.flat] if values.dtype == "O" else values
    )
