"""Two hooks inside a round, where Lightning has none."""

from typing import TYPE_CHECKING

from pytorch_lightning import Callback
from torch import Tensor

from corgail_lightning.maths.utilities import Utilities

if TYPE_CHECKING:
    from corgail_lightning.training.imitator import CorGAILModule


class GameCallback(Callback):
    def perturb_loss(self, module: "CorGAILModule", player: str, loss: Tensor) -> Tensor:
        """The loss that `player` ("policy", "discriminator" or "mediator") is to descend."""
        return loss

    def reward_mediator(self, module: "CorGAILModule", utilities: Utilities) -> Tensor | None:
        """A reward for each transition. Those of several callbacks add up."""
        return None
