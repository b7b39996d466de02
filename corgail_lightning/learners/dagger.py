"""DAgger (Ross et al. 2011): clone what the demonstrator would do where the policy goes."""

from typing import Any

import torch

from corgail_lightning.core.batch import Batch, draw, join, move, select, size, subsample
from corgail_lightning.core.errors import UserError
from corgail_lightning.experience.source import Rollout
from corgail_lightning.experience.task import Task
from corgail_lightning.learners.cloning import clone
from corgail_lightning.learners.learner import Learner, RewardFunction
from corgail_lightning.runtime.turn import Turn

LABELLED_BYTES = 2**26  # Past this, old steps are thinned at random to make room.
DEMONSTRATED_SHARE = 0.25  # Of each batch.


class DAgger(Learner):
    needs_reward = False

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if task.label is None:
            raise UserError("DAgger asks a demonstrator for actions. Give one as `demonstrator`.")
        if task.agent.blueprint.style_size:
            raise UserError("DAgger's demonstrator has no styles. Set mediator.styles to 1.")
        self._label = task.label
        self.labelled: Batch = {}

    def update(self, rollout: Rollout, reward: RewardFunction, turn: Turn) -> Batch:
        steps = select(rollout.steps, "observation", "previous_action", "first")
        seen = steps["observation"]
        latest = seen[:, -1] if self.task.agent.blueprint.observations.frames > 1 else seen
        steps["action"] = torch.as_tensor(self._label(latest.cpu().numpy()), device=seen.device)
        steps["style"] = torch.zeros_like(steps["first"], dtype=torch.int64)
        if self.labelled:
            room = max(LABELLED_BYTES // seen[0].nbytes - size(steps), size(steps))
            steps = join([subsample(move(self.labelled, seen.device), room), steps])
        self.labelled = steps
        clone(self.task, self._sample, turn)
        return rollout.steps

    def _sample(self, count: int) -> Batch:
        assert self.task.demos is not None
        shown = int(count * DEMONSTRATED_SHARE)
        return join([draw(self.labelled, count - shown), self.task.demos.sample_decisions(shown)])

    def get_extra_state(self) -> Any:
        return self.labelled

    def set_extra_state(self, state: Any) -> None:
        self.labelled = state
