"""Whether demonstrations can have come from an environment."""

from dataclasses import replace

import numpy as np

from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.envs import EnvSource
from corgail_lightning.errors import UserError
from corgail_lightning.networks.spaces import Space

# Recorders often store an action from before the environment clipped it, so some values may stray.
TOLERATED_SHARE = 0.05
TOLERATED_WIDTHS = 1.0


def fit_to_environment(demos: Demonstrations, env: EnvSource) -> Demonstrations:
    """The demonstrations in the environment's types, with actions clipped to its bounds."""
    observations = _conform(demos, demos.observations, env.observations, "observations", env.name)
    actions = _conform(demos, demos.actions, env.actions, "actions", env.name)
    if not env.actions.choices:
        actions = actions.clip(*_bounds(env.actions)).astype(actions.dtype)
    return replace(demos, observations=observations, actions=actions)


def _bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.resize(bound, space.shape) for bound in (space.low, space.high))
    return low, high


def _conform(
    demos: Demonstrations, values: np.ndarray, space: Space, name: str, env: str
) -> np.ndarray:
    problem = f"The demonstrations do not fit {env}: their {name}"
    advice = "Check that they were recorded in this environment, with the same wrappers."
    if values.shape[1:] != space.shape:
        raise UserError(f"{problem} have shape {values.shape[1:]}, not {space.shape}. {advice}")
    if values.dtype.kind not in "biuf" or (space.image_shape and values.dtype != np.uint8):
        raise UserError(f"{problem} are {values.dtype}, not {space.dtype}. {advice}")
    if space.image_shape:
        return values

    def place(wrong: np.ndarray) -> str:
        step = int(np.argwhere(wrong)[0, 0])
        episode = np.searchsorted(demos.starts, step, side="right") - 1
        return f"{values[wrong][0]:g} at episode {episode}, step {step - demos.starts[episode]}"

    if (wrong := ~np.isfinite(values)).any():
        raise UserError(f"{problem} hold {place(wrong)}. Repair or remove that episode.")
    low, high = _bounds(space)
    if space.choices:
        if (wrong := (values < low) | (values > high) | (values % 1 != 0)).any():
            raise UserError(
                f"{problem} must be whole numbers from {low} to {high}, but hold {place(wrong)}. "
                f"{advice}"
            )
    else:
        margin = TOLERATED_WIDTHS * (high - low)
        wrong = (values < low - margin) | (values > high + margin)
        if wrong.mean(axis=0).max() > TOLERATED_SHARE:
            raise UserError(
                f"{problem} lie far outside its bounds, as {place(wrong)} does. Check their scale "
                "and units."
            )
    return values.astype(space.dtype, copy=False)
