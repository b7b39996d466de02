"""Refusing wrappers whose statistics keep moving.

Their state is in no checkpoint or export, and differs between the copies of an environment. The
policy would see other numbers in evaluation and in use than it learned from.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from corgail_lightning.core.errors import UserError
from corgail_lightning.envs.copies import layers

FLAG = "update_running_mean"  # On Gymnasium's NormalizeObservation and NormalizeReward.


def refuse(wrapper: str, freezing: str) -> NoReturn:
    raise UserError(
        f"The environment's {wrapper} keeps running statistics, so demonstrations, scores and the "
        "saved policy would not agree on their units. Leave it out: training normalises for "
        "itself. If the demonstrations were recorded through it, load its statistics and "
        f"{freezing}."
    )


def check_wrappers(env: Any) -> None:
    """A Gymnasium environment, single or vector."""
    for layer in layers(env):
        if hasattr(type(layer), FLAG) and getattr(layer, FLAG):
            refuse(type(layer).__name__, f"set its {FLAG} to False")


def check_members(call: Callable[..., Sequence[Any]]) -> None:
    """`call(name, *arguments)` reads an attribute, or calls a method, in each member of a batch."""
    if all(call("has_wrapper_attr", FLAG)) and any(call(FLAG)):
        refuse("NormalizeObservation or NormalizeReward", f"set its {FLAG} to False")


def check_vec_normalize(env: Any) -> bool:
    """Whether observations are normalised. Rewards may be, since the originals can be read."""
    from stable_baselines3.common.vec_env import unwrap_vec_normalize

    normaliser = unwrap_vec_normalize(env)
    if normaliser is None or not normaliser.norm_obs:
        return False
    if normaliser.training:
        refuse("VecNormalize", "set its training to False")
    return True
