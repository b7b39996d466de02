"""Demonstrations and labels from a demonstrator of the user's own."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.options import check_number
from corgail_lightning.demos import Demonstrations
from corgail_lightning.demos.formats.minari import write_minari
from corgail_lightning.envs import EnvLike, EnvSource, WrapperLike
from corgail_lightning.inference.evaluation import opened, record
from corgail_lightning.inference.predictors import Controller, Predictor, player_of
from corgail_lightning.inference.trained_policy import TrainedPolicy
from corgail_lightning.runs import refuse_existing


def labeller(
    demonstrator: Predictor | Controller, env: EnvSource
) -> Callable[[np.ndarray], np.ndarray]:
    """From a batch of packed, unstacked observations to the demonstrator's likeliest actions.

    Each observation is shown as the start of an episode, since the batch holds no history.
    """
    player_of(demonstrator, env, True)  # What cannot play is refused now.
    if isinstance(demonstrator, TrainedPolicy) and demonstrator.blueprint.observations.frames > 1:
        raise UserError(
            "A demonstrator that stacks frames cannot label single observations. Use one that was "
            "trained with network.frame_stack at 1."
        )
    return partial(_label, demonstrator, env)


def _label(demonstrator: Predictor | Controller, env: EnvSource, batch: np.ndarray) -> np.ndarray:
    player = player_of(demonstrator, env, True)
    return player(batch, np.ones(len(batch), bool), np.arange(len(batch)))


def record_demos(
    controller: Predictor | Controller,
    env: EnvLike,
    episodes: int = 10,
    out: str | os.PathLike | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    *,
    wrappers: Sequence[WrapperLike] | None = None,
    deterministic: bool | None = None,
) -> Demonstrations:
    """Record a function from one observation to one action, or a model with `predict`.

    Args:
        controller: A function's episodes run one after another, so it may keep state.
        env: Whatever training takes, or a single Gymnasium environment.
        out: Also write a Minari dataset to this new folder.
        deterministic: Unset, our policies play in their own way, and others without noise.
    """
    episodes, seed = check_number("episodes", episodes, 1), check_number("seed", seed, 0)
    if out is not None:
        refuse_existing(Path(out))
    with opened(controller, env, env_kwargs, wrappers) as source:
        recorded = record(controller, source, episodes, seed, deterministic)
    if out is not None:
        write_minari(Path(out), recorded, source)
    return Demonstrations.from_episodes(recorded)
