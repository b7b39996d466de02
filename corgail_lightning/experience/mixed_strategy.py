"""A queue of strategies, with the weights that mix them (Eq. 2)."""

from typing import Any

from corgail_lightning.core.settings import GameSettings
from corgail_lightning.maths.weights import uniform_weights
from corgail_lightning.networks.queue import Strategy, StrategyQueue


class MixedStrategy(StrategyQueue[Strategy]):
    """`weights` put the live strategy first, then the frozen ones from newest to oldest."""

    def __init__(self, template: Strategy, settings: GameSettings) -> None:
        super().__init__(template, settings.queue_size - 1)
        self.live_share = settings.live_share
        self.weights = [1.0]

    def freeze(self, live: Strategy) -> None:
        if len(self.slots):
            super().freeze(live)
            self.weights = uniform_weights(1 + len(self.order), self.live_share)

    def get_extra_state(self) -> Any:
        return {"order": list(self.order), "weights": self.weights}

    def set_extra_state(self, state: Any) -> None:
        self.order, self.weights = list(state["order"]), state["weights"]
