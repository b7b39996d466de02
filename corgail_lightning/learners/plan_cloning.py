"""Cloning for a policy that makes plans."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, join, select, size
from corgail_lightning.experience.augmentation import shift_randomly
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.task import Task
from corgail_lightning.learners.cloning import cloning_rate
from corgail_lightning.learners.learner import Cloning
from corgail_lightning.networks.planning_agent import PlanningAgent
from corgail_lightning.networks.plans import PlanPolicy
from corgail_lightning.runtime.turn import Player, Turn

STEPS_PER_ROUND = 200
CODES_PER_STEP = 256  # A small batch is given several codes each, as encoding costs far more.
FORGETTING = 0.5  # With the past always in view, a policy would only continue its last action.
SHIFT = 4
FITTED_STEPS, CHUNK = 8192, 256
_ADAMW = partial(torch.optim.AdamW, betas=(0.9, 0.99), weight_decay=0.1, fused=True)


def with_vectors(policy: PlanPolicy, shown: Batch) -> Batch:
    before = shown["previous_observation"]
    return shown | {
        "vector": policy.vector(shown["observation"]),
        "previous_vector": policy.vector(before),
    }


def context_and_plan(policy: PlanPolicy, shown: Batch, noise: float | None = None) -> Batch:
    """Of demonstrated plans. With `noise`, the inputs are disturbed, for training."""
    shown = with_vectors(policy, shown)
    observation, forgets, vector = shown["observation"], shown["first"], shown["vector"]
    if noise is not None:
        observation = shift_randomly(observation, policy.normaliser.space, SHIFT)
        forgets = forgets | (torch.rand(len(forgets), device=forgets.device) < FORGETTING)
    past = shown["previous_vector"], shown["previous_action"], forgets
    context = policy.context(observation, vector, *past, noise or 0.0)
    return {"context": context, "plan": policy.plan_of(vector, shown["actions"])}


def flow_loss(policy: PlanPolicy, plans: Batch) -> tuple[Tensor, Batch]:
    draws = max(1, CODES_PER_STEP // size(plans))
    loss = policy.flow.loss(plans["context"], plans["plan"], draws)
    return loss, {"policy/cloning_loss": loss}


def plan_cloning_loss(policy: PlanPolicy, shown: Batch, noise: float) -> tuple[Tensor, Batch]:
    return flow_loss(policy, context_and_plan(policy, shown, noise))


def spread_plans(demos: DemoSource, limit: int) -> Iterator[Batch]:
    """At most `limit` demonstrated plans, evenly spaced, in parts that suit one pass each."""
    return map(demos.plans, demos.spread_rows(limit).split(CHUNK))


def fit_scales(policy: PlanPolicy, demos: DemoSource) -> None:
    parts = (with_vectors(policy, part) for part in spread_plans(demos, FITTED_STEPS))
    policy.fit(join([select(part, "vector", "previous_vector", "actions") for part in parts]))


class PlanCloning(Cloning):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.settings = task.settings.plan

    @property
    def agent(self) -> PlanningAgent:
        return cast(PlanningAgent, self.task.agent)

    @property
    def demos(self) -> DemoSource:
        assert self.task.demos is not None
        return self.task.demos

    def players(self) -> dict[str, Player]:
        return {"policy": Player(self.agent.policy, self.settings.lr, optimiser=_ADAMW)}

    def warm_up(self, turn: Turn, progress: float) -> None:
        turn.descents["policy"].set_lr(cloning_rate(progress) * self.settings.lr)
        count, noise = turn.share(self.settings.batch), self.settings.input_noise
        shown = (self.demos.plans(self.demos.random_rows(count)) for _ in range(STEPS_PER_ROUND))
        turn.descend("policy", plan_cloning_loss, ((self.agent.policy, s, noise) for s in shown))

    @torch.no_grad()
    def held_out_losses(self, demos: DemoSource) -> dict[str, float]:
        """The flow's loss, and the squared error of the first action that it plans."""
        policy, parts = self.agent.policy, spread_plans(demos, FITTED_STEPS)
        plans = join([context_and_plan(policy, part) for part in parts])
        miss = self.agent.choose(plans["context"], deterministic=True) - plans["plan"]
        first = miss[:, : policy.codec.space.size] * policy.plan_scale[0]
        return {
            "held_out/cloning_loss": float(flow_loss(policy, plans)[0]),
            "held_out/action_error": float(first.square().mean()),
        }
