"""The discriminator, the queues and the demonstrations: what the agent plays against."""

import torch
from torch import Tensor, nn

from corgail_lightning.batch import Batch, subsample
from corgail_lightning.game.utilities import Utilities
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.discriminator import DISCRIMINATORS, Discriminator
from corgail_lightning.players.discriminator import (
    discriminator_loss,
    mix_scores,
    project,
    score_steps,
)
from corgail_lightning.players.expert import ExpertData
from corgail_lightning.players.policy import Descend, policy_utilities
from corgail_lightning.players.queues import (
    PAYOFF_SAMPLE,
    Queues,
    Sample,
    draw_mixture,
    payoff_matrix,
    sample_of,
)
from corgail_lightning.players.reward import ImitationReward
from corgail_lightning.settings import DiscriminatorSettings, GameSettings


class Game(nn.Module):
    """Each live player faces its opponent's whole queue, as in Eq. 3-5."""

    live_sample: Sample

    def __init__(
        self,
        agent: Agent,
        expert: ExpertData,
        settings: DiscriminatorSettings,
        game: GameSettings,
        gamma: float,
    ) -> None:
        super().__init__()
        self.expert, self.settings = expert, settings
        kind = DISCRIMINATORS[settings.model]
        self.discriminator: Discriminator = kind(agent.blueprint, expert.has_actions)
        self.discriminator.normaliser.load_state_dict(agent.policy.normaliser.state_dict())
        project(self.discriminator, settings)
        self.queues = Queues(agent, self.discriminator, game)
        self.pay = ImitationReward(settings, gamma, expert.termination_rate)

    @property
    def discriminators(self) -> list[Discriminator]:
        return [self.discriminator, *self.queues.discriminators.members()]

    @property
    def samples(self) -> list[Sample]:
        return [self.live_sample, *self.queues.samples]

    @property
    def device(self) -> torch.device:
        return self.discriminator.normaliser.mean.device

    def begin_round(self, agent: Agent, steps: Batch) -> None:
        self.live_sample = sample_of(steps)
        if self.queues.settings.weights == "equilibrium":
            self.queues.weigh_by_equilibrium(self.payoff(agent))

    def payoff(self, agent: Agent) -> Tensor:
        """The discriminators' payoff matrix, [K, K]. The policies' is its negative."""
        expert = self.expert.draw_with_codes(PAYOFF_SAMPLE, agent, self.device)
        return payoff_matrix(self.discriminators, expert, self.samples)

    def improve_discriminator(self, agent: Agent, descend: Descend) -> Batch:
        """Steps against the policy queue. Returns the last one's metrics."""
        settings, weights = self.settings, self.queues.policy_weights
        steps, endings = (
            [sample[part] for sample in self.samples] for part in ("steps", "endings")
        )
        ending_count = settings.ending_batch if settings.ending_weight else 0
        for _ in range(settings.steps):
            agent_endings = draw_mixture(endings, weights, ending_count)["observation"]
            expert_endings = self.expert.draw_endings(len(agent_endings), self.device)
            loss, metrics = discriminator_loss(
                self.discriminator,
                self.expert.draw_with_codes(settings.batch, agent, self.device),
                draw_mixture(steps, weights, settings.batch),
                (expert_endings, agent_endings),
                settings,
            )
            metrics |= self._step(loss, descend)
        return metrics

    def _step(self, loss: Tensor, descend: Descend) -> Batch:
        *_, theta = self.discriminator.step_head.parameters()
        before = theta.detach().clone()
        descend(loss)
        project(self.discriminator, self.settings)
        if self.settings.model != "kernel":
            return {}
        # The measure of stationarity in Chen et al.: |theta - project(theta + lr * gradient)| / lr.
        moved = (theta.detach() - before).norm()
        return {"discriminator/projected_gradient_norm": moved / self.settings.lr}

    def score(self, steps: Batch) -> Tensor:
        return score_steps(self.discriminators, steps)

    def reward(self, steps: Batch, scores: Tensor) -> Tensor:
        """What the discriminator queue, with `scores` for the live rollout, pays the policy."""
        endings = self.live_sample["endings"]["observation"]
        mixed = mix_scores(self.discriminators, self.queues.discriminator_weights, scores, endings)
        self.pay.calibrate(*mixed)
        return self.pay(*mixed, steps["terminated"])

    def utilities(
        self, agent: Agent, steps: Batch, scores: Tensor, count: int, clip: float
    ) -> tuple[Batch, Utilities]:
        """Up to `count` of the steps, with every queued strategy's utility on them."""
        chosen = subsample({**steps, "scores": scores.T}, count)
        agents = [agent, *self.queues.policies.members()]
        return chosen, Utilities(chosen["scores"].T, policy_utilities(agents, chosen, clip))

    def freeze(self, agent: Agent) -> None:
        self.queues.freeze(agent, self.discriminator, self.live_sample)
