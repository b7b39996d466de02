"""What plans change in the default options. docs/people.md has the reasons."""

import math

from corgail_lightning.core.errors import UserError
from corgail_lightning.storage.configs import Table

PLANS: Table = {
    "rollout": {"num_envs": 32, "steps": 32},
    "network": {"hidden": [128, 128, 128]},
    "plan": {
        "steps": 8,
        "candidates": 16,
        "lr": 4e-3,
        "batch": 256,
        "gamma": 0.99,
        "updates": 32,
    },
    "mediator": {"styles": 1, "code_size": 0, "lr": 1e-3},
    "discriminator": {
        "steps": 16,
        "batch": 128,
        "score_penalty": 0.25,
        "constraint": "none",
        "standardise": False,
        "ending_weight": 0.0,
        "states_only": True,
    },
}
PLANS_FROM_IMAGES: Table = {
    "network": {"encoder": "compact", "hidden": [256, 256]},
    "plan": {"lr": 1e-3, "batch": 64},
    "discriminator": {"lr": 2e-4, "steps": 4, "batch": 64, "shift": 3, "gradient_penalty": 0.0},
    "game": {"queue_size": 2, "sample_size": 128, "history": 2},
}
CLONING_ROUNDS, CLONING_ROUNDS_ON_IMAGES = 100, 250
GAME_ROUNDS, GAME_ROUNDS_ON_IMAGES = 300, 100
MOST_PLANS, REPLAY_ENTRIES = 100_000, 2**28
USUAL_STEPS, MOST_STEPS = 25_000, 250_000
MOST_GOAL_SHARE, MOST_SCARCITY, MOST_PRACTICE = 0.6, 10.0, 8
# The game can then only act through the policy.
WITHOUT_A_MEDIATOR: Table = {"plan": {"candidates": 1, "practice": MOST_PRACTICE}}

# Options that plans do not read. Choosing one of them asks for a policy without plans.
_UNREAD = {
    "mediator": ("styles", "shuffle_styles", "code_size", "batch", "entropy"),
    "network": ("log_std", "squash"),
    "cloning": ("weight", "lr", "batch", "temperature", "shift", "recolour"),
    "discriminator": ("reads", "window"),
}
_ONLY_IN_THE_GAME = (
    "candidates",
    "gamma",
    "updates",
    "practice",
    "practice_lr",
    "capacity",
    "exploration",
)


def plan_defaults(
    images: bool, size: int, demo_steps: int, played_share: float, game: bool
) -> list[Table]:
    """With fewer demonstrations, it clones for less long, smooths more, explores and practises.

    Args:
        size: The entries in an observation.
        played_share: How much of the environment's time limit a demonstration takes.
    """
    plenty = min(demo_steps, MOST_STEPS) / USUAL_STEPS
    scarcity = min(MOST_SCARCITY, 1 / plenty)
    lack = max(0.0, scarcity - 1)
    cloning_rounds = math.ceil(
        (CLONING_ROUNDS_ON_IMAGES if images else CLONING_ROUNDS) * plenty**0.7
    )
    rounds = cloning_rounds + game * (GAME_ROUNDS_ON_IMAGES if images else GAME_ROUNDS)
    table: Table = {
        "run": {"total_steps": rounds * math.prod(PLANS["rollout"].values())},
        "cloning": {"warm_rounds": cloning_rounds * game},
        "plan": {
            "capacity": min(MOST_PLANS, max(1000, REPLAY_ENTRIES // size)),
            "input_noise": round(0.01 * scarcity, 4),
            "exploration": round(0.02 * lack, 4),
            "practice": round(MOST_PRACTICE * lack / (MOST_SCARCITY - 1)),
            "practice_lr": round(5e-6 * scarcity**2, 7),
        },
        "discriminator": {
            "gradient_penalty": round(0.03 * scarcity**1.5, 4),
            "goal_share": round(min(MOST_GOAL_SHARE, max(0.0, 1 - played_share)), 2),
        },
    }
    return [PLANS, table, *[PLANS_FROM_IMAGES] * images]


def fit_to_choices(defaults: Table, chosen: Table) -> None:
    """The run keeps its rounds at any size of round, and a short one keeps half for the game."""
    usual, rollout = defaults["rollout"], defaults["rollout"] | chosen["rollout"]
    size = rollout["num_envs"] * rollout["steps"]
    rounds = math.ceil(defaults["run"]["total_steps"] / (usual["num_envs"] * usual["steps"]))
    defaults["run"]["total_steps"] = rounds * size
    if steps := chosen["run"].get("total_steps"):
        cloning = defaults["cloning"]
        cloning["warm_rounds"] = min(cloning["warm_rounds"], math.ceil(steps / size / 2))


def unread_option(chosen: Table, game: bool = True) -> str | None:
    """One that the user chose, and that a run with plans would ignore."""
    unread = _UNREAD | {name: tuple(chosen[name]) for name in ("ppo", "sac")}
    unread |= {} if game else {"plan": _ONLY_IN_THE_GAME}
    found = (
        f"{name}.{key}" for name, keys in unread.items() for key in keys if key in chosen[name]
    )
    return next(found, None)


def check_plans(chosen: Table, game: bool, continuous: bool, has_actions: bool) -> None:
    if not (continuous and has_actions):
        raise UserError(
            "Plans are learned from recorded, continuous actions, and this task has none. Leave "
            "`learner` and the `plan` options unset."
        )
    if chosen["plan"].get("steps") == 0:
        raise UserError("The learner is plan, but plan.steps is 0. Unset one of the two.")
    if option := unread_option(chosen, game):
        raise UserError(
            f"{option} is set, but {'a policy that plans' if game else 'cloning'} does not use it. "
            "Unset it, with any preset that sets it, or turn plans off with plan.steps 0."
        )
