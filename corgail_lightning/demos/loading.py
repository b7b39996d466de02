"""Finds demonstrations and picks their reader."""

import os
import zlib
from pathlib import Path
from zipfile import BadZipFile

from corgail_lightning.demos.checks import fit_to_environment
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.minari import read_minari
from corgail_lightning.demos.procgen_replay import read_procgen_replay
from corgail_lightning.envs import EnvSource
from corgail_lightning.errors import UserError, did_you_mean
from corgail_lightning.settings import check_number

BUNDLED = Path(__file__).parent / "data"
SPARE_EPISODES = 50
FEWEST_TO_SPLIT = 5
DemoSource = str | os.PathLike | Demonstrations


def bundled_demos() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.iterdir())}


def load_demos(source: DemoSource, num_demos: int | None = None) -> Demonstrations:
    """Read demonstrations from a path, or by the name of a bundled set.

    Args:
        source: A Minari dataset's folder, a Procgen replay file, or a bundled name.
        num_demos: Keep only the first episodes.
    """
    return _load(source, num_demos, spare=0)


def load_and_split(
    source: DemoSource, num_demos: int | None, held_out: float, env: EnvSource
) -> tuple[Demonstrations, Demonstrations | None]:
    """Demonstrations to train on, and others to measure against, both checked against `env`.

    Episodes beyond `num_demos` are held out for free. Only without any is a share set aside.
    """
    demos = fit_to_environment(_load(source, num_demos, SPARE_EPISODES if held_out else 0), env)
    kept = num_demos or len(demos)
    if kept == len(demos) >= FEWEST_TO_SPLIT and held_out:
        kept -= max(1, int(kept * held_out))
    return demos[:kept], demos[kept:] if kept < len(demos) else None


def _load(source: DemoSource, num_demos: int | None, spare: int) -> Demonstrations:
    limit = None
    if num_demos is not None:
        check_number("num_demos", num_demos, 1)
        limit = num_demos + spare
    demos = source if isinstance(source, Demonstrations) else _read(_locate(source), limit)
    if num_demos is not None and num_demos > len(demos):
        raise UserError(f"num_demos is {num_demos}, but there are only {len(demos)} episodes.")
    return demos[:limit]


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
