"""What the mediator is paid."""

from typing import Literal

from torch import Tensor

from corgail_lightning.callbacks.base import GameCallback
from corgail_lightning.core.errors import UserError
from corgail_lightning.loop import RoundModule
from corgail_lightning.maths.advantages import standardise
from corgail_lightning.maths.utilities import (
    Utilities,
    exponential_mediator_reward,
    squared_mediator_reward,
)

REWARDS = {"exponential": exponential_mediator_reward, "squared": squared_mediator_reward}


class MediatorReward(GameCallback):
    """Eq. 8: highest where no player would gain by switching to another queued strategy.

    Args:
        kind: `exponential` in the positive gains, or minus the `squared` gains.
    """

    def __init__(self, kind: Literal["exponential", "squared"] = "exponential") -> None:
        if kind not in REWARDS:
            raise UserError(f"MediatorReward's kind is {kind!r}; use {' or '.join(REWARDS)}.")
        self.kind = kind

    def reward_mediator(self, module: RoundModule, utilities: Utilities) -> Tensor:
        # Each strategy's utility has an arbitrary offset and scale.
        return REWARDS[self.kind](Utilities(*map(standardise, utilities)))
