"""PPO on the environment's reward, to make demonstrations."""

import os
from functools import partial
from typing import Any

import torch

from corgail_lightning.core.options import check_number
from corgail_lightning.core.settings import EvaluationSettings, PPOSettings, RolloutSettings
from corgail_lightning.envs import EnvSource
from corgail_lightning.networks.agent import Blueprint
from corgail_lightning.networks.settings import NetworkSettings
from corgail_lightning.rewards.reward import EnvironmentReward
from corgail_lightning.training.choices import Choices
from corgail_lightning.training.defaults import Traits, basis_of, defaults_for
from corgail_lightning.training.recipes import TWO_PLAYERS, Recipe
from corgail_lightning.training.stored import StoredModule


class ExpertModule(StoredModule):
    """Trains the imitator's policy network with the same collector and the same PPO.

    Args:
        env: Anything that `CorGAILModule` takes as one.
        total_steps: Environment steps to train for, over all devices.
        reward_scale: Multiplies the reward. Choose it so that values are near 1.
        env_kwargs: Passed to the environment.
        run_dir: Where results go. By default, a new folder under runs/.
        compile: True uses `torch.compile`, and false runs eagerly. Unset, small steps are traced.
        wrappers: Gymnasium wrappers, innermost first.
        derived: What an earlier run's config.yaml says that it worked out for itself.
    """

    learns_scales = True

    def __init__(
        self,
        env: Any,
        total_steps: int | float | None = None,
        reward_scale: float = 0.1,
        env_kwargs: dict[Any, Any] | None = None,
        run_dir: str | os.PathLike | None = None,
        rollout: RolloutSettings = RolloutSettings(),
        network: NetworkSettings = NetworkSettings(),
        ppo: PPOSettings = PPOSettings(),
        evaluation: EvaluationSettings = EvaluationSettings(),
        compile: bool | None = None,
        *,
        wrappers: list[Any] | None = None,
        derived: dict[str, Any] | None = None,
    ) -> None:
        groups = {"rollout": rollout, "network": network, "ppo": ppo, "evaluation": evaluation}
        super().__init__(Choices(groups, total_steps, derived), run_dir, compile)
        self.env = source = EnvSource(env, env_kwargs, wrappers)
        self.reward_scale = check_number("reward_scale", reward_scale, 0, whole=False)
        reward = partial(EnvironmentReward, scale=self.reward_scale)
        self.recipe = Recipe(reward=reward, defaults=TWO_PLAYERS)
        traits = Traits.of(source.observations, source, self.choices.chosen)
        self.choices.derive(defaults_for(self.recipe, traits), basis_of(source.to_dict()))
        self.seed = int(torch.randint(2**30, ()))
        self.build(Blueprint.for_task(source.observations, source.actions, 0, self.choices.network))

    def options(self) -> dict[str, Any]:
        return {**super().options(), "reward_scale": self.reward_scale}

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "algorithm": "expert"}
