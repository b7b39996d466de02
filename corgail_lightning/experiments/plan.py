"""An experiment's config, expanded into runs."""

import itertools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.options import check_number
from corgail_lightning.experiments.inputs import Inputs

KEYS = ("seeds", "options", "grid", "measures", "score")
_SET_FOR_EACH_RUN = {"seed_everything": "`seeds`", "run_dir": "--runs", "model.run_dir": "--runs"}


@dataclass(frozen=True)
class Trial:
    """One run: its place in the grid, and its options for `corgail train`."""

    labels: dict[str, str]
    options: dict[str, Any]
    seed: int
    run_dir: Path

    @property
    def finished(self) -> bool:
        return _finished(self.run_dir)

    def arguments(self) -> list[str]:
        """The preset comes first, so that the other options override it."""
        options = {"config": None, **self.options, "seed_everything": self.seed}
        options["run_dir"] = str(self.run_dir)
        if (self.run_dir / runs.LAST).exists():
            options["ckpt_path"] = str(self.run_dir / runs.LAST)
        return [
            f"--{name}={value if isinstance(value, str) else _inline(value)}"
            for name, value in options.items()
            if value is not None
        ]


def _inline(value: Any) -> str:
    """As YAML, because JSON would turn integer keys into text."""
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]


@dataclass(frozen=True)
class Experiment:
    name: str
    trials: list[Trial]
    measures: list[str]
    score: str | None = None  # The evaluation metric that runs are scored by, if not the usual one.


def read_experiment(path: Path, parent: Path, presets: Mapping[str, Path]) -> Experiment:
    """Every combination of one entry from each axis of `grid`, for each of `seeds`.

    A run's folder is named after all that decides it, so experiments share the runs that they
    have in common, and never pick up stale ones.
    """
    inputs = Inputs(presets)
    try:
        config = yaml.safe_load(path.read_bytes())
        for key in config.keys() - KEYS:
            raise UserError(f"{path} has an unknown key, {key!r}.{did_you_mean(key, KEYS)}")
        grid, seeds, trials = config["grid"], _checked_seeds(config["seeds"]), []
        for cell in itertools.product(*(axis.items() for axis in grid.values())):
            options = dict(config.get("options") or {})
            for _, more in cell:
                options |= more or {}
            own_seeds = _checked_seeds(options.pop("seeds", seeds))
            for name in options.keys() & _SET_FOR_EACH_RUN.keys():
                raise UserError(f"{path} sets {name}. Use {_SET_FOR_EACH_RUN[name]} instead.")
            labels = {str(axis): str(label) for axis, (label, _) in zip(grid, cell, strict=True)}
            name = re.sub(r"\W", "_", options.get("config", "run"))[-60:]
            folder = parent / f"{name}-{inputs.digest(options)[:8]}"
            trials += [Trial(labels, options, seed, _run_dir(folder, seed)) for seed in own_seeds]
        if not trials:
            raise TypeError("it has no runs.")
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not an experiment, which needs a list of `seeds` and a `grid` of options: "
            f"{error}"
        ) from error
    return Experiment(path.stem, trials, config.get("measures") or [], config.get("score"))


def _checked_seeds(seeds: list[int]) -> list[int]:
    for seed in seeds:
        check_number("Each of `seeds`", seed, 0, 2**32 - 1)
    if len(set(seeds)) < len(seeds):
        raise UserError("`seeds` names a seed twice, which would count one run as two.")
    return seeds


def _finished(run_dir: Path) -> bool:
    summary = run_dir / runs.SUMMARY
    try:
        return summary.exists() and json.loads(summary.read_bytes())["finished"]
    except (ValueError, KeyError) as error:
        raise UserError(f"{summary} is damaged. Move its folder away to run it again.") from error


def _run_dir(folder: Path, seed: int) -> Path:
    """A run that stopped with no checkpoint is left as it is, and starts again beside it."""

    def usable(path: Path) -> bool:
        begun = any((path / file).exists() for file in (runs.CONFIG, runs.METRICS, runs.BEST))
        return (path / runs.LAST).exists() or _finished(path) or not begun

    names = itertools.chain([f"seed-{seed}"], (f"seed-{seed}-{n}" for n in itertools.count(2)))
    return next(folder / name for name in names if usable(folder / name))
