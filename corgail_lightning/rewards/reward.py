"""What every reward is."""

from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.source import TRANSITION, Rollout, Source
from corgail_lightning.experience.task import Task
from corgail_lightning.runtime.turn import Player, Turn


class Reward(nn.Module):
    """Pays the learner. Only `forward` is required. Its weights and buffers are checkpointed."""

    reads: tuple[str, ...] = TRANSITION  # What the policy queue must keep of each step.
    reads_environment = False  # Only if so do a rollout's steps hold the "env_reward".
    pays_demonstrations = True  # If not, sac only clones their steps.

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    @property
    def expert(self) -> DemoSource | None:
        """The demonstrations that `update` is given."""
        return self.task.demos

    def forward(self, batch: Batch) -> Tensor:
        """A reward for each step. It has no side effects, so replayed steps can be paid afresh."""
        raise NotImplementedError

    def players(self) -> dict[str, Player]:
        """The networks that `update` trains."""
        return {}

    def annotate(self, rollout: Rollout, turn: Turn) -> Batch:
        """Columns of its own for a round's fresh steps. Replay keeps those that are in `reads`."""
        return {}

    def update(self, expert: Source, agent: Source, turn: Turn) -> None:
        """Learn to tell the two sources apart."""

    def calibrate(self, steps: Batch, turn: Turn) -> Batch:
        """See the round's fresh steps after the update. Returns them, with any added columns."""
        return steps

    def utilities(self, steps: Batch) -> Tensor:
        """u_D of Alg. 3: each queued strategy's utility, [strategies, steps]."""
        return self(steps)[None]

    def freeze(self) -> None:
        """Add the live strategy to the reward's queue, if it has one (Alg. 2)."""

    def look_back(self, round_number: int) -> None:
        """Offer the live strategy to the reward's history, if it has one."""

    def stored_parts(self) -> dict[str, nn.Module]:
        """Members that a checkpoint holds under names of their own."""
        return {}


class EnvironmentReward(Reward):
    """The environment's own, for training demonstrators."""

    reads, reads_environment = (), True

    def __init__(self, task: Task, scale: float = 1.0) -> None:
        super().__init__(task)
        self.scale = scale

    def forward(self, batch: Batch) -> Tensor:
        return self.scale * batch["env_reward"]
