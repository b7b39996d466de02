"""The queue of policies (Alg. 2), with the samples that stand in for their play."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, draw, join, move, select, size, subsample
from corgail_lightning.core.settings import GameSettings
from corgail_lightning.experience.mixed_strategy import MixedStrategy
from corgail_lightning.experience.source import TRANSITION
from corgail_lightning.maths.weights import apportion
from corgail_lightning.networks.agent import Agent

# A policy's rollout: its "steps", and the "endings", which are the states before terminations.
Sample = dict[str, Batch]


def draw_mixture(batches: Sequence[Batch], weights: Sequence[float], count: int) -> Batch:
    """`count` rows from the non-empty batches, in proportion to their weights."""
    weights = [weight * bool(size(batch)) for batch, weight in zip(batches, weights, strict=True)]
    counts = apportion(weights, count) if sum(weights) else [0] * len(weights)
    parts = [draw(batch, rows) for batch, rows in zip(batches, counts, strict=True) if rows]
    return join(parts) if parts else {key: value[:0] for key, value in batches[0].items()}


class PolicyQueue(MixedStrategy[Agent]):
    """Each frozen policy keeps a sample of its last rollout, so the queue costs no steps."""

    live_sample: Sample

    def __init__(self, agent: Agent, settings: GameSettings) -> None:
        super().__init__(agent, settings)
        self.sample_size = settings.sample_size
        self.frozen_samples: list[Sample] = []

    @property
    def samples(self) -> list[Sample]:
        return [self.live_sample, *self.frozen_samples]

    def observe(self, steps: Batch, keys: Sequence[str] = TRANSITION) -> None:
        """Keep `keys` of the live policy's latest rollout."""
        rows = steps["terminated"].nonzero()[:, 0]
        endings = {"observation": steps["observation"].index_select(0, rows)}
        self.live_sample = {"steps": select(steps, *keys), "endings": endings}

    def freeze(self, live: Agent) -> None:
        """Add the live policy and its sample, evicting the oldest from a full queue."""
        if len(self.slots):
            super().freeze(live)
            kept = {name: subsample(b, self.sample_size) for name, b in self.live_sample.items()}
            self.frozen_samples = [kept, *self.frozen_samples][: len(self.order)]

    def sample(self, count: int) -> Batch:
        return draw_mixture([sample["steps"] for sample in self.samples], self.weights, count)

    def sample_endings(self, count: int) -> Tensor:
        endings = [sample["endings"] for sample in self.samples]
        return draw_mixture(endings, self.weights, count)["observation"]

    def move_samples(self, device: torch.device) -> None:
        self.frozen_samples = [
            {name: move(batch, device) for name, batch in sample.items()}
            for sample in self.frozen_samples
        ]

    def get_extra_state(self) -> Any:
        return {**super().get_extra_state(), "samples": self.frozen_samples}

    def set_extra_state(self, state: Any) -> None:
        super().set_extra_state(state)
        self.frozen_samples = state["samples"]
