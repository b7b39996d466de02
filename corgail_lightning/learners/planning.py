"""The game, played a plan at a time."""

from copy import copy, deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, chunks, draw, join, select, take
from corgail_lightning.core.errors import UserError
from corgail_lightning.experience.plan_replay import PlanReplay
from corgail_lightning.experience.source import Rollout, Source
from corgail_lightning.experience.task import Task
from corgail_lightning.learners.learner import RewardFunction
from corgail_lightning.learners.plan_cloning import CHUNK, PlanCloning, context_and_plan, flow_loss
from corgail_lightning.maths.returns import plan_returns
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.planning_agent import PlanMediator
from corgail_lightning.runtime.turn import Player, Turn

BLOCK = 4  # Steps of the mediator whose targets are worked out together.
TARGET_RATE = 0.08  # For each block.
ALTERNATIVES = 4  # Plans of random codes, which stand for what the policy might do in a state.
EXPERT_SHARE = 0.25
RECENT_PLANS, WEIGHED_BATCHES = 8000, 4  # The policy clones the best batch out of this many.
DECAY = 0.5  # The last share of the run, over which the learning rates fall to zero.
MEDIATOR_ROUNDS = 10  # In which only the mediator learns, while an empty replay fills.


def value_loss(mediator: PlanMediator, plans: Batch) -> tuple[Tensor, Batch]:
    values = mediator(plans["context"], plans["plan"][:, None])[..., 0]
    loss = (values - plans["target"]).square().mean()
    return loss, {"mediator/loss": loss, "mediator/value": values.mean()}


class Planning(PlanCloning):
    """After cloning, the encoder stands still, so replay can keep contexts. It is not saved."""

    collects = needs_reward = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if self.settings.steps > task.settings.rollout.steps:
            raise UserError(
                f"plan.steps is {self.settings.steps}, but a round has only "
                f"{task.settings.rollout.steps} steps. Raise rollout.steps."
            )
        self.targets = deepcopy(self.agent.plan_mediator).requires_grad_(False)
        self._replays: tuple[PlanReplay, PlanReplay] | None = None  # The expert's, and its own.
        self._rounds = 0

    def players(self) -> dict[str, Player]:
        policy = replace(super().players()["policy"], lr=self.settings.practice_lr, lr_decay=DECAY)
        mediator = Player(self.agent.plan_mediator, self.task.settings.mediator.lr, DECAY)
        return {"policy": policy, "mediator": mediator}

    @property
    def behaviour(self) -> Agent:
        explorer = copy(self.agent)  # It shares the networks.
        explorer.exploration = self.settings.exploration
        return explorer

    @torch.no_grad()
    def remember(self, rollout: Rollout) -> Source:
        steps, policy = rollout.steps, self.agent.policy
        if self._replays is None:
            device = steps["first"].device
            self._replays = self._demonstrated(device), PlanReplay(self.settings.capacity, device)
        done = steps["terminated"] | steps["truncated"]
        last = take(steps, (done | (steps["plan_step"] == self.settings.steps - 1)).nonzero()[:, 0])
        for part in chunks(last):
            vectors = policy.vector(part["next_observation"]), policy.vector(part["observation"])
            remembers = torch.zeros_like(part["first"])
            after = policy.context(part["next_observation"], *vectors, part["action"], remembers)
            self._replays[1].add(self._entry(part, after, part["plan_step"] + 1))
        self._rounds += 1
        return self._replays[1]

    def _demonstrated(self, device: torch.device) -> PlanReplay:
        demos, policy, steps = self.demos, self.agent.policy, self.settings.steps
        rows = demos.spread_rows(self.settings.capacity)
        replay = PlanReplay(len(rows), device)
        for starts in rows.split(CHUNK):
            ends = demos.following(starts, steps - 1)
            entry = demos.transitions(ends) | context_and_plan(policy, demos.plans(starts))
            after = context_and_plan(policy, demos.plans(demos.following(ends)))["context"]
            replay.add(self._entry(entry, after, (ends - starts + 1).to(device)))
        return replay

    def _entry(self, last: Batch, after: Tensor, length: Tensor) -> Batch:
        keys = "context", "plan", "terminated", "observation", *self.task.reward_reads
        return select(last, *keys) | {
            "length": length,
            "alternatives": self._alternatives(last["context"]),
            "next_context": after,
            "next_alternatives": self._alternatives(after),
        }

    def _alternatives(self, context: Tensor) -> Tensor:
        codes = context.new_empty(len(context), ALTERNATIVES, self.agent.policy.plan_size)
        return self.agent.policy.flow(context, codes.normal_())

    @torch.no_grad()
    def _valued(self, plans: Batch, reward: RewardFunction) -> Batch:
        """Adds each plan's `target`: its pay, and the value of the code that would be sent next."""
        values = self.targets(plans["next_context"], plans["next_alternatives"]).mean(0)
        after = values.amax(1) if self.settings.candidates > 1 else values.mean(1)
        ending, gamma = plans["terminated"], self.settings.gamma
        return plans | {
            "target": plan_returns(reward(plans), plans["length"], ending, after, gamma)
        }

    def update(self, rollout: Rollout, reward: RewardFunction, turn: Turn) -> Batch:
        assert self._replays is not None
        (shown, own), mediator = self._replays, self.agent.plan_mediator
        count = BLOCK * max(2, turn.share(self.settings.batch))
        expert = round(EXPERT_SHARE * count)
        for _ in range(0, self.settings.updates, BLOCK):
            plans = self._valued(join([shown.sample(expert), own.sample(count - expert)]), reward)
            plans = select(plans, "context", "plan", "target")
            parts = ({key: value[i::BLOCK] for key, value in plans.items()} for i in range(BLOCK))
            turn.descend("mediator", value_loss, ((mediator, part) for part in parts))
            self.targets.critics.follow(mediator.critics, TARGET_RATE)
        if self.settings.practice and self._rounds > MEDIATOR_ROUNDS:
            self._practise(own, reward, turn)
        return rollout.steps

    def _practise(self, own: PlanReplay, reward: RewardFunction, turn: Turn) -> None:
        """The policy's move: it clones its plans of the highest advantage, and the expert's."""
        settings, policy, batch = self.settings, self.agent.policy, turn.share(self.settings.batch)
        half = max(1, batch // 2)
        with torch.no_grad():
            plans = self._valued(own.sample(WEIGHED_BATCHES * batch, RECENT_PLANS), reward)
            usual = self.targets(plans["context"], plans["alternatives"]).mean((0, 2))
            rows = (plans["target"] - usual).topk(batch).indices
            best = take(select(plans, "context", "plan"), rows)
            rows = self.demos.random_rows(half * settings.practice)
            expert = chunks(self.demos.plans(rows))
            shown = join([context_and_plan(policy, part, settings.input_noise) for part in expert])
        batches = (join([draw(best, half), draw(shown, half)]) for _ in range(settings.practice))
        turn.descend("policy", flow_loss, ((policy, each) for each in batches))
