"""Soft Q imitation learning (Reddy et al. 2020): a constant reward, and no discriminator."""

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch
from corgail_lightning.core.errors import UserError
from corgail_lightning.experience.task import Task
from corgail_lightning.rewards.reward import Reward


class SQIL(Reward):
    """Pays 1 - gamma for a demonstrated step, and nothing for the agent's own.

    A demonstrated termination is paid for all the steps after it too. Otherwise the agent would
    earn more by staying among the demonstrated states than by finishing.
    """

    reads = ()

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if not task.settings.sac.expert_share:
            raise UserError(
                "sqil pays only for demonstrated steps in the learner's batches. It needs learner "
                "sac, and a sac.expert_share above 0."
            )

    def forward(self, batch: Batch) -> Tensor:
        paid = torch.where(batch["terminated"], 1.0, 1 - self.task.settings.gamma)
        return paid * batch.get("demonstrated", False)
