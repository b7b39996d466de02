"""What a learner or a reward may do in a round, on any number of devices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytorch_lightning import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from corgail_lightning.runtime import ranks
from corgail_lightning.runtime.descent import Descent, Objective, Series


@dataclass(frozen=True)
class Player:
    """A network with an optimiser of its own.

    Args:
        lr_decay: The last share of the run, over which the learning rate falls to zero.
        max_grad_norm: Gradients are scaled down to this norm, unless it is 0.
        optimiser: Its class; Adam by default.
    """

    network: nn.Module
    lr: float
    lr_decay: float = 0.0
    max_grad_norm: float = 0.0
    optimiser: Callable[..., Optimizer] | None = None

    def learning_rate(self, progress: float) -> float:
        return self.lr * (min(1.0, (1 - progress) / self.lr_decay) if self.lr_decay else 1.0)


def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@dataclass
class Turn:
    """One round's access to the optimisers, the other ranks and the logs.

    Args:
        progress: The share of `total_steps` that was done when the round began.
        metrics: Whatever is added here is logged.
        traced: Calls a function with the other arguments, as a `Tracer` does.
        game_round: Counts from 1, after any rounds of cloning alone.
    """

    trainer: Trainer
    descents: Mapping[str, Descent]
    progress: float
    metrics: dict[str, Tensor | float]
    traced: Callable[..., Any] = _called
    game_round: int = 1
    moved: dict[str, Descent] = field(default_factory=dict)  # In the order of their first steps.

    def descend(self, player: str, objective: Objective, series: Series) -> None:
        """Take an optimiser step on `objective(*inputs)` for each of a series of inputs.

        The objective returns a loss and a dict of metrics. Every rank must take as many steps.
        """
        self.moved.setdefault(player, self.descents[player])(objective, series)

    def average(self, values: Tensor) -> Tensor:
        """The mean of every rank's `values`."""
        return ranks.average(self.trainer, values)

    def share(self, count: int) -> int:
        """This rank's part of a batch of `count`."""
        return -(-count // self.trainer.world_size)
