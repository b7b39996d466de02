"""An experiment's results, as one CSV file for each measure."""

import json
from functools import cache
from pathlib import Path

import yaml

from corgail_lightning import runs
from corgail_lightning.envs import EnvSource
from corgail_lightning.experiments.baselines import blind_return
from corgail_lightning.experiments.measures import MEASURES, Rows
from corgail_lightning.experiments.plan import Experiment, Trial


@cache
def _blind_return(env: str, env_kwargs: str, episodes: int) -> float:
    return blind_return(EnvSource(env, json.loads(env_kwargs)), episodes)


def _with_baseline(trial: Trial, rows: Rows) -> Rows:
    """Adds the blind policy's return, and the score on which it is 0 and the demonstrations 1."""
    model = yaml.safe_load((trial.run_dir / runs.CONFIG).read_bytes())["model"]
    episodes = model["evaluation"]["final_episodes"]
    blind = _blind_return(model["env"], json.dumps(model["env_kwargs"]), episodes)
    (row,) = rows
    row["blind_return"] = blind
    if row["demo_return_mean"] is not None and "eval/return_mean" in row:
        row["normalised"] = (row["eval/return_mean"] - blind) / (row["demo_return_mean"] - blind)
    return rows


def write_tables(experiment: Experiment, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name in ("summary", *experiment.measures):
        table = []
        for trial in experiment.trials:
            rows = MEASURES[name](trial.run_dir)
            rows = _with_baseline(trial, rows) if name == "summary" else rows
            table += [{**trial.labels, "seed": trial.seed, **row} for row in rows]
        paths.append(folder / f"{experiment.name}{'' if name == 'summary' else f'_{name}'}.csv")
        runs.write_whole(paths[-1], runs.to_csv(table, runs.columns_of(table), digits=6))
    return paths
