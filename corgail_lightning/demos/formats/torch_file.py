"""Files from torch.save, such as the padded episodes of pytorch-a2c-ppo-acktr-gail."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.demos.formats.pickles import foreign
from corgail_lightning.demos.storage import refuse_oversized


def _numeric_array_parts() -> list[Any]:
    """What rebuilding a NumPy array of numbers takes, under the names of NumPy 1 and 2."""
    rebuilders = np.empty(0).__reduce__()[0], np.float32(0).__reduce__()[0]
    names = [
        (rebuild, f"numpy.{core}.multiarray.{rebuild.__name__}")  # type: ignore[union-attr]
        for rebuild in rebuilders
        for core in ("core", "_core")
    ]
    return [*names, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}]


def read_torch_file(path: Path) -> Any:
    import torch

    refuse_oversized(path.stat().st_size)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            refuse_oversized(sum(member.file_size for member in archive.infolist()))
    try:
        with torch.serialization.safe_globals(_numeric_array_parts()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise foreign("more than tensors and arrays of numbers, or is damaged") from error
