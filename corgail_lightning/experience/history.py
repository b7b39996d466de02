"""Frozen strategies from the whole of a run."""

from typing import Any

from torch import nn

from corgail_lightning.maths.history import most_redundant, spans
from corgail_lightning.networks.queue import Strategy, StrategyQueue


class History(StrategyQueue[Strategy]):
    """Its members stay spread over the rounds so far, however long the run becomes."""

    def __init__(self, template: Strategy, capacity: int) -> None:
        super().__init__(template, capacity)
        self.rounds: list[int] = []  # When each member was frozen, oldest first.

    def offer(self, live: Strategy, round_number: int) -> None:
        """Keep a copy, if it has been an average span since the last one."""
        lengths = spans([*self.rounds, round_number])
        if not self.slots or lengths[-1] * (len(self.slots) + 1) < lengths.sum():
            return
        if self.full:  # A queue evicts the member that is last in its order.
            place = most_redundant([*self.rounds, round_number])
            del self.rounds[place]
            self.order.append(self.order.pop(-1 - place))
        self.freeze(live)
        self.rounds.append(round_number)

    def mixture(self, live: Strategy, round_number: int) -> list[tuple[nn.Module, float]]:
        """The members and the live strategy, oldest first, each with its share of the rounds."""
        lengths = spans([*self.rounds, max(1, round_number)])
        pairs = zip([*reversed(self.members()), live], lengths / lengths.sum(), strict=True)
        return [(member, float(share)) for member, share in pairs if share]

    def get_extra_state(self) -> Any:
        return {"order": list(self.order), "rounds": list(self.rounds)}

    def set_extra_state(self, state: Any) -> None:
        self.order, self.rounds = list(state["order"]), list(state["rounds"])
