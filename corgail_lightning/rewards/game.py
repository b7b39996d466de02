"""The adversarial reward: a queue of discriminators, whose live one faces the policy queue."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch, draw, join, select, size
from corgail_lightning.core.naming import import_named
from corgail_lightning.experience.augmentation import shift_randomly
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.history import History
from corgail_lightning.experience.mixed_strategy import MixedStrategy
from corgail_lightning.experience.motion import Windows
from corgail_lightning.experience.source import Rollout, Source
from corgail_lightning.experience.task import Task
from corgail_lightning.maths.equilibrium import max_entropy_equilibrium
from corgail_lightning.maths.weights import equilibrium_weights
from corgail_lightning.networks.discriminator import DISCRIMINATORS, Discriminator
from corgail_lightning.networks.encoders import Whitening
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


def judged(steps: Batch) -> Batch:
    """A motion prior's windows take the place of the agent's observations."""
    return {**steps, "observation": steps["motion"]} if "motion" in steps else steps


class Game(Reward):
    """Each live player faces its opponent's whole queue, as in Eq. 3-5."""

    reads: tuple[str, ...] = STEP_KEYS

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        motion, settings = task.motion, task.settings.discriminator
        demos = task.demos if motion is None else motion.demos
        assert demos is not None
        self.demos, self.blueprint = demos, task.agent.blueprint
        normaliser = task.agent.policy.normaliser if motion is None else motion.normaliser
        if motion is not None:
            self.reads, self.pays_demonstrations = (*STEP_KEYS, "motion"), False
            self._windows = Windows(normaliser.space, motion.columns, task.agent)
            network = self.blueprint.network
            if not normaliser.space.has_images:
                network = replace(network, encoder="flat", freeze_encoder=False)
            self.blueprint = replace(self.blueprint, observations=normaliser.space, network=network)
        self.settings = settings if demos.knows_endings else replace(settings, ending_weight=0.0)
        self.loss = LOSSES.get(settings.loss) or import_named(settings.loss, "discriminator.loss")
        kind = DISCRIMINATORS[settings.model]
        sees_actions = demos.has_actions and not settings.states_only
        self.discriminator: Discriminator = kind(self.blueprint, sees_actions)
        self.discriminator.normaliser.load_state_dict(normaliser.state_dict())
        if isinstance(self.discriminator.encoder, Whitening) and task.whitening is not None:
            self.discriminator.encoder.load_state_dict(task.whitening.state_dict())
        project(self.discriminator, settings)
        self.queue: MixedStrategy[Discriminator] = MixedStrategy(
            self.discriminator, task.settings.game
        )
        game = task.settings.game
        kept = game.history if game.queue_size > 1 else 0
        self.history: History[Discriminator] = History(self.discriminator, kept)
        self.beginners: list[Discriminator] = []
        rate = demos.termination_rate if demos.knows_endings else None
        self.pay = Payment(settings, task.settings.gamma, rate)
        self._endings_per_step = demos.endings_per_step
        self._latest: tuple[Batch, Tensor] | None = None  # The round's steps, and their pay.

    @property
    def expert(self) -> DemoSource:
        return self.demos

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
            "discriminator_history": self.history,
            "payment": self.pay,
        }

    def freeze(self) -> None:
        self.queue.freeze(self.discriminator)

    def look_back(self, round_number: int) -> None:
        self.history.offer(self.discriminator, round_number)

    def annotate(self, rollout: Rollout, turn: Turn) -> Batch:
        return {} if self.task.motion is None else {"motion": self._windows(rollout)}

    def payoff(self, expert: Source) -> Tensor:
        """The discriminators' payoff matrix, [K, K]. The policies' is its negative."""
        policies = [judged(sample["steps"]) for sample in self.task.policies.samples]
        return payoff_matrix(self.discriminators, expert.sample(PAYOFF_SAMPLE), policies)

    def update(self, expert: Source, agent: Source, turn: Turn) -> None:
        settings, self._latest = self.settings, None
        if self.task.settings.game.weights == "equilibrium":
            self._weigh_by_equilibrium(turn.average(self.payoff(expert)))
        *_, theta = self.discriminator.step_head.parameters()
        for steps, endings in self.batches(expert, agent, turn):
            before = theta.detach().clone() if settings.model == "kernel" else None
            turn.descend("discriminator", self.objective, [(self.discriminator, steps, endings)])
            if settings.constraint != "spectral":
                project(self.discriminator, settings)
        if settings.constraint == "spectral":  # It costs as much as a step, so it comes once.
            project(self.discriminator, settings)
        if before is not None:
            # Stationarity, as in Chen et al.: |theta - project(theta + lr * gradient)| / lr.
            moved = (theta.detach() - before).norm()
            turn.metrics["discriminator/projected_gradient_norm"] = moved / settings.lr

    def objective(
        self, discriminator: Discriminator, steps: Batch, endings: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Batch]:
        return discriminator_loss(discriminator, steps, endings, self.settings, self.loss)

    def _weigh_by_equilibrium(self, payoff: Tensor) -> None:
        matrix = payoff.cpu().double().numpy()
        joint = max_entropy_equilibrium(matrix, -matrix)
        self.queue.weights, self.task.policies.weights = (
            equilibrium_weights(joint.sum(axis), self.queue.live_share) for axis in (1, 0)
        )

    def batches(
        self, expert: Source, agent: Source, turn: Turn
    ) -> Iterator[tuple[Batch, tuple[Tensor, Tensor]]]:
        """Steps and endings for each move, the expert's first. A round's are drawn at once."""
        settings, moves = self.settings, self.settings.steps
        count = moves * turn.share(settings.batch)
        keys = [key for key in self.reads if key != "motion"]
        steps = join([select(judged(source.sample(count)), *keys) for source in (expert, agent)])
        count = moves * turn.share(settings.ending_batch) if settings.ending_weight else 0
        endings = agent.sample_endings(count)
        expert_endings = expert.sample_endings(len(endings)) if len(endings) else endings
        if self.task.motion is not None:  # There are none, but they must have the part's shape.
            endings = expert_endings = steps["observation"][:0]
        if settings.ending_decoys:  # They share the expert's scenery, so that it proves nothing.
            decoys = self.demos.sample_decisions(len(endings))["observation"]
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
        return score_steps(self.discriminators, judged(steps))

    def calibrate(self, steps: Batch, turn: Turn) -> Batch:
        """Scoring takes a quarter of a round on images, so the steps carry their scores on."""
        scores = self.score(steps)
        step_scores, ending_scores = self._mix(steps, scores)
        self.pay.calibrate(step_scores, ending_scores, self._endings_per_step, turn.average)
        if self.pay.termination_rate is None:
            expert = self.demos.sample(turn.share(self.settings.batch))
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
        rows = steps["terminated"].nonzero()[:, 0]
        endings = judged(steps)["observation"].index_select(0, rows)
        return mix_scores(self.discriminators, self.queue.weights, scores, endings)
