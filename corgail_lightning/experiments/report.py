"""Learning curves and a comparison table, across seeds."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONFIDENCE = 0.95
RESAMPLES = 10_000


@dataclass(frozen=True)
class Run:
    options: dict[str, Any]  # Flattened, and without what differs between seeds of one setting.
    summary: dict[str, Any]
    metrics: list[runs.Row]


def _flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, dict)
        flat |= _flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """The runs in or under each path."""
    folders: dict[Path, None] = {}
    for path in paths:
        if not (found := sorted(path.rglob(runs.SUMMARY))):
            raise UserError(f"{path} holds no completed run: there is no {runs.SUMMARY} under it.")
        folders |= {summary.parent.resolve(): None for summary in found}
    return [_read_run(folder) for folder in folders]


def _read_run(folder: Path) -> Run:
    try:
        config = yaml.safe_load((folder / runs.CONFIG).read_bytes())
        options = _flatten(config["model"])
        if callbacks := config.get("trainer", {}).get("callbacks"):
            options["callbacks"] = callbacks
        summary = json.loads((folder / runs.SUMMARY).read_bytes())
        return Run(options, summary, runs.read_metrics(folder))
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError) as error:
        raise UserError(f"The run in {folder} is incomplete or damaged: {error}") from error


def group_runs(found: Sequence[Run]) -> dict[tuple[str, str], list[Run]]:
    """Runs that differ only in seed, by environment and by a label that tells the groups apart."""
    groups = defaultdict(list)
    for run in found:
        kind = run.summary["env"], run.summary["algorithm"]
        peers = [peer for peer in found if (peer.summary["env"], peer.summary["algorithm"]) == kind]
        differences = [
            f"{name}={value}"
            for name, value in run.options.items()
            if any(peer.options.get(name) != value for peer in peers)
        ]
        groups[kind[0], " ".join([kind[1], *differences])].append(run)
    return dict(sorted(groups.items()))


def bootstrap_interval(values: np.ndarray) -> tuple[float, float]:
    """The percentile interval of the mean. Over a few seeds it is narrower than Student's."""
    means = np.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(1)
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def mean_and_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis: the mean, and its t interval's half-width (NaN for one value)."""
    from scipy.stats import t

    mean, count = values.mean(axis=0), len(values)
    if count == 1:
        return mean, np.full_like(mean, np.nan)
    error = values.std(axis=0, ddof=1) / math.sqrt(count)
    return mean, t.ppf((1 + CONFIDENCE) / 2, count - 1) * error


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned Markdown, with the first row as its header."""
    cells = [[" ".join(cell.replace("|", r"\|").split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def format_mean(values: Sequence[float | None], digits: int) -> str:
    if any(value is None for value in values):
        return ""
    mean, interval = mean_and_interval(np.array(values, dtype=float))
    return f"{mean:,.{digits}f}" + (f" ± {interval:,.{digits}f}" if len(values) > 1 else "")


def comparison_table(groups: dict[tuple[str, str], list[Run]]) -> str:
    columns = {
        "return": ("eval/return_mean", 2),
        "demonstrations": ("demo_return_mean", 2),
        "R-distance, held out": ("r_distance/kernel_held_out", 3),
        "steps/s": ("steps_per_second", 0),
    }
    rows = [["environment", "method", "runs", "steps", *columns]]
    for (env, label), group in groups.items():
        steps = f"{min(run.summary['env_steps'] for run in group):,}"
        cells = [format_mean([r.summary.get(key) for r in group], d) for key, d in columns.values()]
        rows.append([env, label, str(len(group)), steps, *cells])
    return format_table(rows)


def draw_curve(axes: "Axes", curves: Sequence[np.ndarray], label: str) -> None:
    """The mean of some [points, 2] curves with its interval, over the range that they share."""
    start, stop = max(c[0, 0] for c in curves), min(c[-1, 0] for c in curves)
    steps = np.linspace(start, stop, 200)
    mean, interval = mean_and_interval(np.stack([np.interp(steps, *curve.T) for curve in curves]))
    (line,) = axes.plot(steps, mean, label=label.replace("$", r"\$"))
    axes.fill_between(steps, mean - interval, mean + interval, color=line.get_color(), alpha=0.15)


def draw_report(groups: dict[tuple[str, str], list[Run]], path: Path) -> None:
    from matplotlib.figure import Figure

    envs = list(dict.fromkeys(env for env, _ in groups))
    figure = Figure(figsize=(7, 4 * len(envs)), layout="constrained")
    panels = dict(zip(envs, figure.subplots(len(envs), squeeze=False)[:, 0], strict=True))
    name = "train/return_mean"
    for (env, label), group in groups.items():
        axes = panels[env]
        curves = [[(r["env_steps"], r[name]) for r in run.metrics if name in r] for run in group]
        if all(curves):
            draw_curve(axes, [np.array(curve) for curve in curves], label)
        else:  # Cloning takes no environment steps.
            level = np.mean([run.summary.get("eval/return_mean", np.nan) for run in group])
            axes.axhline(level, linestyle="--", color="grey", label=label.replace("$", r"\$"))
        axes.set(xlabel="environment steps", ylabel="return of training episodes")
        axes.set_title(env, parse_math=False)
        axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
