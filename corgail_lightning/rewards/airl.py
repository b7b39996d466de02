"""Adversarial inverse reinforcement learning (Fu et al. 2018)."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch, chunks, select
from corgail_lightning.core.errors import UserError
from corgail_lightning.experience.source import TRANSITION
from corgail_lightning.experience.task import Task
from corgail_lightning.networks.discriminator import Discriminator
from corgail_lightning.networks.encoders import make_encoder, mlp
from corgail_lightning.rewards.game import Game
from corgail_lightning.rewards.payment import Payment
from corgail_lightning.rewards.scoring import discriminator_loss
from corgail_lightning.runtime.turn import Player


class AIRL(Game):
    """The discriminator is the reward g, which is kept. The policy is paid f, which is g shaped."""

    reads = TRANSITION

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if not self.demos.has_actions or task.motion or len(self.queue.slots):
            raise UserError(
                "airl needs demonstrations with actions and whole observations, and has no queue. "
                "Unset discriminator.reads, discriminator.window and game.queue_size."
            )
        blueprint = self.blueprint
        views = blueprint.style_size or 1
        encoder, width = make_encoder(
            blueprint.observations, blueprint.network, views, blueprint.restored
        )
        encoder.load_state_dict(self.discriminator.encoder.state_dict())
        self.potential = nn.Sequential(
            encoder, mlp(width, blueprint.network.hidden, 1, 0.1, nn.ReLU)
        )
        linear = replace(self.pay.settings, loss="wasserstein")  # A curve would undo the shaping.
        self.pay = Payment(linear, self.pay.gamma, self.pay.termination_rate)

    def players(self) -> dict[str, Player]:
        both = nn.ModuleList([self.discriminator, self.potential])
        return {"discriminator": replace(super().players()["discriminator"], network=both)}

    def shaping(self, steps: Batch) -> Tensor:
        """gamma h(s') - h(s), of their Eq. 4. Nothing follows a termination."""
        states = torch.cat([steps["observation"], steps["next_observation"]])
        before, after = self.potential(self.discriminator.normaliser(states)).float().chunk(2)
        return self.pay.gamma * after[:, 0] * ~steps["terminated"] - before[:, 0]

    def objective(
        self, discriminator: Discriminator, steps: Batch, endings: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Batch]:
        """The logit is f - log pi(a | s)."""
        policy = self.task.agent.policy
        with torch.no_grad():
            features, sample = policy.features(steps["observation"]), steps["action"]
            log_prob = policy.log_prob(features, steps["code"], policy.codec.to_sample(sample))
        offset = self.shaping(steps) - log_prob
        return discriminator_loss(discriminator, steps, endings, self.settings, self.loss, offset)

    @torch.no_grad()
    def score(self, steps: Batch) -> Tensor:
        shaping = [self.shaping(part) for part in chunks(select(steps, *TRANSITION))]
        return super().score(steps) + torch.cat(shaping)
