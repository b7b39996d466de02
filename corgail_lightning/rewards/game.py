"""The adversarial reward: a queue of discriminators, whose live one faces the policy queue."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch, draw, join, select, size
from corgail_lightning.core.naming import import_named
from corgail_lightning.experience.mixed_strategy import MixedStrategy
from corgail_lightning.experience.source import Source
from corgail_lightning.experience.task import Task
from corgail_lightning.maths.equilibrium import max_entropy_equilibrium
from corgail_lightning.maths.weights import equilibrium_weights
from corgail_lightning.networks.discriminator import DISCRIMINATORS, Discriminator
from corgail_lightning.networks.encoders import Whitening
from corgail_lightning.rewards.augmentation import shift_randomly
from corgail_lightning.rewards.payment import Payment
from corgail_lightning.rewards.reward import Reward
from corgail_lightning.rewards.scoring import (
    LOSSES,
    STEP_KEYS,
    discriminator_loss,
    mix_scores,
    project,
    score_steps,
)
from corgail_lightning.runtime.turn import Player, Turn

PAYOFF_SAMPLE = 128


def payoff_matrix(
    discriminators: Sequence[Discriminator], expert: Batch, policies: Sequence[Batch]
) -> Tensor:
    """u[k, j]: how far discriminator k scores the expert above policy j, in its own spreads."""
    groups = [expert, *(draw(steps, size(expert)) for steps in policies)]
    scores = score_steps(discriminators, join([select(group, *STEP_KEYS) for group in groups]))
    means = scores.view(len(discriminators), len(groups), -1).mean(-1)
    return (means[:, :1] - means[:, 1:]) / (scores.std(-1, correction=0, keepdim=True) + 1e-6)


class Game(Reward):
    """Each live player faces its opponent's whole queue, as in Eq. 3-5."""

    reads = STEP_KEYS

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        demos, policy, settings = task.demos, task.agent.policy, task.settings.discriminator
        assert demos is not None
        self.settings = settings if demos.knows_endings else replace(settings, ending_weight=0.0)
        self._loss = LOSSES.get(settings.loss) or import_named(settings.loss, "discriminator.loss")
        kind = DISCRIMINATORS[settings.model]
        sees_actions = demos.has_actions and not settings.states_only
        self.discriminator: Discriminator = kind(task.agent.blueprint, sees_actions)
        self.discriminator.normaliser.load_state_dict(policy.normaliser.state_dict())
        if isinstance(self.discriminator.encoder, Whitening) and task.whitening is not None:
            self.discriminator.encoder.load_state_dict(task.whitening.state_dict())
        project(self.discriminator, settings)
        self.queue: MixedStrategy[Discriminator] = MixedStrategy(
            self.discriminator, task.settings.game
        )
        rate = demos.termination_rate if demos.knows_endings else None
        self.pay = Payment(settings, task.settings.gamma, rate)
        self._endings_per_step = demos.endings_per_step
        self._latest: tuple[Batch, Tensor] | None = None  # The round's steps, and their pay.

    @property
    def discriminators(self) -> list[Discriminator]:
        return [self.discriminator, *self.queue.members()]

    def players(self) -> dict[str, Player]:
        ascent = torch.optim.SGD if self.settings.model == "kernel" else None
        return {"discriminator": Player(self.discriminator, self.settings.lr, optimiser=ascent)}

    def stored_parts(self) -> dict[str, nn.Module]:
        return {
            "discriminator": self.discriminator,
            "discriminator_queue": self.queue,
            "payment": self.pay,
        }

    def freeze(self) -> None:
        self.queue.freeze(self.discriminator)

    def payoff(self, expert: Source) -> Tensor:
        """The discriminators' payoff matrix, [K, K]. The policies' is its negative."""
        policies = [sample["steps"] for sample in self.task.policies.samples]
        return payoff_matrix(self.discriminators, expert.sample(PAYOFF_SAMPLE), policies)

    def update(self, expert: Source, agent: Source, turn: Turn) -> None:
        settings, self._latest = self.settings, None
        if self.task.settings.game.weights == "equilibrium":
            self._weigh_by_equilibrium(turn.average(self.payoff(expert)))
        *_, theta = self.discriminator.step_head.parameters()
        for steps, endings in self._batches(expert, agent, turn):
            before = theta.detach().clone() if settings.model == "kernel" else None
            inputs = self.discriminator, steps, endings, settings, self._loss
            turn.descend("discriminator", discriminator_loss, [inputs])
            if settings.constraint != "spectral":
                project(self.discriminator, settings)
        if settings.constraint == "spectral":  # It costs as much as a step, so it comes once.
            project(self.discriminator, settings)
        if before is not None:
            # Stationarity, as in Chen et al.: |theta - project(theta + lr * gradient)| / lr.
            moved = (theta.detach() - before).norm()
            turn.metrics["discriminator/projected_gradient_norm"] = moved / settings.lr

    def _weigh_by_equilibrium(self, payoff: Tensor) -> None:
        matrix = payoff.cpu().double().numpy()
        joint = max_entropy_equilibrium(matrix, -matrix)
        self.queue.weights, self.task.policies.weights = (
            equilibrium_weights(joint.sum(axis), self.queue.live_share) for axis in (1, 0)
        )

    def _batches(
        self, expert: Source, agent: Source, turn: Turn
    ) -> Iterator[tuple[Batch, tuple[Tensor, Tensor]]]:
        """Steps and endings for each move, the expert's first. A round's are drawn at once."""
        settings, moves = self.settings, self.settings.steps
        count = moves * turn.share(settings.batch)
        steps = join([select(source.sample(count), *STEP_KEYS) for source in (expert, agent)])
        count = moves * turn.share(settings.ending_batch) if settings.ending_weight else 0
        endings = agent.sample_endings(count)
        expert_endings = expert.sample_endings(len(endings))
        if settings.ending_decoys:  # They share the expert's scenery, so that it proves nothing.
            assert self.task.demos is not None
            decoys = self.task.demos.sample_decisions(len(endings))["observation"]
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

    def calibrate(self, steps: Batch, turn: Turn) -> Batch:
        """Scoring takes a quarter of a round on images, so the steps carry their scores on."""
        scores = self.score(steps)
        step_scores, ending_scores = self._mix(steps, scores)
        self.pay.calibrate(step_scores, ending_scores, self._endings_per_step, turn.average)
        if self.pay.termination_rate is None:
            assert self.task.demos is not None
            expert = self.task.demos.sample(turn.share(self.settings.batch))
            self.pay.calibrate_to_expert(self._mix(expert, self.score(expert))[0], turn.average)
        paid = self.pay(step_scores, ending_scores, steps["terminated"])
        turn.metrics |= {"reward/score_mean": step_scores.mean(), "reward/paid_mean": paid.mean()}
        self._latest = {**steps, "scores": scores.T}, paid
        return self._latest[0]

    def forward(self, batch: Batch) -> Tensor:
        if self._latest is not None and batch is self._latest[0]:
            return self._latest[1]
        return self.pay(*self._mix(batch, self.score(batch)), batch["terminated"])

    def utilities(self, steps: Batch) -> Tensor:
        return steps["scores"].T if "scores" in steps else self.score(steps)

    def _mix(self, steps: Batch, scores: Tensor) -> tuple[Tensor, Tensor]:
        endings = steps["observation"].index_select(0, steps["terminated"].nonzero()[:, 0])
        return mix_scores(self.discriminators, self.queue.weights, scores, endings)
