"""An experiment's results, as one CSV file for each measure."""

import json
import re
from contextlib import closing
from pathlib import Path
from typing import Any

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError
from corgail_lightning.experiments.baselines import blind_return
from corgail_lightning.experiments.measures import MEASURES, Rows, stored_env
from corgail_lightning.experiments.plan import Experiment, Trial
from corgail_lightning.storage.checkpoints import read_checkpoint

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _add_baseline(trial: Trial, row: dict[str, Any], known: dict[str, float]) -> None:
    """Adds the blind policy's return, and the score on which it is 0 and the demonstrations 1."""
    if "eval/return_mean" not in row or not (trial.run_dir / runs.LAST).exists():
        return
    summary = json.loads((trial.run_dir / runs.SUMMARY).read_bytes())
    episodes = int(summary["eval/episodes"])
    if (task := f"{summary['env_identity']} {episodes}") not in known:
        with closing(stored_env(read_checkpoint(trial.run_dir / runs.LAST))) as env:
            known[task] = blind_return(env, episodes)
    blind = row["blind_return"] = known[task]
    if row.get("demo_return_mean") not in (None, blind):
        row["normalised"] = (row["eval/return_mean"] - blind) / (row["demo_return_mean"] - blind)


def _as_text(cell: Any) -> Any:
    """After an apostrophe, a spreadsheet takes nothing for a formula."""
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    return re.sub(r"(^|;)(?=[ \"]*[-+=@])", r"\1'", " ".join(cell.split()))


def _labelled(trial: Trial, row: dict[str, Any]) -> dict[str, Any]:
    row = {"seed": trial.seed, **row}
    labels = {axis + " label" * (axis in row): label for axis, label in trial.labels.items()}
    return {_as_text(column): _as_text(cell) for column, cell in (labels | row).items()}


def table_paths(experiment: Experiment, folder: Path) -> dict[str, Path]:
    """Where each measure goes. It refuses to replace a file that no experiment wrote."""
    paths = {name: folder / f"{experiment.name}_{name}.csv" for name in experiment.measures}
    paths["summary"] = summary = folder / f"{experiment.name}.csv"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        headers = {path: _header(path) for path in paths.values() if path.exists()}
    except OSError as error:
        raise UserError(f"The tables cannot be written: {error}. Choose another --out.") from error
    ran_before = {b"seed", b"env_steps"} <= headers.get(summary, set())
    for path, header in headers.items():
        if not ran_before or (header and b"seed" not in header):
            raise UserError(
                f"{path} is not an experiment's table, and is never overwritten. Choose another "
                "--out."
            )
    return {"summary": summary} | paths


def _header(path: Path) -> set[bytes]:
    with path.open("rb") as file:
        return set(file.readline().strip().split(b",")) - {b""}


def write_tables(experiment: Experiment, folder: Path) -> list[Path]:
    paths = table_paths(experiment, folder)
    blind_returns: dict[str, float] = {}
    for name, path in paths.items():
        table: Rows = []
        for trial in experiment.trials:
            rows = MEASURES[name](trial.run_dir)
            if name == "summary":
                _add_baseline(trial, rows[0], blind_returns)
            table += [_labelled(trial, row) for row in rows]
        runs.write_whole(path, runs.to_csv(table, runs.columns_of(table), digits=6))
    return list(paths.values())
