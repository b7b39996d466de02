"""`reward_from`: a new policy, trained on the reward that an earlier run kept."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.naming import name_of
from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.task import Task
from corgail_lightning.inference.trained_policy import check_spaces
from corgail_lightning.networks.agent import Agent, Blueprint
from corgail_lightning.rewards.kept import Kept
from corgail_lightning.storage.checkpoints import ENTRY, weights_under
from corgail_lightning.storage.configs import Table
from corgail_lightning.storage.kept import kept_in, reward_checkpoint
from corgail_lightning.training.earlier_run import Spaces
from corgail_lightning.training.recipes import TWO_PLAYERS, Recipe

NOISE_SHARE, LEAST_NOISE = 0.7, 0.1
_OF_IMITATION = ("demos", "num_demos", "demo_columns", "demo_episodes", "demonstrator", "reward")


def check_kept_run(chosen: Table, options: Mapping[str, Any], env: EnvSource | None) -> None:
    if env is None:
        raise UserError("reward_from needs an environment. Give one as env (--model.env).")
    given = [name for name in _OF_IMITATION if options[name] is not None]
    given += ["algorithm"] * (options["algorithm"] != "corgail")
    groups = ("discriminator", "mediator", "game")
    given += [f"{name}.{key}" for name in groups for key in chosen[name]]
    if given:
        raise UserError(
            f"{given[0]} is set, but a run with reward_from plays no game and reads no "
            "demonstrations. Unset one of the two."
        )


class KeptRun:
    """The new policy takes over its scales of inputs and actions, and none of its weights.

    Args:
        encoder: The new run's. It stands in for the reward's, if they have one name.
    """

    def __init__(self, path: str | os.PathLike, spaces: Spaces, encoder: Any) -> None:
        checkpoint = reward_checkpoint(path)
        self._given_encoder = encoder
        self.read(checkpoint)
        self._blueprint = Blueprint.from_dict(checkpoint[ENTRY]["blueprint"])
        self._scales = weights_under(checkpoint, "agent.policy.normaliser.")
        check_spaces(self._blueprint, *spaces)

    def read(self, checkpoint: dict[str, Any]) -> None:
        """Take the reward that it holds. A resumed run's is the copy in its own checkpoint."""
        network = checkpoint[ENTRY].get("reward", checkpoint[ENTRY])["blueprint"]["network"]
        given = self._given_encoder
        self._encoder = given if given and name_of(given) == network["encoder"] else None
        self.saved = kept_in(checkpoint, trust=self._encoder is not None)

    def paying(self, recipe: Recipe) -> Recipe:
        """Noise that is wider than the demonstrator's actions topples a robot."""
        size = self.saved["action_size"]
        network = (
            {"log_std": round(math.log(max(NOISE_SHARE * size, LEAST_NOISE)), 2)} if size else {}
        )
        return replace(recipe, reward=self._reward, defaults=TWO_PLAYERS | {"network": network})

    def _reward(self, task: Task) -> Kept:
        return Kept(task, self.saved, self._encoder)

    def adapt(self, blueprint: Blueprint) -> Blueprint:
        observations = self._blueprint.observations.stacked(blueprint.observations.frames)
        return replace(blueprint, observations=observations, actions=self._blueprint.actions)

    def hand_over(self, agent: Agent) -> None:
        agent.policy.normaliser.load_state_dict(self._scales)
