"""Demonstrations from a controller of the user's own."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.options import check_number
from corgail_lightning.demos import Demonstrations, Episode
from corgail_lightning.demos.demonstrations import take_rows
from corgail_lightning.demos.formats.minari import write_minari
from corgail_lightning.envs import EnvFactory, EnvSource
from corgail_lightning.inference.evaluation import record
from corgail_lightning.runs import refuse_existing

Controller = Callable[[Any], Any]


class _OneAtATime:
    """A function of one observation, with the `predict` of a policy."""

    def __init__(self, controller: Controller, env: EnvSource) -> None:
        self._controller, self._env = controller, env

    def predict(
        self,
        observation: np.ndarray,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        action = self._controller(take_rows(self._env.observations.unpack(observation.copy()), 0))
        try:
            return self._env.actions.collate([action]), ()
        except (ValueError, TypeError) as error:
            raise UserError(
                f"The controller returned {action!r}, not an action of {self._env.action_space}."
            ) from error


def labeller(demonstrator: Any, env: EnvSource) -> Callable[[np.ndarray], np.ndarray]:
    """From a batch of packed, unstacked observations to the demonstrator's actions."""
    if hasattr(demonstrator, "predict"):
        return lambda batch: demonstrator.predict(
            env.observations.unpack(batch), deterministic=True
        )[0]
    policy = _OneAtATime(demonstrator, env)
    return lambda batch: np.concatenate([policy.predict(row[None])[0] for row in batch])


def record_controller(
    controller: Controller, env: EnvSource, count: int, seed: int
) -> list[Episode]:
    """Episodes run one after another, so the controller may keep state."""
    policy = _OneAtATime(controller, env)
    return [record(policy, env, 1, seed * count + index)[0] for index in range(count)]


def record_demos(
    controller: Controller,
    env: str | EnvFactory,
    episodes: int = 10,
    out: str | os.PathLike | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Demonstrations:
    """Record any function from one observation to one action.

    Args:
        out: Also write a Minari dataset to this new folder.
    """
    check_number("episodes", episodes, 1)
    if out is not None:
        refuse_existing(Path(out))
    source = EnvSource(env, env_kwargs)
    recorded = record_controller(controller, source, episodes, seed)
    if out is not None:
        write_minari(Path(out), recorded, source)
    return Demonstrations.from_episodes(recorded)
