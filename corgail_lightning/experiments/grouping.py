"""Which runs are seeds of one setting, and what to call each setting."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError

UNNAMED = "custom"  # A summary's `env`, for a function or an object that has no name.
NO_SIMULATOR = "no simulator"
_OF_THE_TASK = ("demos", "num_demos", "demo_columns", "demo_episodes", "env_kwargs", "wrappers")


@dataclass(frozen=True)
class Run:
    folder: Path
    options: dict[str, Any]  # Flattened, and without what differs between seeds of one setting.
    chosen: frozenset[str]  # The options that were not derived.
    summary: dict[str, Any]
    metrics: list[runs.Row]

    @cached_property
    def env(self) -> str:
        name, identity = self.summary.get("env"), self.summary.get("env_identity")
        if name == UNNAMED:  # Version 1 does not say which function it was.
            return identity.partition("#")[0] if identity else f"{UNNAMED}, in {self.folder}"
        return name or NO_SIMULATOR

    @property
    def demos(self) -> str:
        """What is known of the demonstrations. Version 1 has only their name, count and return."""
        if fingerprint := self.summary.get("demos_fingerprint"):
            return fingerprint
        score = self.summary.get("demo_return_mean")
        unknown = "demos" in self.summary and score is None and not self.options.get("demos")
        where = str(self.folder) if unknown else self.options.get("demos")
        return repr([where, self.summary.get("demos"), score])

    @property
    def finished(self) -> bool:
        """A run that was resumed, and is going on or was killed, still has its old summary."""
        last_round = max((row.get("round", 0) for row in self.metrics), default=0)
        return self.summary["finished"] and last_round <= self.summary["round"]

    @property
    def setting(self) -> str:
        """The same for runs that differ only in seed. Where their data was kept does not count."""
        options = {name: value for name, value in self.options.items() if name != "demos"}
        progress = None if self.finished else self.summary["round"]
        task = self.env, self.summary.get("env_identity"), self.summary["algorithm"]
        return repr([task, self.demos, progress, sorted(options.items())])


Groups = dict[tuple[str, str], list[Run]]


def _flatten(config: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, dict)
        flat |= _flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _folders_with(name: str, paths: Sequence[Path]) -> list[Path]:
    found = (file.parent.resolve() for path in paths for file in sorted(path.rglob(name)))
    return list(dict.fromkeys(found))


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """The runs in or under each path."""
    for path in paths:
        if not any(path.rglob(runs.SUMMARY)):
            raise UserError(f"{path} holds no completed run: there is no {runs.SUMMARY} under it.")
    return [_read_run(folder) for folder in _folders_with(runs.SUMMARY, paths)]


def without_summary(paths: Sequence[Path]) -> list[Path]:
    """The runs that are still going, or were killed."""
    folders = _folders_with(runs.METRICS, paths)
    return [f for f in folders if (f / runs.CONFIG).exists() and not (f / runs.SUMMARY).exists()]


def _read_run(folder: Path) -> Run:
    try:
        config = yaml.safe_load((folder / runs.CONFIG).read_bytes())
        options, derived = _flatten(config["model"]), _flatten(config.get("derived") or {})
        trainer = config.get("trainer") or {}
        options["wrappers"] = options.get("wrappers") or None
        options["callbacks"] = trainer.get("callbacks")
        options["precision"] = trainer.get("precision") or "32-true"
        chosen = (name for name in options if derived.get(name, ...) != options[name])
        summary = json.loads((folder / runs.SUMMARY).read_bytes())
        for name in {"algorithm", "finished", "round", "env_steps"} - summary.keys():
            raise ValueError(f"{runs.SUMMARY} has no {name!r}.")
        return Run(folder, options, frozenset(chosen), summary, runs.read_metrics(folder))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise UserError(f"The run in {folder} is incomplete or damaged: {error}") from error


def _differs(name: str, run: Run, peer: Run) -> bool:
    if name == "demos" and run.demos == peer.demos:
        return False
    if name.startswith(_OF_THE_TASK):
        return peer.options.get(name) != run.options[name]
    # Another method's options differ as a matter of course, and another release has others.
    alike = peer.summary["algorithm"] == run.summary["algorithm"]
    return alike and peer.options.get(name, run.options[name]) != run.options[name]


def _differences(run: Run, peers: Sequence[Run], chosen: bool) -> list[str]:
    return [
        f"{name}={value}"
        for name, value in run.options.items()
        if (name in run.chosen) == chosen
        and value is not None
        and any(_differs(name, run, peer) for peer in peers)
    ]


def _data(run: Run, peers: Sequence[Run]) -> list[str]:
    fingerprint = run.summary.get("demos_fingerprint")
    differs = any(peer.demos != run.demos for peer in peers)
    return [f"demos#{fingerprint[:6]}"] if fingerprint and differs else []


def _label(run: Run, settings: Sequence[Run]) -> str:
    words = _differences(run, [peer for peer in settings if peer.env == run.env], chosen=True)
    progress = [] if run.finished else [f"(unfinished, round {run.summary['round']:,})"]
    return " ".join([run.summary["algorithm"], *words, *progress])


# Settings that share a label gain these details in turn, until they can be told apart.
_DETAILS: tuple[Callable[[Run, Sequence[Run]], list[str]], ...] = (
    _data,
    lambda run, peers: _differences(run, peers, chosen=False),
    lambda run, peers: [f"(in {run.folder})"],
)


def group_runs(found: Sequence[Run]) -> Groups:
    """Runs that differ only in seed, by environment and by a label that tells the groups apart."""
    settings = defaultdict(list)
    for run in found:
        settings[run.setting].append(run)
    firsts = [group[0] for group in settings.values()]
    names = [(run.env, _label(run, firsts)) for run in firsts]
    for detail in _DETAILS:
        namesakes = defaultdict(list)
        for name, run in zip(names, firsts, strict=True):
            namesakes[name].append(run)
        for index, ((env, label), run) in enumerate(zip(names, firsts, strict=True)):
            if len(peers := namesakes[env, label]) > 1:
                names[index] = env, " ".join([label, *detail(run, peers)])
    return dict(sorted(zip(names, settings.values(), strict=True)))
