"""What readers share in opening their files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from corgail_lightning.core.errors import UserError

MAX_TEXT_BYTES = 2 * 2**30


class OpenFile:
    """Keeps only the latest file open, since a folder may hold one for each episode."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._file: Any = None

    def open(self, path: Path, opener: Callable[[Path], Any]) -> Any:
        if path != self.path:
            self.close()
            self._file, self.path = opener(path), path
        return self._file

    def close(self) -> None:
        if self.path is not None:
            self._file.close()
        self.path = None


def refuse_pointer(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(
            f"{path.name} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
        )


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"A text file may take up to {MAX_TEXT_BYTES // 2**30} GiB.")
    raw = path.read_bytes()
    return raw.decode(json.detect_encoding(raw), errors="replace")
