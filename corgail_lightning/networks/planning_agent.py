"""An agent whose mediator sends one code for a stretch of steps."""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.networks.agent import Agent, Blueprint
from corgail_lightning.networks.critics import TwinCritics
from corgail_lightning.networks.plans import PlanPolicy

MEDIATOR_HIDDEN = [256, 256]


class PlanMediator(nn.Module):
    """Values plans. Of several codes, it sends the one whose plan the game will pay most for."""

    def __init__(self, policy: PlanPolicy) -> None:
        super().__init__()
        self.state_size = policy.state_size
        plans = replace(policy.codec.space, shape=(policy.plan_size,))
        self.critics = TwinCritics(policy.state_size, plans, MEDIATOR_HIDDEN)

    def forward(self, context: Tensor, plans: Tensor) -> Tensor:
        """From plans [states, codes, plan] to each critic's values, [2, states, codes]."""
        state = context[:, None, : self.state_size].expand(-1, plans.shape[1], -1)
        values = self.critics(state.flatten(0, 1), plans.flatten(0, 1))
        return values.unflatten(1, plans.shape[:2])


class PlanningAgent(Agent):
    """Its memory is a row of floats: the steps left, the plan, its context and the last vector.

    Zeros are an empty memory.
    """

    policy: PlanPolicy
    codebook: Tensor  # The codes that it chooses from when it plays without chance.

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        policy = self.policy
        self.plan_mediator = PlanMediator(policy)
        self.exploration = 0.0
        self._sizes = [1, policy.plan_size, policy.context_size, policy.vector_size]
        self.memory_size = sum(self._sizes)
        generator = torch.Generator().manual_seed(0)
        codebook = torch.randn(blueprint.candidates, policy.plan_size, generator=generator)
        codebook[0] = 0
        self.register_buffer("codebook", codebook, persistent=False)

    def make_policy(self) -> PlanPolicy:
        of, steps = self.blueprint, self.blueprint.plan_steps
        return PlanPolicy(
            of.observations, of.actions, 0, steps * of.actions.size, of.network, of.restored
        )

    def choose(self, context: Tensor, deterministic: bool = False) -> Tensor:
        """The plan of the code that the mediator sends."""
        codes = self.codebook.expand(context.shape[0], -1, -1)
        plans = self.policy.flow(context, codes if deterministic else torch.randn_like(codes))
        plan = plans[:, 0]
        if self.blueprint.candidates > 1:
            best = self.plan_mediator(context, plans).mean(0).argmax(1)
            plan = plans.gather(1, best[:, None, None].expand(-1, 1, plans.shape[2]))[:, 0]
        if self.exploration:  # One offset for the whole plan keeps it smooth.
            offset = torch.randn_like(plan[:, : self.blueprint.actions.size])
            plan = plan + self.exploration * offset.repeat(1, self.blueprint.plan_steps)
        return plan

    def forward(
        self,
        observation: Tensor,
        previous_action: Tensor,
        first: Tensor,
        style: Tensor,
        deterministic: bool = False,
        memory: Tensor | None = None,
    ) -> Batch:
        """Plans anew when a plan runs out or an episode starts, and plays the next action."""
        assert memory is not None
        policy, steps = self.policy, self.blueprint.plan_steps
        left, plan, context, before = memory.split(self._sizes, 1)
        vector, due = policy.vector(observation), first | (left[:, 0] == 0)
        inputs = observation, vector, before, previous_action, first
        if torch.compiler.is_compiling():  # A graph cannot pick rows, so it plans for all.
            fresh = policy.context(*inputs)
            plan = torch.where(due[:, None], self.choose(fresh, deterministic), plan)
            context = torch.where(due[:, None], fresh, context)
        elif len(rows := due.nonzero()[:, 0]):
            fresh = policy.context(*cast(Any, [each[rows] for each in inputs]))
            plan = plan.index_copy(0, rows, self.choose(fresh, deterministic))
            context = context.index_copy(0, rows, fresh)
        left = left.masked_fill(due[:, None], steps)
        step = steps - left[:, 0].long()
        return {
            "action": policy.action_at(context, plan, step),
            "memory": torch.cat([left - 1, plan, context, vector], 1),
            "plan": plan,
            "context": context,
            "plan_step": step,
            "code": plan[:, :0],  # The discriminator sees none.
        }


def make_agent(blueprint: Blueprint) -> Agent:
    return PlanningAgent(blueprint) if blueprint.plan_steps else Agent(blueprint)
