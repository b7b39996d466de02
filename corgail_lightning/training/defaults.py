"""Default options: those for vectors, then what images, the data and an algorithm change."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corgail_lightning.core.spaces import Space
from corgail_lightning.demos import Demonstrations
from corgail_lightning.envs import EnvSource
from corgail_lightning.storage.configs import Table
from corgail_lightning.training.choices import as_options, as_table
from corgail_lightning.training.from_scratch import FROM_SCRATCH, SAC_FROM_SCRATCH
from corgail_lightning.training.motion_prior import MOTION_PRIOR, SAC_WITH_A_TASK, WITH_A_TASK
from corgail_lightning.training.off_policy import (
    OFF_POLICY,
    OFF_POLICY_WITH_ACTIONS,
    STATES_ALONE,
    WIDE,
    WIDE_WITH_ACTIONS,
)
from corgail_lightning.training.planning import WITHOUT_A_MEDIATOR, plan_defaults
from corgail_lightning.training.recipes import ON_ANY_LEARNER, RECIPES, TWO_PLAYERS, Recipe

VECTORS: Table = {
    "run": {"total_steps": 600_000},
    "rollout": {"num_envs": 32, "steps": 64, "workers": 0},
    "network": {
        "encoder": "flat",
        "features": 256,
        "hidden": [64, 64],
        "log_std": -0.5,
        "frame_stack": 1,
        "activation": "silu",
        "freeze_encoder": False,
        "squash": False,
        "resolution": 64,
    },
    "ppo": {
        "lr": 1e-3,
        "lr_decay": 0.5,
        "epochs": 5,
        "minibatch": 256,
        "gamma": 0.98,
        "gae_lambda": 0.95,
        "clip": 0.2,
        "entropy": 0.0,
        "value_weight": 0.5,
        "max_grad_norm": 0.5,
        "optimiser": "adam",
        "critic_rounds": 0,
    },
    "sac": {},
    "plan": {},
    "cloning": {
        "weight": 0.0,
        "warm_rounds": 0,
        "lr": 0.0,
        "batch": 0,
        "temperature": 1.0,
        "shift": 0,
        "recolour": 0.0,
    },
    "discriminator": {
        "model": "network",
        "loss": "wasserstein",
        "lr": 1e-3,
        "steps": 8,
        "batch": 256,
        "ending_batch": 64,
        "gradient_penalty": 0.0,
        "penalise_features": False,
        "score_penalty": 0.05,
        "weight_penalty": 0.0,
        "constraint": "spectral",
        "bound": 1.5,
        "shift": 0,
        "ending_shift_factor": 1,
        "ending_decoys": False,
        "ending_pace": 0.0,
        "ending_weight": 2.0,
        "standardise": True,
        "bounded": False,
        "states_only": False,
        "goal_share": 0.0,
        "reads": [],
        "window": 0,
    },
    "mediator": {
        "styles": 0,
        "shuffle_styles": False,
        "code_size": 2,
        "lr": 3e-4,
        "batch": 256,
        "entropy": 0.01,
    },
    "game": {
        "queue_size": 5,
        "live_share": 0.5,
        "weights": "uniform",
        "sample_size": 1024,
        "regulariser": "ftpl",
        "history": 8,
        "beginners": 0,
    },
    "evaluation": {
        "times": 10,
        "episodes": 20,
        "final_episodes": 100,
        "held_out": 0.1,
        "video": True,
        "actions": "auto",
        "best_by": "distance",
    },
}

IMAGES: Table = {
    "run": {"total_steps": 1_000_000},
    "rollout": {"num_envs": 64, "steps": 32},
    "network": {"encoder": "nature", "hidden": []},
    "ppo": {
        "lr": 5e-4,
        "epochs": 2,
        "gamma": 0.99,
        "gae_lambda": 0.9,
        "entropy": 0.003,
    },
    "discriminator": {
        "lr": 2e-4,
        "steps": 2,
        "score_penalty": 0.25,
        "constraint": "none",
        "shift": 3,
        "ending_weight": 3.0,
    },
    "game": {"history": 2},  # Each costs a pass through a CNN.
    "evaluation": {"episodes": 64, "final_episodes": 512},
}

# Parts are encoded apart, so the heads need a hidden layer to combine them.
IMAGES_IN_A_DICT: Table = {"network": {"hidden": [128]}}

# A few ending frames are soon learned by heart, and the agent's then all score alike.
FEW_ENDINGS = 100
FEW_ENDING_IMAGES: Table = {
    "discriminator": {
        "ending_shift_factor": 3,
        "ending_decoys": True,
        "ending_pace": 1.0,
        "ending_weight": 1.5,
    }
}

# The game alone can settle on a policy that ignores a cue.
WITH_ACTIONS: Table = {"cloning": {"weight": 1.0}}

# Telling styles apart takes a sharper discriminator, and following one a more exact policy.
MIXED_VECTORS: Table = {
    "network": {"log_std": -1.5},
    "ppo": {"lr": 3e-3},
    "discriminator": {"bound": 3.0},
}
# From random play, the policy often settles on one style's behaviour for all of them.
MIXED_WITH_ACTIONS: Table = {"cloning": {"warm_rounds": 10}}

WHITENED: Table = {"network": {"encoder": "whitened"}}
WIDEST_WHITENED = 256  # Its cost grows with the square of the width.

# The features of a user's encoder may be frozen, and heads without a layer would be linear in them.
OWN_IMAGE_ENCODER: Table = {"network": {"hidden": [256]}}

SAMPLED_ENTRIES, FEWEST_SAMPLED = 1024 * 64 * 64 * 3, 64
SHORTEST_ROLLOUT = 16
MOST_LOCKSTEP_GROWTH = 8
FEWEST_JOINTS = 3  # With fewer continuous actions, PPO already matches cloning.
LARGEST_OFF_POLICY_BATCH = 64  # A guess: beyond it, steps are cheap enough to suit PPO.
# The options that defaults follow from.
_BASIS = (
    "algorithm",
    "learner",
    "reward",
    "env",
    "env_kwargs",
    "wrappers",
    "demos",
    "num_demos",
    "reward_from",
    "task_reward",
    "motion",
)


@dataclass(frozen=True)
class Traits:
    """What the defaults depend on, besides the method.

    Args:
        mixed: The demonstrations show several styles.
        batch: The number of environments, if the user's batched environment fixes it.
        lockstep: The length of its episodes, if they all begin together and cannot be staggered.
        size: The entries in an observation.
        from_scratch: The policy sees no demonstrations.
        motion: The discriminator reads a part of the observation, or a window.
        tasked: The environment's reward has a share.
        played_share: How much of the time limit a demonstration takes; 0 if there is none.
    """

    images: bool = False
    in_a_dict: bool = False
    few_endings: bool = False
    mixed: bool = False
    has_actions: bool = False
    wide: bool = False
    own_encoder: bool = False
    batch: int | None = None
    lockstep: int | None = None
    size: int = 1
    demo_steps: int = 0
    played_share: float = 0.0
    from_scratch: bool = False
    motion: bool = False
    tasked: bool = False

    @classmethod
    def of(
        cls,
        observations: Space,
        env: EnvSource | None,
        chosen: Table,
        demos: Demonstrations | None = None,
        mixed: bool = False,
    ) -> "Traits":
        ended = None if demos is None else demos.terminated
        encoder = chosen["network"].get("encoder", "")
        return cls(
            observations.has_images,
            bool(observations.parts),
            ended is not None and 0 < int(ended.sum()) < FEW_ENDINGS,
            mixed,
            demos is not None and demos.actions is not None,
            observations.size > WIDEST_WHITENED,
            not isinstance(encoder, str) or ":" in encoder,
            None if env is None else env.fixed_size,
            (env.time_limit or env.typical_length) if env and env.lockstep else None,
            observations.size,
            0 if demos is None else demos.steps,
            float(demos.lengths.mean()) / env.time_limit if demos and env and env.time_limit else 0,
        )


def suits_off_policy(traits: Traits, actions: Space, chosen: Table) -> bool:
    """Whether it is like the robot tasks on which sac was measured to do better than PPO."""
    joints = 0 if actions.discrete else actions.size
    plain = not (traits.images or traits.own_encoder or traits.mixed or traits.from_scratch)
    few_envs = (traits.batch or chosen["rollout"].get("num_envs", 1)) <= LARGEST_OFF_POLICY_BATCH
    return joints >= FEWEST_JOINTS and plain and few_envs


def earlier_learner(derived: Mapping[str, Any], basis: Mapping[str, Any]) -> str | None:
    """That of the run which `derived` records, if its config is being repeated on the same task."""
    earlier = derived.get("basis", {})
    before, now = earlier.get("algorithm"), basis["algorithm"]
    alike = before in ON_ANY_LEARNER or before == now == "bc"
    if not alike or earlier.get("env") != basis.get("env"):
        return None
    return next((name for name in ("plan", "sac") if name in derived), "ppo")


def defaults_for(recipe: Recipe, traits: Traits) -> Table:
    if recipe.plans:
        game = recipe.reward is not None
        layers = plan_defaults(
            traits.images, traits.size, traits.demo_steps, traits.played_share, game
        )
        layers += [WITHOUT_A_MEDIATOR] * ("mediator" in recipe.defaults)
    elif recipe.off_policy:
        layers = [OFF_POLICY, *[OFF_POLICY_WITH_ACTIONS] * traits.has_actions]
        layers += [WIDE, *[WIDE_WITH_ACTIONS] * traits.has_actions] if traits.wide else [WHITENED]
        layers += [STATES_ALONE] * (not traits.has_actions)
    elif traits.images:
        layers = [IMAGES]
        layers += [IMAGES_IN_A_DICT] * traits.in_a_dict + [OWN_IMAGE_ENCODER] * traits.own_encoder
        layers += [FEW_ENDING_IMAGES] * traits.few_endings
    else:
        mixture = [MIXED_VECTORS] + [WHITENED] * (not traits.wide)
        mixture += [MIXED_WITH_ACTIONS] * traits.has_actions
        layers = [*[WITH_ACTIONS] * traits.has_actions, *mixture * traits.mixed, recipe.on_vectors]
        layers += [FROM_SCRATCH] * traits.from_scratch
    if recipe.off_policy:
        layers += [SAC_FROM_SCRATCH] * traits.from_scratch + [SAC_WITH_A_TASK] * traits.tasked
    layers += [MOTION_PRIOR] * traits.motion + [WITH_A_TASK] * traits.tasked
    layers = [VECTORS, *layers, recipe.defaults]
    table = {
        name: {key: value for layer in layers for key, value in layer.get(name, {}).items()}
        for name in VECTORS
    }
    kept = max(FEWEST_SAMPLED, SAMPLED_ENTRIES // traits.size)  # They fill a checkpoint.
    table["game"]["sample_size"] = min(table["game"]["sample_size"], kept)
    if traits.batch:
        _fit_to_batch(table, traits.batch)
    if traits.lockstep and not (recipe.off_policy or recipe.plans):
        # A shorter round would see only one phase of the task.
        steps = table["rollout"]["steps"]
        if steps < traits.lockstep <= MOST_LOCKSTEP_GROWTH * steps:
            table["rollout"]["steps"] = traits.lockstep
    return table


def _fit_to_batch(table: Table, envs: int) -> None:
    """A round keeps its size if it can. If it must grow, the run keeps its number of updates."""
    usual = table["rollout"]["num_envs"] * table["rollout"]["steps"]
    steps = max(SHORTEST_ROLLOUT, round(usual / envs))
    table["rollout"] |= {"num_envs": envs, "steps": steps}
    growth = max(1, round(envs * steps / usual))
    table["run"]["total_steps"] *= growth
    table["ppo"]["minibatch"] *= growth


def basis_of(options: Mapping[str, Any], fingerprint: str | None = None) -> dict[str, Any]:
    basis = {name: options[name] for name in _BASIS if name in options}
    return basis if fingerprint is None else {**basis, "demos_fingerprint": fingerprint}


def derived_in(options: Mapping[str, Any]) -> dict[str, Any]:
    """The `derived` record for a version 1 run directory or a version 3 checkpoint, which lack it.

    It holds the options that agree with the defaults for the kind of task that explains the most.
    """
    saved, recipe = as_table(options), RECIPES.get(options.get("algorithm", ""))

    def agreeing(traits: Traits) -> Table:
        defaults = defaults_for(recipe or Recipe(defaults=TWO_PLAYERS), traits)
        return {
            name: {key: value for key, value in group.items() if defaults[name].get(key) == value}
            for name, group in saved.items()
        }

    kinds = (Traits(*flags) for flags in itertools.product((False, True), repeat=5))  # type: ignore[arg-type]
    best = max(map(agreeing, kinds), key=lambda table: sum(map(len, table.values())))
    styles = saved.get("mediator", {}).get("styles")
    chosen_styles = None if "styles" in best.get("mediator", {}) else styles
    return {"basis": {**basis_of(options), "styles": chosen_styles}, **as_options(best)}
