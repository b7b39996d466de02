"""What every learner is."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.source import Rollout, Source
from corgail_lightning.experience.task import Task
from corgail_lightning.learners.cloning import clone, cloning_rate, held_out_losses
from corgail_lightning.networks.agent import Agent
from corgail_lightning.runtime.muon import Muon
from corgail_lightning.runtime.turn import Player, Turn

RewardFunction = Callable[[Batch], Tensor]


class Learner(nn.Module):
    """Improves `task.agent`. Only `update` is required. Its state is checkpointed."""

    collects = True  # False if it takes no environment steps. Its rollouts are then empty.
    needs_reward = True

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def update(self, rollout: Rollout, reward: RewardFunction, turn: Turn) -> Batch:
        """Learn from the round. Returns its steps, with any columns that `utilities` needs."""
        raise NotImplementedError

    def players(self) -> dict[str, Player]:
        """The networks that `update` trains. One of them is the "policy"."""
        ppo, policy = self.task.settings.ppo, self.task.agent.policy
        muon = partial(Muon, hidden=policy.hidden_layers()) if ppo.optimiser == "muon" else None
        return {"policy": Player(policy, ppo.lr, ppo.lr_decay, ppo.max_grad_norm, muon)}

    def warm_up(self, turn: Turn, progress: float) -> None:
        """One of `cloning.warm_rounds`, when `progress` of them are done."""
        assert self.task.demos is not None
        if lr := self.task.settings.cloning.lr:
            turn.descents["policy"].set_lr(lr * cloning_rate(progress))
        clone(self.task, self.task.demos.sample_decisions, turn)

    def held_out_losses(self, demos: DemoSource) -> dict[str, float]:
        """How well the policy predicts these demonstrations."""
        return held_out_losses(self.task.agent, demos, self.task.settings.cloning.temperature)

    @property
    def behaviour(self) -> Agent:
        """The agent that collects the experience."""
        return self.task.agent

    def remember(self, rollout: Rollout) -> Source:
        """See a rollout before the reward moves. Returns the play that the reward is to face."""
        return self.task.policies

    def utilities(self, agents: Sequence[Agent], steps: Batch) -> Tensor:
        """u_pi of Alg. 3: each policy's utility, [policies, steps]. By default, its likelihood."""
        return log_likelihoods(agents, steps)


class Cloning(Learner):
    collects = needs_reward = False

    def update(self, rollout: Rollout, reward: RewardFunction, turn: Turn) -> Batch:
        self.warm_up(turn, turn.progress)
        return {}


@torch.no_grad()
def log_likelihoods(agents: Sequence[Agent], steps: Batch) -> Tensor:
    """Of the actions in `steps`, [agents, steps]."""
    inputs = agents[0].policy.normaliser(steps["observation"])
    policies, code, sample = [agent.policy for agent in agents], steps["code"], steps["sample"]
    return torch.stack([p.log_prob(p.encoder(inputs).float(), code, sample) for p in policies])
