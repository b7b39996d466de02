"""Default options: those for vectors, then what images, the data and an algorithm change."""

from typing import Any

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.demos import Demonstrations

Table = dict[str, dict[str, Any]]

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
    },
    "cloning": {"weight": 0.0, "warm_rounds": 0},
    "discriminator": {
        "model": "network",
        "loss": "wasserstein",
        "lr": 1e-3,
        "steps": 8,
        "batch": 256,
        "ending_batch": 64,
        "gradient_penalty": 0.0,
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
    },
    "evaluation": {
        "times": 10,
        "episodes": 20,
        "final_episodes": 100,
        "held_out": 0.1,
        "video": True,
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

# Telling styles apart takes a sharper discriminator, and following one a more exact policy.
MIXED_VECTORS: Table = {
    "network": {"encoder": "whitened", "log_std": -1.5},
    "ppo": {"lr": 3e-3},
    "discriminator": {"bound": 3.0},
}
# From random play, the policy often settles on one style's behaviour for all of them.
MIXED_WITH_ACTIONS: Table = {"cloning": {"weight": 1.0, "warm_rounds": 10}}

# In tuning, cross-entropy did better with a gradient penalty than with bounded spectral norms.
GAIL_ON_VECTORS: Table = {"discriminator": {"constraint": "none", "gradient_penalty": 1.0}}

_NO_MEDIATOR: Table = {"mediator": {"styles": 1, "code_size": 0}}
_TWO_PLAYERS: Table = {**_NO_MEDIATOR, "game": {"queue_size": 1, "regulariser": "none"}}

ALGORITHMS: dict[str, Table] = {
    "corgail": {},
    "no_regret": _NO_MEDIATOR,
    "wgail": _TWO_PLAYERS,
    "gail": {
        **_TWO_PLAYERS,
        "discriminator": {"loss": "cross_entropy", "score_penalty": 0.0},
    },
    "kernel": {
        **_TWO_PLAYERS,
        "ppo": {"entropy": 0.001},
        "discriminator": {
            "model": "kernel",
            "lr": 0.5,
            "score_penalty": 0.0,
            "weight_penalty": 0.1,
            "constraint": "ball",
            "bound": 5.0,
        },
    },
    "bc": _TWO_PLAYERS,
}


def defaults_for(
    observations: Space, algorithm: str, demos: Demonstrations | None = None, mixed: bool = False
) -> Table:
    """`mixed` says that the demonstrations show several styles."""
    if algorithm not in ALGORITHMS:
        raise UserError(f"algorithm is {algorithm!r}; use one of {', '.join(ALGORITHMS)}.")
    layers = [VECTORS]
    if observations.has_images:
        layers += [IMAGES, IMAGES_IN_A_DICT] if observations.parts else [IMAGES]
        ended = None if demos is None else demos.terminated
        if ended is not None and 0 < ended.sum() < FEW_ENDINGS:
            layers.append(FEW_ENDING_IMAGES)
    else:
        if mixed:
            layers.append(MIXED_VECTORS)
        if mixed and demos is not None and demos.actions is not None:
            layers.append(MIXED_WITH_ACTIONS)
        if algorithm == "gail":
            layers.append(GAIL_ON_VECTORS)
    layers.append(ALGORITHMS[algorithm])
    return {
        name: {key: value for layer in layers for key, value in layer.get(name, {}).items()}
        for name in VECTORS
    }
