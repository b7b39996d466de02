"""The agent's recent steps, which stand for the play of the whole policy queue."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import ReplayBuffer, TensorStorage

from corgail_lightning.core.batch import Batch, move, select, size, take
from corgail_lightning.experience.source import Rollout, with_live_codes
from corgail_lightning.networks.agent import Agent

_DECISION = ("observation", "action", "previous_action", "first")
_OUTCOME = ("next_observation", "terminated", "truncated")


class Replay:
    """Holds no rewards and no drawn codes: both are worked out afresh whenever steps are read.

    It stays in host memory. A *row* counts every step ever added, by time and then by environment.

    Args:
        reads: What the reward reads of each step, including columns of its own.
    """

    def __init__(
        self, agent: Agent, capacity: int, first: Rollout, reads: Sequence[str] = ()
    ) -> None:
        self.agent, self.num_envs = agent, first.num_envs
        self._keys = tuple(dict.fromkeys(k for k in (*_DECISION, *_OUTCOME, *reads) if k != "code"))
        self.capacity = max(capacity, size(first.steps))
        empty = torch.empty_like(self._kept(first)[0].expand(self.capacity))
        self._buffer = ReplayBuffer(storage=TensorStorage(empty))
        self._endings = torch.zeros(0, dtype=torch.int64)
        self._added = self.rounds = 0
        self.add(first)

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    @property
    def endings_per_step(self) -> float:
        return len(self._endings) / len(self)

    @property
    def device(self) -> torch.device:
        return self.agent.style_logits.device

    def _kept(self, rollout: Rollout) -> Any:
        steps = select(rollout.steps, *self._keys)
        held = rollout.steps["code"][:, : self.agent.blueprint.style_size]
        steps["style"] = held.argmax(1) if held.shape[1] else steps["first"].long() * 0
        by_time = {
            key: value.cpu().unflatten(0, (self.num_envs, -1)).transpose(0, 1).flatten(0, 1)
            for key, value in steps.items()
        }
        return TensorDict(by_time, size(steps))

    def add(self, rollout: Rollout) -> None:
        steps = self._kept(rollout)
        self._buffer.extend(steps)
        endings = torch.cat([self._endings, self._added + steps["terminated"].nonzero()[:, 0]])
        self._added, self.rounds = self._added + len(steps), self.rounds + 1
        self._endings = endings[endings >= self._added - len(self)]

    def _read(self, rows: Tensor, *keys: str) -> Batch:
        return take(select(self._buffer[:], *keys), rows % self.capacity)

    def random_rows(self, count: int) -> Tensor:
        return torch.randint(self._added - len(self), self._added, (count,))

    def following(self, rows: Tensor) -> Tensor:
        """The next step of each one's episode, or the same step where there is none."""
        later = rows + self.num_envs
        later = torch.where(later < self._added, later, rows)
        return torch.where(self._read(later, "first")["first"], rows, later)

    def transitions(self, rows: Tensor) -> Batch:
        steps = self._read(rows, *self._keys, "style")
        return with_live_codes(self.agent, move(steps, self.device))

    def sample(self, count: int) -> Batch:
        return self.transitions(self.random_rows(count))

    def sample_endings(self, count: int) -> Tensor:
        rows = self._endings
        if len(rows):
            rows = rows[torch.randint(len(rows), (count,))]
        return self._read(rows, "observation")["observation"].to(self.device)
