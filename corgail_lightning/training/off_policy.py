"""What the off-policy learner changes in the default options. docs/algorithm.md has the reasons."""

from corgail_lightning.storage.configs import Table

OFF_POLICY: Table = {
    "run": {"total_steps": 100_000},
    "rollout": {"num_envs": 16, "steps": 64},
    "network": {"hidden": [128, 128], "log_std": -1.5},
    "sac": {
        "lr": 1e-3,
        "lr_decay": 0.25,
        "updates_per_step": 0.125,
        "batch": 256,
        "expert_share": 0.25,
        "gamma": 0.98,
        "return_steps": 5,
        "entropy": 0.002,
        "target_rate": 0.02,
        "cloning_steps": 0,
        "anchor": 0.0,
        "critic_rounds": 4,
        "hidden": [128, 128],
        "capacity": 200_000,
        "scouting_steps": 0,
    },
    "discriminator": {
        "lr": 6e-4,
        "steps": 32,
        "batch": 128,
        "score_penalty": 0.25,  # Near a score of 0, the loss is then twice the cross-entropy.
        "constraint": "none",
        "gradient_penalty": 3.0,
        "penalise_features": True,
        "standardise": False,
        "bounded": True,
        "ending_pace": 1.0,
        "ending_weight": 0.25,  # Ending scores span 4, and bounded step scores 1.
    },
    "game": {"beginners": 8},
}
OFF_POLICY_WITH_ACTIONS: Table = {
    "sac": {"cloning_steps": 2000, "anchor": 1.0},
    "cloning": {"weight": 10.0},
}
# With no clone to start from, the policy must explore, and the guessed actions deserve less trust.
STATES_ALONE: Table = {
    "run": {"total_steps": 300_000},
    "network": {"log_std": -0.7},
    "sac": {"entropy": 0.03},
    "cloning": {"weight": 3.0},
    "discriminator": {"gradient_penalty": 1.0},
}
# With hundreds of sensors, a clone learns its demonstrations by heart, and the game does the work.
WIDE: Table = {
    "run": {"total_steps": 200_000},
    "network": {"hidden": [256, 256], "log_std": -0.3, "squash": True, "activation": "normed_silu"},
    "sac": {
        "hidden": [256, 256],
        "updates_per_step": 0.25,
        "entropy": 0.005,
        "expert_share": 0.125,
        "return_steps": 3,
        "gamma": 0.97,
        "anchor": 0.0,
        "scouting_steps": 1000,
    },
    "cloning": {"weight": 0.1},
    "discriminator": {"steps": 64, "gradient_penalty": 2.0},
    "game": {"queue_size": 2},
}
WIDE_WITH_ACTIONS: Table = {"sac": {"cloning_steps": 500}}
