"""From whatever a user calls their demonstrations to `Demonstrations`."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.options import check_number
from corgail_lightning.demos.choosing import choose_episodes
from corgail_lightning.demos.demonstrations import Demonstrations, take_rows
from corgail_lightning.demos.formats import minari
from corgail_lightning.demos.layouts import sets_in
from corgail_lightning.demos.resets import divide_at_resets
from corgail_lightning.demos.roles import Columns, check_columns
from corgail_lightning.demos.sources import Reader, is_run, naming
from corgail_lightning.demos.storage import claimed_bytes, realise, refuse_oversized
from corgail_lightning.demos.tree import NoDemonstrations
from corgail_lightning.envs import EnvSource

BUNDLED = Path(__file__).parent / "data"


def bundled_demos() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.iterdir())}


def load_demos(
    source: Any,
    num_demos: int | None = None,
    columns: Columns | None = None,
    *,
    episodes: Any = None,
    spare: int = 0,
    env: EnvSource | None = None,
) -> Demonstrations:
    """Read demonstrations. docs/data.md lists the formats.

    Args:
        source: A file, a folder, the name of a bundled set, a Minari id or dataset, a dict of
            arrays, an (observations, actions) tuple, or a list of episodes or of any of these.
        num_demos: Keep only the first episodes.
        columns: Which columns or arrays are what, if their names do not say, as in
            {"observations": ["x", "y"], "actions": ["force"], "episode": "run"}.
        episodes: Which to keep, before `num_demos` is counted: numbers, or text such as
            "0,3,10-19" or "return>=100".
        spare: Keep up to this many more than `num_demos`, if there are any.
        env: Shows where episodes start, in data that does not mark them.
    """
    check_columns(columns := {} if columns is None else columns)
    if isinstance(source, Demonstrations) and columns.keys() - {"timing"}:
        raise UserError("These demonstrations are already read, so they have no columns to choose.")
    count = None if num_demos is None else check_number("num_demos", num_demos, 1)
    limit = None if count is None else count + spare
    with closing((reader := Reader(columns, limit if episodes is None else None)).files):
        sets, found, claimed = [], 0, 0
        for demos in _sets(source, reader):
            sets.append(demos := demos[: reader.limit and reader.limit - found])
            refuse_oversized(claimed := claimed + claimed_bytes(demos.observations))
            if (found := found + len(demos)) == reader.limit:
                break
        if episodes is not None and all(len(each) == 1 and each.marked for each in sets):
            sets, episodes = _chosen_unread(sets, episodes), None
        with naming(source if isinstance(source, str | os.PathLike) else None):
            demos = Demonstrations.join(sets)
            demos = replace(demos, observations=realise(demos.observations))
    if env is not None:
        demos = divide_at_resets(demos, env)
    if episodes is not None:
        demos = demos[choose_episodes(episodes, demos.lengths, demos.returns)]
    if columns.get("timing") == "after_action":
        demos = _paired_with_next_action(demos)
    if count is not None and count > len(demos):
        unmarked = "" if demos.marked else " Nothing in the data marks where episodes end."
        raise UserError(
            f"num_demos is {count}, but there are only {len(demos)} episodes.{unmarked}"
        )
    return demos[:limit]


def _sets(source: Any, reader: Reader) -> Iterator[Demonstrations]:
    if isinstance(source, Demonstrations):
        yield source
    elif isinstance(source, str | os.PathLike):
        path = locate(source, reader.columns) or _named(str(source))
        assert path is not None
        yield from reader.read(path if path != Path(source).resolve() else Path(source))
    elif _is_minari_dataset(source):
        folder = Path(source.storage.data_path)
        with naming(folder):
            tree = minari.read_minari(folder, reader.files, source.episode_indices)
            yield from sets_in(tree, reader.columns, in_file=True)
    elif isinstance(source, Sequence) and any(map(_is_whole_source, source)):
        for item in source:
            yield from _sets(item, reader)
    else:
        with naming(None):
            if source is None or (isinstance(source, Sequence) and len(source) == 0):
                raise UserError("The demonstrations are empty.")
            items = list(source) if isinstance(source, Iterator) else source
            yield from sets_in(items, reader.columns, in_file=False)


def _is_minari_dataset(source: Any) -> bool:
    return hasattr(source, "episode_indices") and hasattr(source, "storage")


def _is_whole_source(item: Any) -> bool:
    return isinstance(item, Demonstrations | str | os.PathLike) or _is_minari_dataset(item)


def _chosen_unread(sets: list[Demonstrations], choice: Any) -> list[Demonstrations]:
    """Where each set is one episode, only the chosen ones' observations need be read."""
    known = [each.returns for each in sets if each.returns is not None]
    returns = np.concatenate(known) if len(known) == len(sets) else None
    lengths = np.concatenate([each.lengths for each in sets])
    return [sets[number] for number in choose_episodes(choice, lengths, returns)]


def _paired_with_next_action(demos: Demonstrations) -> Demonstrations:
    """Each state was stored with the action that led to it. An episode's first action is lost."""
    demos = demos[demos.lengths > 1]
    rows = np.delete(np.arange(demos.steps), demos.starts)
    return replace(
        demos,
        observations=take_rows(demos.observations, rows - 1),
        actions=None if demos.actions is None else demos.actions[rows],
        rewards=None if demos.rewards is None else demos.rewards[rows],
        lengths=demos.lengths - 1,
    )


def _named(name: str) -> Path | None:
    return bundled_demos().get(name) or minari.find_id(name)


def locate(source: str | os.PathLike, columns: Columns | None = None) -> Path | None:
    """The absolute path that `source` stands for; None for a bundled set or a Minari id."""
    path = Path(source).expanduser()
    if isinstance(source, str) and _named(source) and not _holds_demonstrations(path, columns):
        return None
    if is_run(path):
        raise UserError(f"{path} is a run, not demonstrations. `corgail record` makes some of it.")
    if not path.exists():
        bundled, name = bundled_demos(), str(source)
        fix = f"Give a path, or one of the bundled sets: {', '.join(bundled)}."
        if minari.ID.fullmatch(name):
            fix = f"If that is a Minari id, run `minari download {name}` first."
        raise UserError(
            f"The demonstrations {name!r} do not exist.{did_you_mean(name, bundled)} {fix}"
        )
    return path.resolve()


def _holds_demonstrations(path: Path, columns: Columns | None) -> bool:
    if not path.is_dir() or is_run(path):
        return False
    with closing((reader := Reader(columns or {}, 1)).files):
        try:
            next(reader.read(path))
        except NoDemonstrations:
            if any(path.glob("*.*")):
                note = f"No demonstrations were found in the folder {path}, so it is not used."
                warnings.warn(note, stacklevel=1)
            return False
        except UserError:
            pass  # Reading it will say what is wrong.
    return True
