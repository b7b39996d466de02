"""Runs whose policy sees no demonstrations: on a kept reward, or under a motion prior."""

from corgail_lightning.core.errors import UserError
from corgail_lightning.storage.configs import Table
from corgail_lightning.training.recipes import Recipe

FROM_SCRATCH: Table = {
    "run": {"total_steps": 1_000_000},
    "network": {"hidden": [128, 128]},
    "ppo": {"lr": 5e-4, "epochs": 10, "gamma": 0.98},
}
SAC_FROM_SCRATCH: Table = {
    "network": {"encoder": "flat"},
    "sac": {"expert_share": 0.0, "scouting_steps": 0},
    "cloning": {"weight": 0.0},
}

_NEED_DEMONSTRATIONS = {
    "cloning": ("weight", "warm_rounds"),
    "sac": ("expert_share", "cloning_steps", "anchor", "scouting_steps"),
}


def check_from_scratch(chosen: Table, recipe: Recipe, kept: bool) -> None:
    options = [(name, key) for name, keys in _NEED_DEMONSTRATIONS.items() for key in keys]
    asked = [f"{name}.{key}" for name, key in options if chosen[name].get(key)]
    asked += ["A whitened encoder"] * (chosen["network"].get("encoder") == "whitened")
    asked += ["A policy that plans"] * recipe.plans
    if asked:
        cause = "a run with reward_from has none" if kept else "these hold only a part"
        raise UserError(f"{asked[0]} needs demonstrations of whole observations, and {cause}.")
