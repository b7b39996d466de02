"""The demonstrations as a source of training batches."""

import numpy as np
import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, move
from corgail_lightning.demos import Demonstrations
from corgail_lightning.networks.agent import Agent, Blueprint


class ExpertData:
    """Demonstrations stay in host memory; only what a round draws goes to the device."""

    def __init__(self, demos: Demonstrations, blueprint: Blueprint) -> None:
        self.observations = torch.from_numpy(demos.observations)
        self.has_actions = demos.actions is not None
        shape, dtype = (demos.steps, *blueprint.actions.shape), blueprint.actions.dtype
        actions = np.zeros(shape, dtype) if demos.actions is None else demos.actions
        self._actions = torch.from_numpy(actions)
        self._frames = blueprint.observations.frames
        self._episode_starts = torch.from_numpy(demos.starts.repeat(demos.lengths))
        styles = np.zeros(len(demos), np.int64)
        for number, style in enumerate(blueprint.styles):
            styles[style.episodes] = number
        self._styles = torch.from_numpy(styles.repeat(demos.lengths))
        known = demos.terminated
        ended = np.zeros(len(demos), dtype=bool) if known is None else known
        self._last_steps = torch.from_numpy((demos.starts + demos.lengths - 1)[ended])
        self.termination_rate = float(ended.mean())
        self.endings_per_step = float(ended.sum() / demos.steps)

    def _observe(self, rows: Tensor) -> Tensor:
        """Frames are stacked as they are drawn, so that each is stored once."""
        if self._frames == 1:
            return self.observations.index_select(0, rows)
        history = rows[:, None] + torch.arange(1 - self._frames, 1)
        history = history.maximum(self._episode_starts[rows, None])
        return self.observations.index_select(0, history.flatten()).unflatten(0, history.shape)

    def by_style(self, limit: int) -> list[Tensor]:
        """At most `limit` observations of each style, evenly spaced."""
        groups = [(self._styles == style).nonzero()[:, 0] for style in self._styles.unique()]
        return [self._observe(rows[:: -(-len(rows) // limit)]) for rows in groups]

    def draw(self, count: int, device: torch.device) -> Batch:
        rows = torch.randint(len(self._actions), (count,))
        steps = {
            "observation": self._observe(rows),
            "action": self._actions[rows],
            "previous_action": self._actions[rows - 1],  # Unused on a first step.
            "first": rows == self._episode_starts[rows],
            "style": self._styles[rows],
        }
        return move(steps, device)

    @torch.no_grad()
    def draw_with_codes(self, count: int, agent: Agent, device: torch.device) -> Batch:
        """Codes come from the live mediator. Borrowed ones would give the expert away."""
        steps = self.draw(count, device)
        unread = torch.empty(count, 0, device=device)
        features = unread if agent.mediator is None else agent.policy.features(steps["observation"])
        code, _ = agent.mediate(features, steps["previous_action"], steps["first"], steps["style"])
        return {**steps, "code": code}

    def draw_endings(self, count: int, device: torch.device) -> Tensor:
        """States from just before a termination; none if the expert never terminates."""
        rows = self._last_steps
        if len(rows):
            rows = rows[torch.randint(len(rows), (count,))]
        return self._observe(rows).to(device)
