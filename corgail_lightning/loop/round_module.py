"""The state of a run, and one round of it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from corgail_lightning.core.batch import Batch, subsample
from corgail_lightning.core.settings import Settings
from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.policy_queue import PolicyQueue
from corgail_lightning.experience.source import Rollout
from corgail_lightning.experience.task import Task
from corgail_lightning.inference.distance_meter import DistanceMeter
from corgail_lightning.inference.trained_policy import TrainedPolicy
from corgail_lightning.learners.learner import Learner
from corgail_lightning.learners.mediation import mediator_loss
from corgail_lightning.maths.utilities import Utilities
from corgail_lightning.networks.agent import Agent
from corgail_lightning.rewards.reward import Reward
from corgail_lightning.rewards.task_share import TaskShare
from corgail_lightning.runtime.descent import Descent, check_finite
from corgail_lightning.runtime.stopwatch import Stopwatch
from corgail_lightning.runtime.tracing import Tracer
from corgail_lightning.runtime.turn import Player, Turn


class RoundModule(LightningModule):
    """One epoch is one round: a rollout, and the moves that the players make from it."""

    # The method's parts.
    task: Task
    agent: Agent
    policies: PolicyQueue
    learner: Learner
    reward: Reward | None
    task_share: TaskShare | None

    # What it is trained and measured on.
    env: EnvSource | None
    total_steps: int
    distance_meter: DistanceMeter | None = None
    held_out: DemoSource | None = None

    def __init__(self, run_dir: Path | None) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.run_dir = run_dir
        self.owns_run_dir = False  # Once it does, a further `fit` continues in the same folder.
        self.stopwatch = Stopwatch()
        self.tracer = Tracer(False, self.stopwatch.seconds)
        self.seed = 0
        self.round = 0  # The round being played, counted from 1.
        self.steps = 0  # Of `total_steps`. A round of cloning counts, though it steps nothing.
        self.env_steps = 0
        self.metrics: dict[str, Tensor | float] = {}  # This round's. Callbacks may add to it.
        self.descents: dict[str, Descent] = {}
        self.last_evaluation: dict[str, float] = {}
        self.export_evaluation: dict[str, float] = {}  # Of what `corgail export` would write.
        self.evaluated = self.is_best = False  # Both are about this round.
        self.interrupted_by = 0  # A signal's number.
        self.round_began_at = 0  # In `steps`.

    def training_step(self, rollout: Rollout, *_: Any) -> None:
        """One round of Alg. 3. The dataloader has run Alg. 1, and QueuePruning will run Alg. 2."""
        learner, reward, phase = self.learner, self.reward, self.stopwatch.phase
        with self._turn() as turn:
            if self.warming_up:
                with phase("policy"):
                    progress = (self.round - 1) / self.settings.cloning.warm_rounds
                    return learner.warm_up(turn, progress)
            if reward is None:
                with phase("policy"):
                    learner.update(rollout, _unpaid, turn)
                return

            with phase("discriminator"):  # It steps against the queue of policies.
                rollout = replace(rollout, steps=rollout.steps | reward.annotate(rollout, turn))
                self.policies.observe(rollout.steps, reward.reads)
                experience = learner.remember(rollout)
                if reward.expert is not None:
                    reward.update(reward.expert, experience, turn)

            with phase("reward"):  # The queue of discriminators pays the policy.
                steps = reward.calibrate(rollout.steps, turn)
                if self.task_share is not None:
                    self.task_share.calibrate(steps, turn)

            with phase("policy"):
                steps = learner.update(replace(rollout, steps=steps), self._paid, turn)

            if self.agent.mediator is not None:
                with phase("mediator"):  # Eq. 8, from every queued strategy's utility.
                    self._move_mediator(steps, reward, turn)

    @torch.no_grad()
    def _paid(self, batch: Batch) -> Tensor:
        """A learner's loss must not reach the reward's weights."""
        assert self.reward is not None
        paid = self.reward(batch)
        return paid if self.task_share is None else self.task_share(paid, batch)

    def _move_mediator(self, steps: Batch, reward: Reward, turn: Turn) -> None:
        settings = self.settings.mediator
        steps = subsample(steps, max(2, turn.share(settings.batch)))
        agents = [self.agent, *self.policies.members()]
        with torch.no_grad():
            utilities = Utilities(reward.utilities(steps), self.learner.utilities(agents, steps))
        paid = self.reward_mediator(utilities)
        turn.descend("mediator", mediator_loss, [(self.agent, steps, paid, settings.entropy)])

    @contextmanager
    def _turn(self) -> Iterator[Turn]:
        """Afterwards, each player's last step is checked and reported."""
        turn = Turn(
            self.trainer, self.descents, self.progress, self.metrics, self.tracer, self.game_round
        )
        yield turn
        check_finite(turn.moved, self.round)
        for player, descent in turn.moved.items():  # Values stay on the device until logged.
            self.metrics |= {name: value.detach() for name, value in descent.metrics.items()}
            self.metrics[f"{player}/gradient_norm"] = descent.gradient_norm

    def players(self) -> dict[str, Player]:
        """The networks that are trained, each by its own optimiser."""
        players = self.learner.players() | (self.reward.players() if self.reward else {})
        if self.agent.mediator is not None:
            players["mediator"] = Player(self.agent.mediator, self.settings.mediator.lr)
        return players

    def freeze_strategies(self) -> None:
        """Add the live strategies to their queues (Alg. 2)."""
        self.policies.freeze(self.agent)
        if self.reward is not None:
            self.reward.freeze()

    @property
    def settings(self) -> Settings:
        return self.task.settings

    @property
    def policy(self) -> TrainedPolicy:
        """The live policy. It shares this module's weights."""
        return TrainedPolicy([self.agent])

    # Where the run is. It is counted in steps, because the size of a round may change on resuming.

    @property
    def round_shape(self) -> tuple[int, int]:
        """This rank's environments, and the steps in each. Devices share a round of one size."""
        rollout, devices = self.settings.rollout, self.trainer.world_size
        envs = (self.env and self.env.fixed_size) or math.ceil(rollout.num_envs / devices)
        return envs, max(2, round(rollout.num_envs * rollout.steps / (envs * devices)))

    @property
    def steps_per_round(self) -> int:
        return math.prod(self.round_shape) * self.trainer.world_size

    @property
    def rounds_left(self) -> int:
        return max(0, math.ceil((self.total_steps - self.steps) / self.steps_per_round))

    @property
    def planned_steps(self) -> int:
        """`total_steps`, rounded up to the end of a round."""
        return self.steps + self.rounds_left * self.steps_per_round

    @property
    def progress(self) -> float:
        """The share of the run that was done when this round began."""
        return self.round_began_at / self.planned_steps

    @property
    def finished(self) -> bool:
        return self.steps >= self.total_steps

    def due(self, times: int) -> bool:
        """True in `times` rounds spread evenly over the run, the last round among them."""
        total = self.planned_steps
        return self.steps * times // total > self.round_began_at * times // total

    @property
    def game_round(self) -> int:
        """t in Alg. 2 and Eq. 4-5: rounds of cloning alone do not count."""
        return self.round - self.settings.cloning.warm_rounds

    @property
    def warming_up(self) -> bool:
        return self.game_round <= 0

    @property
    def playing(self) -> bool:
        """Whether this round has a reward, and so a game."""
        return self.reward is not None and not self.warming_up

    def counters(self) -> dict[str, float]:
        seconds = self.stopwatch.seconds["train"]
        return {
            "round": self.round,
            "env_steps": self.env_steps,
            "train_seconds": seconds,
            "steps_per_second": self.env_steps / (seconds or math.inf),
        }

    # What a subclass supplies.

    @property
    def name(self) -> str:
        """Of the task, for the progress bar and a new run's folder."""
        raise NotImplementedError

    def reward_mediator(self, utilities: Utilities) -> Tensor:
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """For config.yaml."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Facts for summary.json."""
        raise NotImplementedError

    def launch_key(self) -> str:
        """The same whenever the same command is run."""
        raise NotImplementedError

    def release(self) -> None:
        """Close the environments, and put back what training changed in this process."""
        raise NotImplementedError


def _unpaid(batch: Batch) -> Tensor:
    raise TypeError("This learner has no reward, because its `needs_reward` is False.")
