"""Guesses the actions that demonstrations lack, from the agent's own steps (Torabi et al. 2018)."""

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.learners.sac_losses import imitation_error
from corgail_lightning.networks.agent import Blueprint
from corgail_lightning.networks.encoders import mlp
from corgail_lightning.networks.policy import Policy


class InverseDynamics(nn.Module):
    """From an observation and the next one to the action between them, in the policy's terms."""

    def __init__(self, blueprint: Blueprint, hidden: list[int]) -> None:
        super().__init__()
        inputs, outputs = 2 * blueprint.observations.size, blueprint.actions.size
        self.layers = mlp(inputs, hidden, outputs, 0.1, nn.SiLU)

    def forward(self, policy: Policy, steps: Batch) -> Tensor:
        before, after = (policy.normaliser(steps[k]) for k in ("observation", "next_observation"))
        return self.layers(torch.cat([before, after - before], -1)).float()

    @torch.no_grad()
    def guess(self, policy: Policy, steps: Batch) -> Tensor:
        return policy.codec.to_action(policy.distribution.sample(self(policy, steps), True))


def inverse_loss(model: InverseDynamics, policy: Policy, steps: Batch) -> tuple[Tensor, Batch]:
    loss = imitation_error(policy, model(policy, steps), steps["action"])
    return loss, {"inverse/loss": loss}
