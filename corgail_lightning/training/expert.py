"""PPO on the environment's reward, to make demonstrations."""

import os
import time
from typing import Any

import torch
from torch import Tensor

from corgail_lightning.core.settings import EvaluationSettings, PPOSettings, RolloutSettings
from corgail_lightning.envs import EnvFactory, EnvSource
from corgail_lightning.experience.collector import Rollout
from corgail_lightning.learners.ppo import improve_policy, with_advantages
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.networks.settings import NetworkSettings
from corgail_lightning.runtime.ranks import average
from corgail_lightning.training.base import OnPolicyModule
from corgail_lightning.training.defaults import defaults_for


class ExpertModule(OnPolicyModule):
    """Trains the imitator's policy network with the same collector and the same PPO.

    Args:
        env: A Gymnasium id, a Procgen game, or a function that returns an environment.
        total_steps: Environment steps to train for, over all devices.
        reward_scale: Multiplies the reward. Choose it so that values are near 1.
        env_kwargs: Passed to the environment.
        run_dir: Where results go. By default, a new folder under runs/.
        compile: Compile acting and the updates. By default, only where the run will repay it.
    """

    moments: Tensor

    def __init__(
        self,
        env: str | EnvFactory,
        total_steps: int | None = None,
        reward_scale: float = 0.1,
        env_kwargs: dict[str, Any] | None = None,
        run_dir: str | os.PathLike | None = None,
        rollout: RolloutSettings = RolloutSettings(),
        network: NetworkSettings = NetworkSettings(),
        ppo: PPOSettings = PPOSettings(),
        evaluation: EvaluationSettings = EvaluationSettings(),
        compile: bool | None = None,
    ) -> None:
        started = time.perf_counter()
        source = EnvSource(env, env_kwargs)
        defaults = defaults_for(source.observations, "corgail")
        shared = {"rollout": rollout, "network": network, "ppo": ppo, "evaluation": evaluation}
        super().__init__(source, total_steps, shared, defaults, run_dir, compile, started)
        self.build_agent()
        self.reward_scale = reward_scale
        scaled = [m for m in self.agent.modules() if isinstance(m, Normaliser) and m.scaled]
        size = sum(len(normaliser.mean) for normaliser in scaled)
        self.register_buffer("moments", torch.zeros(2, size, dtype=torch.float64))

    def training_step(self, rollout: Rollout, *_: Any) -> None:
        with self.phase("policy"):
            steps = with_advantages(rollout, self.reward_scale * rollout.env_reward, self.ppo)
            improve_policy(self.agent.policy, steps, self.ppo, self.descents["policy"])
        self.report_moves(["policy"])
        self._update_normaliser(steps["observation"])

    def _update_normaliser(self, observations: Tensor) -> None:
        """With no demonstrations to take statistics from, use those of all rounds so far."""
        parts = list(self.agent.policy.normaliser.scaled_parts(observations))
        histories = (
            self.moments.split([len(part.mean) for part, _ in parts], dim=1) if parts else ()
        )
        for (part, values), history in zip(parts, histories, strict=True):
            moments = torch.stack([values.double(), values.double() ** 2]).mean(1)
            moments = average(self.trainer, moments)
            mean, square = history.lerp_(moments, 1 / self.round)
            part.set_statistics(mean, (square - mean**2).clamp(min=0).sqrt())

    def options(self) -> dict[str, Any]:
        return {**super().options(), "reward_scale": self.reward_scale}

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "algorithm": "expert"}
