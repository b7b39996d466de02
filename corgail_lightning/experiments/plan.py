"""An experiment's config, expanded into runs."""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError, did_you_mean

KEYS = ("seeds", "options", "grid", "measures")


@dataclass(frozen=True)
class Trial:
    """One run: its place in the grid, and its options for `corgail train`."""

    labels: dict[str, str]
    options: dict[str, Any]
    seed: int
    run_dir: Path

    @property
    def finished(self) -> bool:
        summary = self.run_dir / runs.SUMMARY
        return summary.exists() and json.loads(summary.read_bytes())["finished"]

    def arguments(self) -> list[str]:
        """The preset comes first, so that the other options override it."""
        options = {"config": None, **self.options, "seed_everything": self.seed}
        options["run_dir"] = str(self.run_dir)
        if (self.run_dir / runs.LAST).exists():
            options["ckpt_path"] = str(self.run_dir / runs.LAST)
        return [
            f"--{name}={value if isinstance(value, str) else json.dumps(value)}"
            for name, value in options.items()
            if value is not None
        ]


@dataclass(frozen=True)
class Experiment:
    name: str
    trials: list[Trial]
    measures: list[str]


def read_experiment(path: Path, parent: Path, presets: Mapping[str, Path]) -> Experiment:
    """Every combination of one entry from each axis of `grid`, for each of `seeds`.

    A run's folder is named after its options, so experiments share the runs that they have in
    common, and an edited config never picks up stale ones.
    """
    try:
        config = yaml.safe_load(path.read_bytes())
        for key in config.keys() - KEYS:
            raise UserError(f"{path} has an unknown key, {key!r}.{did_you_mean(key, KEYS)}")
        grid, trials = config["grid"], []
        for cell in itertools.product(*(axis.items() for axis in grid.values())):
            options = dict(config.get("options", {}))
            for _, more in cell:
                options |= more or {}
            labels = {axis: str(label) for axis, (label, _) in zip(grid, cell, strict=True)}
            folder = parent / _folder_name(options, presets)
            trials += [Trial(labels, options, s, folder / f"seed-{s}") for s in config["seeds"]]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not an experiment, which needs a list of `seeds` and a `grid` of options: "
            f"{error}"
        ) from error
    return Experiment(path.stem, trials, config.get("measures", []))


def _folder_name(options: dict[str, Any], presets: Mapping[str, Path]) -> str:
    name = options.get("config", "run")
    preset = presets.get(name, Path(name))
    contents = yaml.safe_load(preset.read_bytes()) if preset.is_file() else None
    digest = hashlib.sha256(json.dumps([options, contents], sort_keys=True).encode()).hexdigest()
    return re.sub(r"\W", "_", name) + "-" + digest[:8]
