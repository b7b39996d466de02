"""When strategies enter and leave the queues."""

from typing import Any

from pytorch_lightning import Trainer

from corgail_lightning.callbacks.base import GameCallback
from corgail_lightning.core.options import check_number
from corgail_lightning.loop import RoundModule


class QueuePruning(GameCallback):
    """Alg. 2. Until the queues are full, every round freezes the live strategies.

    The queue that pays the policy thus holds recent strategies. Beside it, this keeps a history of
    discriminators from all through the run, for the kept reward.

    Args:
        inc: After that, round t freezes them and evicts the oldest if t mod m = 0. m starts at 1
            and then grows by `inc` each time.
    """

    def __init__(self, inc: int = 10) -> None:
        self.inc = check_number("QueuePruning's inc", inc, 0)
        self.period = 1

    def on_train_batch_end(self, trainer: Trainer, module: RoundModule, *_: Any) -> None:
        if not module.playing:
            return
        assert module.reward is not None
        module.reward.look_back(module.game_round)
        if module.policies.full:
            if module.game_round % self.period:
                return
            self.period += self.inc
        module.freeze_strategies()

    def state_dict(self) -> dict[str, Any]:
        return {"period": self.period}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.period = state_dict["period"]
