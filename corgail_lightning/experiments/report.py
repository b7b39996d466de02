"""Learning curves and a comparison table, across seeds."""

import math
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from corgail_lightning.experiments.grouping import NO_SIMULATOR, Groups, Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONFIDENCE = 0.95
RESAMPLES = 10_000
RETURN, SUCCESS, CLONING_LOSS = "eval/return_mean", "eval/success_rate", "held_out/cloning_loss"
# A heading: the summary's entry, and its decimal places.
COLUMNS = {
    "return": (RETURN, 2),
    "success rate": (SUCCESS, 2),
    "demonstrations": ("demo_return_mean", 2),
    "R-distance, held out": ("r_distance/kernel_held_out", 3),
    "cloning loss, held out": (CLONING_LOSS, 3),
    "steps/s": ("steps_per_second", 0),
}
_ONLY_IF_MEASURED = (SUCCESS, CLONING_LOSS)
# A summary's entry: the metric that shows its course, what that is drawn against, and its name.
_PANELS = {
    RETURN: ("train/return_mean", "env_steps", "return in training; hollow: final evaluation"),
    SUCCESS: (SUCCESS, "env_steps", "success rate in evaluation"),
    CLONING_LOSS: (CLONING_LOSS, "round", "cloning loss, held out"),
}
_MARKERS = "osD^vPX"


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


def _as_text(cell: str) -> str:
    """One line, in which Markdown and terminals find nothing to act on."""
    printable = "".join(letter if letter.isprintable() else " " for letter in cell)
    return re.sub(r"[\\|<*`]|(?<=\])\(", r"\\\g<0>", " ".join(printable.split()))


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned Markdown, with the first row as its header."""
    cells = [list(map(_as_text, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def format_mean(values: Sequence[float | None], digits: int) -> str:
    if any(value is None for value in values):
        return ""
    mean, interval = mean_and_interval(np.array(values, dtype=float))
    return f"{mean:,.{digits}f}" + (f" ± {interval:,.{digits}f}" if len(values) > 1 else "")


def _values(group: Sequence[Run], key: str) -> list[Any]:
    return [run.summary.get(key) for run in group]


def _measured(groups: Groups, key: str) -> bool:
    return any(key in run.summary for group in groups.values() for run in group)


def comparison_table(groups: Groups) -> str:
    columns = {
        heading: (key, digits)
        for heading, (key, digits) in COLUMNS.items()
        if key not in _ONLY_IF_MEASURED or _measured(groups, key)
    }
    rows = [["environment", "method", "runs", "steps", *columns]]
    for (env, label), group in groups.items():
        cells = [format_mean(_values(group, key), digits) for key, digits in columns.values()]
        rows.append([env, label, str(len(group)), f"{min(_values(group, 'env_steps')):,}", *cells])
    return format_table(rows)


def _plain(label: str) -> str:
    return textwrap.fill(label, 70).replace("$", r"\$")


def draw_curve(axes: "Axes", curves: Sequence[np.ndarray], label: str, **style: Any) -> None:
    """The mean of some [points, 2] curves with its interval, over the range that they share."""
    start, stop = max(c[0, 0] for c in curves), min(c[-1, 0] for c in curves)
    steps = np.linspace(min(start, stop), stop, 200)
    mean, interval = mean_and_interval(np.stack([np.interp(steps, *curve.T) for curve in curves]))
    (line,) = axes.plot(steps, mean, label=_plain(label), **style)
    axes.fill_between(steps, mean - interval, mean + interval, color=line.get_color(), alpha=0.15)


def _draw_group(axes: "Axes", group: Sequence[Run], label: str, key: str, number: int) -> None:
    """Each group has its own colour and marker, placed so that equal lines both show."""
    y, x, _ = _PANELS[key]
    style: dict[str, Any] = {"color": f"C{number}", "marker": _MARKERS[number % len(_MARKERS)]}
    first = 10 + 23 * number % 90
    curves = [[(row[x], row[y]) for row in run.metrics if y in row and row[x]] for run in group]
    scores = _values(group, key)
    if all(curves):
        draw_curve(axes, list(map(np.array, curves)), label, markevery=(first, 100), **style)
        if y != key and None not in scores:  # To compare with the methods that have no curve.
            end = min(_values(group, x))
            axes.plot(end, np.mean(scores), fillstyle="none", markersize=10, **style)
    elif None not in scores:  # Cloning takes no environment steps.
        level, label = np.mean(scores), _plain(f"{label}: final evaluation")
        axes.axhline(level, linestyle="--", color=style["color"])
        across = axes.get_yaxis_transform()
        spots = [first / 200, first / 200 + 0.5]
        axes.plot(spots, [level] * 2, linestyle="--", transform=across, label=label, **style)


def _draw_demonstrators(axes: "Axes", groups: Groups) -> None:
    scores = {run.summary.get("demo_return_mean") for group in groups.values() for run in group}
    known = [score for score in scores if score is not None]
    for number, score in enumerate(sorted(known, reverse=True)):
        dots = (0, (1, 1 + 2 * number))
        axes.axhline(score, color="black", linestyle=dots, label=f"demonstrations: {score:,.2f}")


def draw_report(groups: Groups, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = []
    for env in dict.fromkeys(env for env, _ in groups):
        own = {name: group for name, group in groups.items() if name[0] == env}
        keys = [CLONING_LOSS if env == NO_SIMULATOR else RETURN]
        panels += [(env, own, key) for key in keys + [SUCCESS] * _measured(own, SUCCESS)]
    heights = [4 + 0.3 * len(own) for _, own, _ in panels]  # The legends go underneath.
    figure = Figure(figsize=(7, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (env, own, key) in zip(grid, panels, strict=True):
        for number, ((_, label), group) in enumerate(own.items()):
            _draw_group(axes, group, label, key, number)
        if key == RETURN:
            _draw_demonstrators(axes, own)
        _, x, name = _PANELS[key]
        axes.set(xlabel=x.replace("env_", "environment "), ylabel=name, title=_plain(env))
        if not axes.collections:  # There are only level lines.
            axes.set(xticks=[], xlabel="")
        if axes.lines:
            axes.legend(loc="upper left", bbox_to_anchor=(0, -0.15), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
