"""Played plans, each with its last step and the plans that could have followed it."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import ReplayBuffer, TensorStorage

from corgail_lightning.core.batch import Batch, move, select, size, take


class PlanReplay:
    """The latest `capacity` plans, in host memory. As a source, it gives their last steps."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity, self.device, self._added = capacity, device, 0

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, plans: Batch) -> None:
        kept = {key: value[-self.capacity :].cpu() for key, value in plans.items()}
        entries: Any = TensorDict(kept, size(kept))
        if not self._added:
            empty = torch.empty_like(entries[0].expand(self.capacity))
            self._buffer = ReplayBuffer(storage=TensorStorage(empty))
        self._buffer.extend(entries)
        self._added += size(kept)

    def sample(self, count: int, latest: int | None = None) -> Batch:
        """With `latest`, only among that many of the newest."""
        rows = self._added - 1 - torch.randint(min(len(self), latest or len(self)), (count,))
        return move(take(dict(self._buffer[:].items()), rows % self.capacity), self.device)

    def sample_endings(self, count: int) -> Tensor:
        stored = select(self._buffer[:], "observation", "terminated")
        rows = stored["terminated"].nonzero()[:, 0]
        rows = rows[torch.randint(len(rows), (count,))] if len(rows) else rows
        return stored["observation"][rows].to(self.device)
