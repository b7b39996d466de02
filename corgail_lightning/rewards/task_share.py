"""The environment's share of the reward, for a user who asks for one."""

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.runtime.turn import Turn


class TaskShare(nn.Module):
    """The environment's rewards are divided by their root mean square, so their units do not count.

    They are not centred, because their sign says whether ending an episode is good.

    Args:
        unit: The usual size of the imitation reward for one step.
    """

    mean_square: Tensor
    rounds: Tensor

    def __init__(self, share: float, unit: float) -> None:
        super().__init__()
        self.share, self.unit = share, unit
        self.register_buffer("mean_square", torch.zeros(()))
        self.register_buffer("rounds", torch.zeros(()))

    def calibrate(self, steps: Batch, turn: Turn) -> None:
        self.rounds += 1
        self.mean_square.lerp_(turn.average(steps["env_reward"].square().mean()), 1 / self.rounds)

    def forward(self, imitation: Tensor, batch: Batch) -> Tensor:
        scale = self.unit / self.mean_square.sqrt().clamp(min=1e-12)
        return imitation.lerp(batch["env_reward"] * scale, self.share)
