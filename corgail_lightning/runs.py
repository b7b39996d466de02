"""Run directories: config.yaml, metrics.csv, summary.json and checkpoints/."""

import csv
import errno
import io
import itertools
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from corgail_lightning.core.errors import UserError

FORMAT_VERSION = 1
CONFIG = "config.yaml"
METRICS = "metrics.csv"
SUMMARY = "summary.json"
LAST = "checkpoints/last.ckpt"
BEST = "checkpoints/best.ckpt"
VIDEO = "evaluation.gif"
LOCK = ".lock"
PARENT = "runs"

Row = dict[str, float]


def _new_run_dir(parent: Path, name: str) -> Path:
    """Create parent/name, or parent/name-2 and so on if that is taken."""
    name = re.sub(r"[^-\w]", "_", re.sub(r"-v\d+$", "", name)).lower()[-100:]
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = parent / (name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _run_dir_of(checkpoint: str | Path | None) -> Path | None:
    """The run that `checkpoint` continues. Only a last.ckpt does: any other would undo work."""
    path = Path(checkpoint or "").resolve()
    if checkpoint and (path / LAST).exists():
        return path
    return path.parents[1] if path.match(LAST) else None


def choose_run_dir(
    wanted: str | Path | None, root: str | Path, name: str, resumed_from: str | Path | None
) -> Path:
    """The folder that is wanted, or else the resumed run's, or else a new one in root/runs."""
    with _naming_unusable_folders():
        path = Path(wanted or _run_dir_of(resumed_from) or _new_run_dir(Path(root, PARENT), name))
        path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def owning(path: Path, resumed_from: str | Path | None) -> Iterator[None]:
    """Keeps other processes out. It refuses a folder with results that are not being resumed."""
    lock = FileLock(path / LOCK, timeout=0, thread_local=False)
    with _naming_unusable_folders():
        try:
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another process is training in {path}. Wait for it, or choose another run_dir."
            ) from None
    try:
        taken = any((path / file).exists() for file in (CONFIG, METRICS, SUMMARY, LAST, BEST))
        if taken and _run_dir_of(resumed_from) != path.resolve():
            raise UserError(
                f"{path} already holds a run, which is never overwritten. Choose another run_dir, "
                f"or continue it with --ckpt_path {path / LAST}."
            )
        yield
    finally:
        lock.release()


@contextmanager
def _naming_unusable_folders() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is a file or a broken link" if error.errno == errno.EEXIST else error.strerror
        raise UserError(
            f"The run cannot be written to {error.filename}: {cause}. Choose another run_dir."
        ) from error


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists, and is never overwritten. Choose another name.")


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{path} could not be written: {error.strerror or error}. What was saved before is "
            "whole, and --ckpt_path continues from it."
        ) from error


@contextmanager
def replacing(path: Path, writer: bool = True) -> Iterator[Path]:
    """A file to write, which then takes the place of `path`. Readers never see a part of it.

    Args:
        writer: False on the ranks that only accompany the one that writes.
    """
    partial = path.with_name(path.name + ".partial")
    if not writer:
        yield partial
        return
    try:
        with _naming_failures(path):
            yield partial
            with partial.open("r+b") as file:  # Or a power cut could leave an empty file.
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def read_metrics(run_dir: Path) -> list[Row]:
    """A last line without its end was cut short by a kill or a full disk, and is left out."""
    rows = csv.DictReader((run_dir / METRICS).read_text(encoding="utf-8").split("\n")[:-1])
    return [{key: float(value) for key, value in row.items() if value} for row in rows]


def columns_of(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def to_csv(
    rows: Sequence[Mapping[str, Any]], columns: list[str], header: bool = True, digits: int = 10
) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    if header:
        writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: f"{v:.{digits}g}" if isinstance(v, float) else v for k, v in row.items()}
        )
    return text.getvalue()


class MetricsFile:
    """Appends rows to metrics.csv, and writes it anew when a row brings a new column."""

    def __init__(self, run_dir: Path, up_to_round: int) -> None:
        """Rows of later rounds are dropped: a resumed run is about to play those again."""
        self._path = run_dir / METRICS
        earlier = read_metrics(run_dir) if self._path.exists() else []
        self._rows = [row for row in earlier if row.get("round", 0) <= up_to_round]
        self._columns: list[str] = []

    def append(self, row: Row) -> None:
        self._rows.append(row)
        try:
            self._write(row)
        except UserError as error:  # On Windows, a spreadsheet locks the file that it shows.
            if not isinstance(error.__cause__, PermissionError):
                raise
            warnings.warn(
                f"Close {self._path}, so that it can be brought up to date.", stacklevel=1
            )
            self._columns = []

    def _write(self, row: Row) -> None:
        if row.keys() <= set(self._columns):
            with (
                _naming_failures(self._path),
                self._path.open("a", newline="", encoding="utf-8") as file,
            ):
                file.write(to_csv([row], self._columns, header=False))
        else:
            self._columns = columns_of(self._rows)
            write_whole(self._path, to_csv(self._rows, self._columns))
