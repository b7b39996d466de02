"""What `corgail inspect` reports."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from corgail_lightning.demos.checks import Check, check_finite
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.envs import EnvSource

LISTED_EPISODES = 30
FEWEST_TO_COMPARE = 5
# Iglewicz and Hoaglin's modified z-score is 0.6745 (x - median) / MAD, and marks outliers from 3.5.
OUTLYING_DEVIATIONS = 3.5 / 0.6745
SMALLEST_GAP = 0.2  # Of the median, so that near-identical episodes have no outliers.


def named_arrays(demos: Demonstrations) -> dict[str, np.ndarray]:
    observations = demos.observations
    if isinstance(observations, Mapping):
        arrays = {f"observations[{key!r}]": part for key, part in observations.items()}
    else:
        arrays = {"observations": observations}
    return arrays if demos.actions is None else {**arrays, "actions": demos.actions}


def outliers(demos: Demonstrations) -> dict[int, list[str]]:
    """What is unusual about each episode that stands out."""
    found: dict[int, list[str]] = {}
    measures = {("short", "long"): demos.lengths, ("low return", "high return"): demos.returns}
    for words, values in measures.items():
        if values is not None and len(values) >= FEWEST_TO_COMPARE:
            gaps = values - (median := np.median(values))
            far = max(OUTLYING_DEVIATIONS * np.median(abs(gaps)), SMALLEST_GAP * abs(median))
            for episode in np.flatnonzero(abs(gaps) > far).tolist():
                found.setdefault(episode, []).append(words[int(gaps[episode] > 0)])
    if demos.actions is not None and demos.steps > 1:
        actions = demos.actions.reshape(demos.steps, -1)
        varies = np.append(False, (actions[1:] != actions[:-1]).any(1))
        varies[demos.starts] = False
        idle = ~np.logical_or.reduceat(varies, demos.starts) & (demos.lengths > 1)
        for episode in np.flatnonzero(idle).tolist() if idle.mean() < 0.25 else ():
            found.setdefault(episode, []).append("one action throughout")
    return dict(sorted(found.items()))


def summarise(
    demos: Demonstrations, env: EnvSource | None = None, checks: bool = True
) -> dict[str, Any]:
    """Plain data. It raises what training would, as far as that can be told without `env`."""
    arrays, findings = named_arrays(demos), {}
    for name, values in arrays.items():
        check_finite(demos, values, name)
    if env is not None:
        check = Check(demos, env.observations, env.actions, env, checks)
        fitted = check.run()
        demos = replace(fitted, observations=demos.observations, actions=demos.actions)
        findings = {"env": env.name, "clipped_actions": check.clipped_actions, "notes": check.notes}
    terminated = demos.terminated
    returns = (
        demos.returns if demos.returns is not None and np.isfinite(demos.returns).all() else None
    )
    return {
        "episodes": len(demos),
        "steps": demos.steps,
        "length_min": int(demos.lengths.min()),
        "length_max": int(demos.lengths.max()),
        "terminated": None if terminated is None else int(terminated.sum()),
        "return_mean": None if returns is None else float(returns.mean()),
        "return_std": None if returns is None else float(returns.std()),
        "marked": demos.marked,
        "lengths": demos.lengths.tolist(),
        "returns": None if returns is None else returns.tolist(),
        "outliers": outliers(demos),
        "arrays": {
            name: {
                "shape": list(values.shape[1:]),
                "dtype": str(values.dtype),
                "min": float(values.min()),
                "max": float(values.max()),
            }
            for name, values in arrays.items()
        },
        **findings,
    }


def summary_in_words(summary: dict[str, Any], every_episode: bool = False) -> str:
    lines = [
        "Episodes: {episodes:,}. Steps: {steps:,}, from {length_min:,} to {length_max:,} in each."
    ]
    if summary["terminated"] is not None:
        lines.append("{terminated:,} of them are taken to end in a termination.")
    elif "env" in summary:
        lines.append("The data does not say which of them terminate, and training will not guess.")
    if summary["return_mean"] is not None:
        lines.append("Mean return {return_mean:.2f} (standard deviation {return_std:.2f}).")
    lines = [line.format(**summary) for line in lines]
    for name, facts in summary["arrays"].items():
        lines.append(name + ": {dtype} of shape {shape}, from {min:g} to {max:g}.".format(**facts))
    if "actions" not in summary["arrays"]:
        lines.append("There are no actions, so the discriminator will judge states alone.")
    if not summary["marked"] and "env" not in summary:
        lines.append(
            "Nothing marks where episodes end. If there are several, --env finds them, as training "
            "does; or set --columns '{episode_length: N}'."
        )
    lines += _episode_lines(summary, every_episode)
    if "env" in summary:
        lines += [*summary["notes"], f"They fit {summary['env']}."]
    return "\n".join(lines)


def _episode_lines(summary: dict[str, Any], every_episode: bool) -> list[str]:
    count, odd, returns = summary["episodes"], summary["outliers"], summary["returns"]
    listed: Any = range(count)
    if not every_episode:
        listed = sorted({*listed[:LISTED_EPISODES], *list(odd)[:LISTED_EPISODES]})
    lines = ["", "Episode   Steps" + "      Return" * (returns is not None)]
    for episode in listed:
        line = f"{episode:7} {summary['lengths'][episode]:7}"
        line += "" if returns is None else f" {returns[episode]:11.2f}"
        lines.append(line + (f"  outlier: {', '.join(odd[episode])}" if episode in odd else ""))
    if len(listed) < count:
        lines.append(f"--all lists the other {count - len(listed):,}.")
    if odd:
        first = next(iter(odd))
        lines.append(f"Outliers: {len(odd):,}. --episodes '!{first}' would leave the first out.")
    return [*lines, ""] if "env" in summary else lines
