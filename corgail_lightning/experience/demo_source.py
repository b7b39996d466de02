"""The demonstrations as a source of batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from corgail_lightning.core.batch import Batch, move, send
from corgail_lightning.demos import Demonstrations
from corgail_lightning.experience.source import with_live_codes
from corgail_lightning.networks.agent import Agent

SHARE_OF_A_GPU = 0.25  # Of its free memory, that the observations may take.


def _spread(rows: Tensor, limit: int) -> Tensor:
    return rows[:: -(-len(rows) // limit)]


class DemoSource:
    """What a round draws goes to the agent's device.

    Args:
        groups: For each style, the episodes of `demos` to draw from.
        goal_share: Of a `sample`, that is episodes' last steps.
        frames: The observations to stack, if not as many as the agent sees.
    """

    def __init__(
        self,
        demos: Demonstrations,
        groups: Sequence[Iterable[int]],
        agent: Agent,
        goal_share: float = 0.0,
        frames: int | None = None,
    ) -> None:
        self.goal_share = goal_share
        self.agent, blueprint = agent, agent.blueprint
        self.has_actions = demos.actions is not None
        shape, dtype = (demos.steps, *blueprint.actions.shape), blueprint.actions.dtype
        actions = np.zeros(shape, dtype) if demos.actions is None else demos.actions
        self._observations, self._actions = map(torch.from_numpy, (demos.observations, actions))
        self._frames = frames or blueprint.observations.frames
        styles = np.full(len(demos), -1)
        for number, episodes in enumerate(groups):
            styles[list(episodes)] = number
        used = styles >= 0
        ended = used & (False if demos.terminated is None else demos.terminated)
        last_steps = demos.starts + demos.lengths - 1
        self._episode_starts, self._episode_ends, self._styles, self._terminates = (
            torch.from_numpy(values.repeat(demos.lengths))
            for values in (demos.starts, last_steps, styles, ended)
        )
        self.rows = torch.from_numpy(demos.rows(np.flatnonzero(used)))  # In the order of time.
        self._endings = torch.from_numpy(last_steps[ended])
        self.knows_endings = demos.terminated is not None
        self.mean_length = len(self.rows) / int(used.sum())
        self.termination_rate = float(ended.sum() / used.sum())
        self.endings_per_step = float(ended.sum() / len(self.rows))

    @property
    def device(self) -> torch.device:
        return self.agent.style_logits.device

    @contextmanager
    def kept_on(self, device: torch.device) -> Iterator[None]:
        """Inside, observations are drawn from a GPU's own memory, if they fit there with ease."""
        on_host = self._observations
        room = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        if on_host.nbytes < SHARE_OF_A_GPU * room:
            self._observations = on_host.to(device)
        try:
            yield
        finally:
            self._observations = on_host

    def _observe(self, rows: Tensor) -> Tensor:
        """Frames are stacked as they are drawn, so that each is stored once."""
        if self._frames > 1:
            history = rows[:, None] + torch.arange(1 - self._frames, 1)
            rows = history.maximum(self._episode_starts[rows, None])
        places = send(rows.flatten(), self._observations.device)
        return self._observations.index_select(0, places).unflatten(0, rows.shape)

    def by_style(self, limit: int) -> list[Tensor]:
        """At most `limit` observations of each style, evenly spaced, on the host."""
        styles = self._styles[self.rows]
        groups = [self.rows[styles == style] for style in styles.unique()]
        return [self._observe(_spread(rows, limit)) for rows in groups]

    def spread_rows(self, limit: int) -> Tensor:
        """At most `limit` rows, evenly spaced."""
        return _spread(self.rows, limit)

    def ending_rows(self, limit: int) -> Tensor:
        """At most `limit` of the steps that terminated."""
        return _spread(self._endings, limit) if len(self._endings) else self._endings

    def random_rows(self, count: int) -> Tensor:
        return self.rows[torch.randint(len(self.rows), (count,))]

    def decisions(self, rows: Tensor) -> Batch:
        """What the demonstrator saw and did. That is all that cloning needs."""
        steps = {
            "observation": self._observe(rows),
            "action": self._actions[rows],
            "previous_action": self._actions[rows - 1],  # Unused on a first step.
            "first": rows == self._episode_starts[rows],
            "style": self._styles[rows],
        }
        return move(steps, self.device)

    def sample_decisions(self, count: int) -> Batch:
        return self.decisions(self.random_rows(count))

    def following(self, rows: Tensor, steps: int | Tensor = 1) -> Tensor:
        """A later step of each one's episode, or its last where there is none."""
        return (rows + steps).minimum(self._episode_ends[rows])

    def plans(self, rows: Tensor) -> Batch:
        """Decisions, with the observation before each and the `actions` from there on."""
        ahead = self.following(rows[:, None], torch.arange(self.agent.blueprint.plan_steps))
        before = self._observe((rows - 1).maximum(self._episode_starts[rows]))
        more = {"previous_observation": before, "actions": self._actions[ahead]}
        return self.decisions(rows) | move(more, self.device)

    def transitions(self, rows: Tensor) -> Batch:
        """An episode's final observation is not kept, so its last step repeats the one before."""
        steps, ends = self.decisions(rows), self._episode_ends[rows]
        last, terminates = rows == ends, self._terminates[rows]
        outcome = {
            "next_observation": self._observe(self.following(rows)),
            "terminated": last & terminates,
            "truncated": last & ~terminates,
        }
        return with_live_codes(self.agent, steps | move(outcome, self.device))

    def sample(self, count: int) -> Batch:
        rows = self.random_rows(count)
        if self.goal_share:
            rows = torch.where(torch.rand(count) < self.goal_share, self._episode_ends[rows], rows)
        return self.transitions(rows)

    def sample_endings(self, count: int) -> Tensor:
        rows = self._endings
        if len(rows):
            rows = rows[torch.randint(len(rows), (count,))]
        return self._observe(rows).to(self.device)
