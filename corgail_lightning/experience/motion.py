"""What a motion prior judges: a part of the observation, over the latest few steps."""

from dataclasses import dataclass

import torch
from torch import Tensor

from corgail_lightning.core.spaces import Space
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.experience.source import Rollout
from corgail_lightning.networks.agent import Agent
from corgail_lightning.networks.normaliser import Normaliser


@dataclass
class Motion:
    """The `normaliser`'s space is the part, stacked over the window. The `demos` give that too.

    Args:
        columns: The part's, in a flattened observation; None stands for all.
    """

    demos: DemoSource
    normaliser: Normaliser
    columns: list[int] | None


class Windows:
    """Gives each step of consecutive rollouts as an element of `space`."""

    def __init__(self, space: Space, columns: list[int] | None, agent: Agent) -> None:
        self._space, self._columns = space, columns
        self._stacked = agent.blueprint.observations.frames > 1
        self._latest: Tensor | None = None  # Each environment's last window.

    def __call__(self, rollout: Rollout) -> Tensor:
        """An episode's first observation stands for those before it."""
        space, first = self._space, rollout.steps["first"].view(rollout.num_envs, -1)
        seen = rollout.steps["observation"]
        seen = seen[:, -1] if self._stacked else seen
        seen = seen if self._columns is None else seen.flatten(1)[:, self._columns]
        if space.frames == 1:
            return seen
        seen, windows = seen.unflatten(0, first.shape), []
        for time in range(first.shape[1]):
            window = seen[:, time, None].expand(-1, *space.stacked_shape)
            if self._latest is not None and len(self._latest) == len(window):
                going = torch.cat([self._latest[:, 1:].to(window.device), window[:, :1]], 1)
                starts = first[:, time].view(-1, *[1] * (window.dim() - 1))
                window = torch.where(starts, window, going)
            self._latest = window
            windows.append(window)
        return torch.stack(windows, 1).flatten(0, 1)
