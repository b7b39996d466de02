"""An experiment's results, as one CSV file for each measure."""

import re
from pathlib import Path
from typing import Any

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError
from corgail_lightning.experiments.measures import MEASURES, Rows
from corgail_lightning.experiments.plan import Experiment, Trial

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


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


def write_tables(experiment: Experiment, folder: Path, summary: Rows) -> list[Path]:
    paths = table_paths(experiment, folder)
    for name, path in paths.items():
        table: Rows = []
        for trial, own in zip(experiment.trials, summary, strict=True):
            rows = [own] if name == "summary" else MEASURES[name](trial.run_dir)
            table += [_labelled(trial, row) for row in rows]
        runs.write_whole(path, runs.to_csv(table, runs.columns_of(table), digits=6))
    return list(paths.values())
