"""What `corgail inspect` reports."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from corgail_lightning.demos.checks import Check, check_finite
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.envs import EnvSource


def summarise(demos: Demonstrations, env: EnvSource | None = None) -> dict[str, Any]:
    """Plain data. It raises what training would, as far as that can be told without `env`."""
    observations = demos.observations
    if isinstance(observations, Mapping):
        arrays = {f"observations[{key!r}]": part for key, part in observations.items()}
    else:
        arrays = {"observations": observations}
    if demos.actions is not None:
        arrays["actions"] = demos.actions
    for name, values in arrays.items():
        check_finite(demos, values, name)
    terminated, findings = demos.terminated, {}
    if env is not None:
        check = Check(demos, env.observations, env.actions, env)
        terminated = check.run().terminated
        findings = {"env": env.name, "clipped_actions": check.clipped_actions, "notes": check.notes}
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


def summary_in_words(summary: dict[str, Any]) -> str:
    lines = [
        "Episodes: {episodes:,}. Steps: {steps:,}, from {length_min:,} to {length_max:,} in each."
    ]
    if summary["terminated"] is not None:
        lines.append("{terminated:,} of them are taken to end in a termination.")
    if summary["return_mean"] is not None:
        lines.append("Mean return {return_mean:.2f} (standard deviation {return_std:.2f}).")
    lines = [line.format(**summary) for line in lines]
    for name, facts in summary["arrays"].items():
        lines.append(name + ": {dtype} of shape {shape}, from {min:g} to {max:g}.".format(**facts))
    if "actions" not in summary["arrays"]:
        lines.append("There are no actions, so the discriminator will judge states alone.")
    if "env" in summary:
        lines += [*summary["notes"], f"They fit {summary['env']}."]
    return "\n".join(lines)
