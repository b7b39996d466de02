"""The discriminator, the queues and the demonstrations: what the agent plays against."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch, join, select, subsample
from corgail_lightning.core.settings import DiscriminatorSettings, GameSettings
from corgail_lightning.experience.demo_source import ExpertData
from corgail_lightning.experience.policy_queue import (
    PAYOFF_SAMPLE,
    Queues,
    Sample,
    draw_mixture,
    payoff_matrix,
    sample_of,
)
from corgail_lightning.learners.ppo import policy_utilities
from corgail_lightning.maths.utilities import Utilities
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.discriminator import DISCRIMINATORS, Discriminator
from corgail_lightning.networks.encoders import Whitening
from corgail_lightning.rewards.augmentation import shift_randomly
from corgail_lightning.rewards.payment import Average, ImitationReward
from corgail_lightning.rewards.scoring import (
    STEP_KEYS,
    discriminator_loss,
    mix_scores,
    project,
    score_steps,
)
from corgail_lightning.runtime.descent import Descend

WHITENING_SAMPLE = 2**16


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
        for encoder in (agent.policy.encoder, self.discriminator.encoder):
            if isinstance(encoder, Whitening):
                encoder.fit(list(map(agent.policy.normaliser, expert.by_style(WHITENING_SAMPLE))))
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

    def begin_round(self, agent: Agent, steps: Batch, average: Average) -> None:
        self.live_sample = sample_of(steps)
        if self.queues.settings.weights == "equilibrium":
            self.queues.weigh_by_equilibrium(average(self.payoff(agent)))

    def payoff(self, agent: Agent) -> Tensor:
        """The discriminators' payoff matrix, [K, K]. The policies' is its negative."""
        expert = self.expert.draw_with_codes(PAYOFF_SAMPLE, agent, self.device)
        return payoff_matrix(self.discriminators, expert, self.samples)

    def improve_discriminator(self, agent: Agent, descend: Descend) -> Batch:
        """Steps against the policy queue. Returns metrics beyond those of the loss."""
        settings = self.settings
        *_, theta = self.discriminator.step_head.parameters()
        for steps, endings in self._batches(agent):
            before = theta.detach().clone() if settings.model == "kernel" else None
            descend(discriminator_loss, [(self.discriminator, steps, endings, settings)])
            if settings.constraint != "spectral":
                project(self.discriminator, settings)
        if settings.constraint == "spectral":  # It costs as much as a step, so it comes once.
            project(self.discriminator, settings)
        if before is None:
            return {}
        # The measure of stationarity in Chen et al.: |theta - project(theta + lr * gradient)| / lr.
        moved = (theta.detach() - before).norm()
        return {"discriminator/projected_gradient_norm": moved / settings.lr}

    def _batches(self, agent: Agent) -> Iterator[tuple[Batch, tuple[Tensor, Tensor]]]:
        """Steps and endings for each move, the expert's first. A round's are drawn at once."""
        settings, weights, moves = self.settings, self.queues.policy_weights, self.settings.steps
        count = moves * settings.batch
        expert = select(self.expert.draw_with_codes(count, agent, self.device), *STEP_KEYS)
        steps = join([expert, draw_mixture([s["steps"] for s in self.samples], weights, count)])
        count = moves * settings.ending_batch if settings.ending_weight else 0
        endings = draw_mixture([s["endings"] for s in self.samples], weights, count)["observation"]
        expert_endings = self.expert.draw_endings(len(endings), self.device)
        if settings.ending_decoys:  # They share the expert's scenery, so that it proves nothing.
            decoys = self.expert.draw(len(endings), self.device)["observation"]
            endings = torch.cat([endings, decoys])

        space = self.discriminator.normaliser.space
        ending_shift = settings.shift * settings.ending_shift_factor
        for move in range(moves):  # Every n-th row keeps the mixture's proportions.
            batch = {key: value[move::moves].contiguous() for key, value in steps.items()}
            batch["observation"] = shift_randomly(batch["observation"], space, settings.shift)
            first, second = (
                shift_randomly(side[move::moves], space, ending_shift).contiguous()
                for side in (expert_endings, endings)
            )
            yield batch, (first, second)

    def score(self, steps: Batch) -> Tensor:
        return score_steps(self.discriminators, steps)

    def reward(self, steps: Batch, scores: Tensor, average: Average) -> Tensor:
        """What the discriminator queue, with `scores` for the live rollout, pays the policy."""
        endings = self.live_sample["endings"]["observation"]
        mixed = mix_scores(self.discriminators, self.queues.discriminator_weights, scores, endings)
        self.pay.calibrate(*mixed, self.expert.endings_per_step, average)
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
