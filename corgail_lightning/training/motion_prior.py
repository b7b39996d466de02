"""Adversarial motion priors (Peng et al. 2021): a task's reward, and a judge of the motion."""

from dataclasses import replace

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.part import part_of
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.motion import Motion
from corgail_lightning.experience.task import Task
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.rewards.game import Game
from corgail_lightning.rewards.sqil import SQIL
from corgail_lightning.storage.configs import Table
from corgail_lightning.training.dataset import Dataset
from corgail_lightning.training.recipes import Recipe

MOTION_PRIOR: Table = {
    "mediator": {"styles": 1, "code_size": 0},
    "discriminator": {"states_only": True, "ending_decoys": False},
}
# The user has said that the environment's reward counts, and a clone knows nothing of it.
WITH_A_TASK: Table = {"evaluation": {"best_by": "return"}}
SAC_WITH_A_TASK: Table = {"sac": {"anchor": 0.0}}


def judged_part(env: EnvSource | None, chosen: Table) -> tuple[Space, list[int] | None] | None:
    """As `part_of` gives it. None if the discriminator sees what the policy does."""
    reads, window = (chosen["discriminator"].get(key) for key in ("reads", "window"))
    if not (reads or window):
        return None
    if env is None:
        raise UserError("discriminator.reads and window need an environment. Give one as env.")
    for name, group in MOTION_PRIOR.items():
        for key, value in group.items():
            if chosen[name].get(key, value) != value:
                raise UserError(
                    f"{name}.{key} must be {value} with discriminator.reads or window. Unset it."
                )
    return part_of(env.observations, reads or ())


def check_shared_reward(recipe: Recipe, task_reward: float, motion: bool) -> None:
    if task_reward and (recipe.reward in (None, SQIL) or recipe.plans):
        raise UserError("task_reward needs a method that learns a reward, with ppo or sac.")
    if motion and not (isinstance(recipe.reward, type) and issubclass(recipe.reward, Game)):
        raise UserError("discriminator.reads and window need a method that has a discriminator.")


def make_motion(data: Dataset, part: Space, columns: list[int] | None, task: Task) -> Motion:
    """Clips of motion end where they were cut, so their endings count as unknown."""
    observations, settings = data.demos.observations, task.settings.discriminator
    if columns is not None and not data.partial:
        observations = np.ascontiguousarray(observations.reshape(len(observations), -1)[:, columns])
    clips = replace(data.demos, observations=observations, actions=None, terminated=None)
    window = settings.window or task.agent.blueprint.observations.frames
    normaliser = Normaliser(part.stacked(window))
    normaliser.fit(replace(data, demos=clips).sample_of_observations())
    source = DemoSource(clips, [data.training], task.agent, settings.goal_share, window)
    return Motion(source, normaliser, columns)
