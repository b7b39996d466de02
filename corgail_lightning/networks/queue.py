"""The frozen part of a strategy queue."""

from copy import deepcopy
from typing import Any, Generic, TypeVar, cast

from torch import nn

Strategy = TypeVar("Strategy", bound=nn.Module)


class StrategyQueue(nn.Module, Generic[Strategy]):
    """Up to `capacity` frozen copies of a network.

    Every slot exists from the start, so that checkpoints and DDP see one fixed set of weights.
    """

    def __init__(self, template: Strategy, capacity: int) -> None:
        super().__init__()
        # A frozen encoder is the same in every copy, so they all share its weights.
        shared = {id(each): each for each in template.parameters() if not each.requires_grad}
        self.slots = nn.ModuleList(deepcopy(template, dict(shared)) for _ in range(capacity))
        self.requires_grad_(False)
        self.order: list[int] = []  # The slots in use, newest first.

    @property
    def full(self) -> bool:
        return len(self.order) == len(self.slots)

    def members(self) -> list[Strategy]:
        """The frozen strategies, newest first."""
        return [cast(Strategy, self.slots[slot]) for slot in self.order]

    def freeze(self, live: Strategy) -> None:
        """Add a copy of `live`, in place of the oldest member if the queue is full."""
        slot = self.order.pop() if self.full else len(self.order)
        self.slots[slot].load_state_dict(live.state_dict())
        self.order.insert(0, slot)

    def get_extra_state(self) -> list[int]:
        return list(self.order)

    def set_extra_state(self, state: Any) -> None:
        self.order = list(state)
