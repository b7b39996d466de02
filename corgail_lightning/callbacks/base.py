"""Two hooks inside a round, where Lightning has none."""

from pytorch_lightning import Callback
from torch import Tensor

from corgail_lightning.loop import RoundModule
from corgail_lightning.maths.utilities import Utilities


class GameCallback(Callback):
    def perturb_loss(self, module: RoundModule, player: str, loss: Tensor) -> Tensor:
        """The loss that `player` ("policy", "discriminator" or "mediator") is to descend."""
        return loss

    def reward_mediator(self, module: RoundModule, utilities: Utilities) -> Tensor | None:
        """A reward for each transition. Those of several callbacks add up."""
        return None
