"""From each released checkpoint format to the next. These work on stored names, never on code."""

from collections.abc import Callable
from typing import Any

_VERSION_3_PARTS = {
    "game.discriminator.": "discriminator.",
    "game.pay.": "payment.",
    "game.queues.policies.": "policy_queue.",
    "game.queues.discriminators.": "discriminator_queue.",
}


def _from_version_3(checkpoint: dict[str, Any]) -> None:
    """It counted rounds, kept both queues in one part, and gave cloning an unused discriminator."""
    options, saved, state = checkpoint["hyper_parameters"], checkpoint["corgail"], {}
    for key, value in checkpoint["state_dict"].items():
        for old, new in _VERSION_3_PARTS.items():
            key = new + key.removeprefix(old) if key.startswith(old) else key
        state[key] = value

    policies: dict[str, Any] = {"order": [], "weights": [1.0], "samples": []}
    if queues := state.pop("game.queues._extra_state", None):
        order = state["policy_queue._extra_state"]
        policies = {"order": order, "weights": queues["policy_weights"]}
        policies["samples"] = queues["samples"]
        state["discriminator_queue._extra_state"] = {
            "order": state["discriminator_queue._extra_state"],
            "weights": queues["discriminator_weights"],
        }
    state["policy_queue._extra_state"] = policies

    options["ppo"] |= {"optimiser": "adam", "critic_rounds": 0}
    options["network"]["resolution"] = saved["blueprint"]["network"]["resolution"] = 0
    if "game" in options:  # It kept no history.
        options["game"]["history"] = 0
        state["discriminator_history._extra_state"] = {"order": [], "rounds": []}

    if options.get("algorithm") == "bc":
        state = {k: v for k, v in state.items() if not k.startswith(("discriminator", "payment"))}
        if optimisers := checkpoint.get("optimizer_states"):
            del optimisers[1]

    progress = state["_extra_state"]
    played = progress["round"] - options.get("cloning", {}).get("warm_rounds", 0)
    round_size = options["rollout"]["num_envs"] * options["rollout"]["steps"]
    if progress["env_steps"] and played > 0:  # This counts every device.
        round_size = progress["env_steps"] // played
    progress["steps"] = progress["round"] * round_size
    progress["moments"] = state.pop("moments", None)

    for callback in checkpoint.get("callbacks", {}).values():
        if callback.keys() == {"threshold"}:
            callback["best_by"] = "distance"

    checkpoint["state_dict"] = state
    options["wrappers"] = []
    saved |= {
        "derived": None,
        "demos_fingerprint": None,
        "signatures": [],
    }


MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {3: _from_version_3}
