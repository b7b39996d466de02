"""Both strategy queues (Alg. 2), with the samples that stand in for the frozen policies."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch, draw, join, move, select, size, subsample
from corgail_lightning.core.settings import GameSettings
from corgail_lightning.maths.equilibrium import max_entropy_equilibrium
from corgail_lightning.maths.weights import apportion, equilibrium_weights, uniform_weights
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.discriminator import Discriminator
from corgail_lightning.networks.queue import StrategyQueue
from corgail_lightning.rewards.scoring import STEP_KEYS, score_steps

PAYOFF_SAMPLE = 128

# A policy's rollout: its "steps", and the "endings", which are the states before terminations.
Sample = dict[str, Batch]


def sample_of(steps: Batch) -> Sample:
    rows = steps["terminated"].nonzero()[:, 0]
    return {
        "steps": select(steps, *STEP_KEYS),
        "endings": {"observation": steps["observation"].index_select(0, rows)},
    }


def draw_mixture(batches: Sequence[Batch], weights: Sequence[float], count: int) -> Batch:
    """`count` rows from the non-empty batches, in proportion to their weights."""
    weights = [weight * bool(size(batch)) for batch, weight in zip(batches, weights, strict=True)]
    counts = apportion(weights, count) if sum(weights) else [0] * len(weights)
    parts = [draw(batch, rows) for batch, rows in zip(batches, counts, strict=True) if rows]
    return join(parts) if parts else {key: value[:0] for key, value in batches[0].items()}


def payoff_matrix(
    discriminators: Sequence[Discriminator], expert: Batch, samples: Sequence[Sample]
) -> Tensor:
    """u[k, j]: how far discriminator k scores the expert above policy j, in its own spreads."""
    groups = [select(expert, *STEP_KEYS), *(draw(s["steps"], size(expert)) for s in samples)]
    scores = score_steps(discriminators, join(groups))
    means = scores.view(len(discriminators), len(groups), -1).mean(-1)
    return (means[:, :1] - means[:, 1:]) / (scores.std(-1, correction=0, keepdim=True) + 1e-6)


class Queues(nn.Module):
    """Lists of weights put the live strategy first, then the frozen ones from newest to oldest."""

    def __init__(self, agent: Agent, discriminator: Discriminator, settings: GameSettings) -> None:
        super().__init__()
        self.settings = settings
        self.policies = StrategyQueue(agent, settings.queue_size - 1)
        self.discriminators = StrategyQueue(discriminator, settings.queue_size - 1)
        self.samples: list[Sample] = []
        self.weigh_uniformly()

    def freeze(self, agent: Agent, discriminator: Discriminator, sample: Sample) -> None:
        """Add the live strategies, evicting the oldest from full queues."""
        if self.settings.queue_size == 1:
            return
        self.policies.freeze(agent)
        self.discriminators.freeze(discriminator)
        kept = {name: subsample(batch, self.settings.sample_size) for name, batch in sample.items()}
        self.samples = [kept, *self.samples][: len(self.policies.order)]
        self.weigh_uniformly()

    def weigh_uniformly(self) -> None:
        weights = uniform_weights(1 + len(self.samples), self.settings.live_share)
        self.discriminator_weights, self.policy_weights = weights, weights

    def weigh_by_equilibrium(self, payoff: Tensor) -> None:
        matrix = payoff.cpu().double().numpy()
        joint = max_entropy_equilibrium(matrix, -matrix)
        self.discriminator_weights, self.policy_weights = (
            equilibrium_weights(joint.sum(axis), self.settings.live_share) for axis in (1, 0)
        )

    def move_samples(self, device: torch.device) -> None:
        self.samples = [
            {name: move(batch, device) for name, batch in sample.items()} for sample in self.samples
        ]

    def get_extra_state(self) -> dict[str, Any]:
        names = ("samples", "policy_weights", "discriminator_weights")
        return {name: getattr(self, name) for name in names}

    def set_extra_state(self, state: Any) -> None:
        self.samples = state["samples"]
        self.policy_weights = state["policy_weights"]
        self.discriminator_weights = state["discriminator_weights"]
