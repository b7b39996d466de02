"""Zarr stores, such as Diffusion Policy's replay buffers, as a folder or a zip."""

import json
import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.storage import Lazy
from corgail_lightning.demos.tree import Deferred, NoDemonstrations, nest

# Opening an array builds whichever codecs it names, and one of those unpickles.
CODECS = re.compile(
    r"(numcodecs\.)?(blosc|zstd|zlib|gzip|bz2|lzma|lz4|delta|shuffle|quantize|fixedscaleoffset"
    r"|bitround|packbits|crc32c?|adler32|fletcher32|bytes|transpose|sharding_indexed)"
    r"|imagecodecs_(jpeg|jpeg2k|jpegxl|png|webp)"
)
GROUP_FILES = (".zgroup", "zarr.json")


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in GROUP_FILES)


def read_zarr(path: Path) -> Any:
    try:
        import zarr
    except ImportError as error:  # It has no wheels for Python 3.10 on ARM Linux.
        raise UserError("Reading Zarr needs `pip install zarr`.") from error
    if path.is_dir():
        store: Any = str(path)
        described = _descriptions(path, "")
    else:
        store = zarr.storage.ZipStore(str(path), mode="r")
        with zipfile.ZipFile(path) as archive:
            described = _descriptions(zipfile.Path(archive), "")
    if not described:
        raise NoDemonstrations("It holds no Zarr arrays. Unzip it, and give what it holds.")
    tree = nest({name: _array(store, name, facts) for name, facts in described.items()})
    while len(tree) == 1 and isinstance(only := next(iter(tree.values())), dict):
        tree = only  # The folder that was zipped.
    return tree


def _descriptions(folder: Any, name: str) -> dict[str, Any]:
    """Each array's metadata, by its path."""
    for file in (folder / ".zarray", folder / "zarr.json"):
        if file.exists() and "shape" in (facts := json.loads(file.read_bytes())):
            return {name: facts}
    found: dict[str, Any] = {}
    for child in sorted(folder.iterdir(), key=lambda child: child.name):
        if child.is_dir():
            found |= _descriptions(child, str(PurePosixPath(name, child.name)))
    return found


def _codecs(facts: Any) -> list[str]:
    if isinstance(facts, list):
        return [name for item in facts for name in _codecs(item)]
    if not isinstance(facts, dict):
        return []
    own = [str(facts[key]) for key in ("id", "name") if key in facts]
    inner = ("compressor", "filters", "codecs", "index_codecs", "configuration")
    return own + _codecs([facts.get(key) for key in inner])


def _array(store: Any, name: str, facts: dict[str, Any]) -> Deferred:
    def read(role: str) -> Any:
        import zarr

        for codec in _codecs(facts):
            if not CODECS.fullmatch(codec):
                raise UserError(f"{name!r} is stored with {codec!r}, which is never loaded.")
            if codec.startswith("imagecodecs"):
                _register_image_codecs(name)
        array = zarr.open_array(store, path=name, mode="r")
        return Lazy.of(array) if array.shape else array[()]

    return Deferred(read, tuple(facts["shape"]))


def _register_image_codecs(name: str) -> None:
    try:
        from imagecodecs.numcodecs import register_codecs
    except ImportError as error:
        raise UserError(f"The frames in {name!r} need `pip install imagecodecs`.") from error
    register_codecs(verbose=False)
