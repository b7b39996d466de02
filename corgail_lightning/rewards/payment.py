"""What the discriminator queue pays the policy."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from corgail_lightning.core.settings import DiscriminatorSettings
from corgail_lightning.maths.endings import (
    WORST_ENDING,
    ending_rewards,
    lasting_rewards,
    pace_score,
)

Average = Callable[[Tensor], Tensor]


class Payment(nn.Module):
    """(1 - gamma) of the step score, plus the ending's, which stands for all the steps after it.

    Scores are measured against the agent's own in the latest round. Those statistics are saved, so
    that the same reward can be paid outside training.
    """

    step_mean: Tensor
    step_spread: Tensor
    ending_baseline: Tensor

    def __init__(
        self, settings: DiscriminatorSettings, gamma: float, expert_termination_rate: float | None
    ) -> None:
        """The rate is None where the demonstrations do not say how they ended."""
        super().__init__()
        self.settings, self.gamma, self.termination_rate = settings, gamma, expert_termination_rate
        self.register_buffer("step_mean", torch.zeros(()))
        self.register_buffer("step_spread", torch.ones(()))
        self.register_buffer("ending_baseline", torch.zeros(()))

    def _raw(self, step_scores: Tensor) -> Tensor:
        if self.settings.bounded:
            return step_scores.sigmoid() - 0.5
        if self.settings.loss == "cross_entropy":
            return nn.functional.softplus(step_scores)  # -log D in Eq. 1.
        return step_scores

    def calibrate(
        self,
        step_scores: Tensor,
        ending_scores: Tensor,
        expert_endings_per_step: float,
        average: Average = Tensor.clone,
    ) -> None:
        """`average` takes a mean over the ranks, so that all of them pay the same reward."""
        raw = self._raw(step_scores)
        variance, mean = torch.var_mean(raw, correction=0)
        own = torch.stack([mean, ending_scores.sum(), raw.new_full((), len(ending_scores))])
        shared, ending_sum, endings = average(own)
        if self.settings.standardise:
            self.step_mean.copy_(shared)
            self.step_spread.copy_(average(variance + (mean - shared) ** 2).sqrt() + 1e-6)
        elif self.settings.bounded:
            self.step_mean.copy_(shared)
        pace = pace_score(expert_endings_per_step, endings / len(raw))
        baseline = ending_sum / endings - self.settings.ending_pace * pace
        # Replay holds endings even when the round has none, and they then earn the most for pace.
        slowest = WORST_ENDING * self.settings.ending_pace
        without = slowest if self.settings.bounded else self.ending_baseline
        self.ending_baseline.copy_(torch.where(endings > 0, baseline, without))

    def calibrate_to_expert(self, expert_scores: Tensor, average: Average = Tensor.clone) -> None:
        """Where the expert's endings are unknown, the agent's are measured against its steps."""
        self.ending_baseline.copy_(average(self._raw(expert_scores).mean()))

    def forward(self, step_scores: Tensor, ending_scores: Tensor, terminated: Tensor) -> Tensor:
        """`ending_scores` has one entry for each step that `terminated`."""
        reward = (1 - self.gamma) * ((self._raw(step_scores) - self.step_mean) / self.step_spread)
        if self.settings.bounded and not self.settings.standardise:
            # Adding the mean to every step from here on changes no choice, and holds values still.
            reward = reward + self.step_mean * torch.where(terminated, 1.0, 1 - self.gamma)
        if self.termination_rate is None:
            lead = (self._raw(step_scores) - self.ending_baseline) / self.step_spread
            return reward + bool(self.settings.ending_weight) * terminated * lasting_rewards(lead)
        endings = ending_rewards(ending_scores - self.ending_baseline, self.termination_rate)
        weighted = self.settings.ending_weight * endings
        return reward + torch.zeros_like(reward).masked_scatter(terminated, weighted)
