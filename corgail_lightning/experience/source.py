"""Where batches of steps come from."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch
from corgail_lightning.networks.agent import Agent

# What every source's batch holds, unless the run's reward `reads` less.
TRANSITION = ("observation", "action", "code", "next_observation", "terminated", "truncated")


class Source(Protocol):
    """The demonstrations, the policy queue, or any other store of steps."""

    def sample(self, count: int) -> Batch:
        """Random steps, on the agent's device."""

    def sample_endings(self, count: int) -> Tensor:
        """Observations from just before a termination; none if there has been none."""


@dataclass
class Rollout:
    """One round's experience, flattened from [envs, time].

    `steps` holds the `TRANSITION`, and how the agent came to act: previous_action, first, features,
    latent, sample and log_prob. The environment's reward is kept apart from it, so that it cannot
    train an imitator by accident.
    """

    steps: Batch
    num_envs: int
    env_reward: Tensor


@torch.no_grad()
def with_live_codes(agent: Agent, steps: Batch) -> Batch:
    """Codes come from the live mediator. Borrowed or old ones would give a source away."""
    unread = torch.empty(len(steps["first"]), 0, device=steps["first"].device)
    features = unread if agent.mediator is None else agent.policy.features(steps["observation"])
    code, _ = agent.mediate(features, steps["previous_action"], steps["first"], steps["style"])
    return {**steps, "code": code}
