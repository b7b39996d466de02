"""Each run's score on a common scale, and how soon it became good."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from corgail_lightning import runs
from corgail_lightning.experiments.baselines import blind_return
from corgail_lightning.experiments.measures import MEASURES, Rows, stored_env
from corgail_lightning.experiments.plan import Experiment, Trial
from corgail_lightning.experiments.report import format_mean, format_table
from corgail_lightning.storage.checkpoints import read_checkpoint

GOOD = 0.9
STEPS, SECONDS = f"steps_to_{GOOD}", f"seconds_to_{GOOD}"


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


def _score(
    evaluation: Mapping[str, Any], row: Mapping[str, Any], metric: str | None
) -> float | None:
    """Without a `metric`: the success rate where there is one, or else the normalised return."""
    if metric is not None:
        return evaluation.get(metric)
    if "eval/success_rate" in evaluation:
        return evaluation["eval/success_rate"]
    if "normalised" not in row or "eval/return_mean" not in evaluation:
        return None
    blind = row["blind_return"]
    return (evaluation["eval/return_mean"] - blind) / (row["demo_return_mean"] - blind)


def add_progress(
    metrics: Sequence[runs.Row], row: dict[str, Any], metric: str | None = None
) -> None:
    """Adds the score, and the steps and seconds of training before an evaluation first gave 0.9."""
    if (score := _score(metrics[-1] if metric else row, row, metric)) is not None:
        row["score"] = score
        good = (each for each in metrics if (_score(each, row, metric) or 0) >= GOOD)
        if first := next(good, None):
            row[STEPS], row[SECONDS] = first["env_steps"], first["train_seconds"]


def overview(experiment: Experiment, rows: Rows) -> str:
    """One line for each setting. A time is shown only if every seed reached the score."""
    settings = defaultdict(list)
    for trial, row in zip(experiment.trials, rows, strict=True):
        settings[tuple(trial.labels.values())].append(row)
    lines = [[*experiment.trials[0].labels, "score", "lowest", STEPS, SECONDS]]
    for labels, seeds in settings.items():
        columns: Any = ([row.get(key) for row in seeds] for key in ("score", STEPS, SECONDS))
        scores, steps, seconds = columns
        lowest = "" if None in scores else f"{min(scores):.3f}"
        times = ("" if None in each else f"{np.mean(each):,.0f}" for each in (steps, seconds))
        lines.append([*labels, format_mean(scores, 3), lowest, *times])
    return format_table(lines)


def summaries(experiment: Experiment) -> Rows:
    blind_returns: dict[str, float] = {}
    rows = [MEASURES["summary"](trial.run_dir)[0] for trial in experiment.trials]
    for trial, row in zip(experiment.trials, rows, strict=True):
        _add_baseline(trial, row, blind_returns)
        add_progress(runs.read_metrics(trial.run_dir), row, experiment.score)
    return rows
