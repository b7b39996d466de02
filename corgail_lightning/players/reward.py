"""What the discriminator queue pays the policy."""

import torch
from torch import Tensor, nn

from corgail_lightning.game.rewards import ending_rewards
from corgail_lightning.settings import DiscriminatorSettings


class ImitationReward(nn.Module):
    """(1 - gamma) of the step score, plus the ending's, which stands for all the steps after it.

    Scores are measured against the agent's own in the latest round. Those statistics are saved, so
    that the same reward can be paid outside training.
    """

    step_mean: Tensor
    step_spread: Tensor
    ending_mean: Tensor

    def __init__(
        self, settings: DiscriminatorSettings, gamma: float, expert_termination_rate: float
    ) -> None:
        super().__init__()
        self.settings, self.gamma, self.termination_rate = settings, gamma, expert_termination_rate
        self.register_buffer("step_mean", torch.zeros(()))
        self.register_buffer("step_spread", torch.ones(()))
        self.register_buffer("ending_mean", torch.zeros(()))

    def _raw(self, step_scores: Tensor) -> Tensor:
        if self.settings.loss == "cross_entropy":
            return nn.functional.softplus(step_scores)  # -log D in Eq. 1.
        return step_scores

    def calibrate(self, step_scores: Tensor, ending_scores: Tensor) -> None:
        if self.settings.standardise:
            spread, self.step_mean = torch.std_mean(self._raw(step_scores), dim=-1, correction=0)
            self.step_spread = spread + 1e-6
        if len(ending_scores):
            self.ending_mean = ending_scores.mean()

    def forward(self, step_scores: Tensor, ending_scores: Tensor, terminated: Tensor) -> Tensor:
        """`ending_scores` has one entry for each step that `terminated`."""
        reward = (1 - self.gamma) * ((self._raw(step_scores) - self.step_mean) / self.step_spread)
        endings = ending_rewards(ending_scores - self.ending_mean, self.termination_rate)
        weighted = self.settings.ending_weight * endings
        return reward + torch.zeros_like(reward).masked_scatter(terminated, weighted)
