"""An earlier run's kept reward, for training a new policy."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, chunks
from corgail_lightning.experience.motion import Windows
from corgail_lightning.experience.source import Rollout
from corgail_lightning.experience.task import Task
from corgail_lightning.networks.kept_reward import HORIZON, KeptReward
from corgail_lightning.rewards.reward import Reward
from corgail_lightning.runtime.turn import Turn


class Kept(Reward):
    """It never changes, so each step is paid once, when it is played."""

    reads, pays_demonstrations = ("paid",), False

    def __init__(self, task: Task, saved: Mapping[str, Any], encoder: Any = None) -> None:
        super().__init__(task)
        self.network = KeptReward(saved, encoder=encoder)
        self._windows = Windows(
            self.network.blueprint.observations, self.network.columns, task.agent
        )

    @torch.no_grad()
    def annotate(self, rollout: Rollout, turn: Turn) -> Batch:
        steps = {key: rollout.steps[key] for key in ("action", "terminated")}
        parts = chunks({"observation": self._windows(rollout), **steps})
        with torch.autocast(steps["action"].device.type, enabled=False):
            paid = torch.cat([self.network(**part) for part in parts])
        turn.metrics["reward/paid_mean"] = paid.mean()
        return {"paid": paid * HORIZON * (1 - self.task.settings.gamma)}  # Values are then near 1.

    def forward(self, batch: Batch) -> Tensor:
        return batch["paid"]
