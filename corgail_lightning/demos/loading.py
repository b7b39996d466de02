"""Finds demonstrations and picks their reader."""

import os
import zlib
from pathlib import Path
from zipfile import BadZipFile

from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.minari import read_minari
from corgail_lightning.demos.procgen_replay import read_procgen_replay
from corgail_lightning.errors import UserError, did_you_mean
from corgail_lightning.settings import check_number

BUNDLED = Path(__file__).parent / "data"
DemoSource = str | os.PathLike | Demonstrations


def bundled_demos() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.iterdir())}


def load_demos(source: DemoSource, num_demos: int | None = None) -> Demonstrations:
    """Read demonstrations from a path, or by the name of a bundled set.

    Args:
        source: A Minari dataset's folder, a Procgen replay file, or a bundled name.
        num_demos: Keep only the first episodes.
    """
    if num_demos is not None:
        check_number("num_demos", num_demos, 1)
    demos = source if isinstance(source, Demonstrations) else _read(_locate(source), num_demos)
    if num_demos is not None and num_demos > len(demos):
        raise UserError(f"num_demos is {num_demos}, but there are only {len(demos)} episodes.")
    return demos[:num_demos]


def _locate(source: str | os.PathLike) -> Path:
    path, bundled = Path(source).expanduser(), bundled_demos()
    if path.exists():
        return path
    if str(source) in bundled:
        return bundled[str(source)]
    raise UserError(
        f"The demonstrations {str(source)!r} do not exist.{did_you_mean(str(source), bundled)} "
        f"Give a path, or one of the bundled sets: {', '.join(bundled)}."
    )


def _read(path: Path, limit: int | None) -> Demonstrations:
    if not path.is_dir() and path.suffix.lower() != ".npz":
        raise UserError(f"{path} is neither a Minari dataset's folder nor a Procgen replay (.npz).")
    try:
        return (read_minari if path.is_dir() else read_procgen_replay)(path, limit)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except (OSError, ValueError, LookupError, EOFError, BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is not in a supported format: {error}") from error
