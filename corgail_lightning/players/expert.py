"""The demonstrations as a source of training batches."""

import torch
from torch import Tensor

from corgail_lightning.batch import Batch, move, take
from corgail_lightning.demos import Demonstrations
from corgail_lightning.networks.agent import Agent


class ExpertData:
    """Demonstrations stay in host memory; only what a round draws goes to the device."""

    def __init__(self, demos: Demonstrations) -> None:
        actions = torch.from_numpy(demos.actions)
        first = torch.zeros(len(actions), dtype=torch.bool)
        first[demos.starts] = True
        self.steps: Batch = {
            "observation": torch.from_numpy(demos.observations),
            "action": actions,
            "previous_action": actions.roll(1, 0),  # Unused on a first step, whose code is zero.
            "first": first,
        }
        self._last_steps = torch.from_numpy((demos.starts + demos.lengths - 1)[demos.terminated])
        self.termination_rate = float(demos.terminated.mean())

    def draw(self, count: int, device: torch.device) -> Batch:
        return move(take(self.steps, torch.randint(len(self.steps["first"]), (count,))), device)

    @torch.no_grad()
    def draw_with_codes(self, count: int, agent: Agent, device: torch.device) -> Batch:
        """Codes come from the live mediator. Borrowed ones would give the expert away."""
        steps = self.draw(count, device)
        if agent.mediator is None:
            return {**steps, "code": torch.empty(count, 0, device=device)}
        features = agent.policy.features(steps["observation"])
        code, _ = agent.mediate(features, steps["previous_action"], steps["first"])
        return {**steps, "code": code}

    def draw_endings(self, count: int, device: torch.device) -> Tensor:
        """States from just before a termination; none if the expert never terminates."""
        rows = self._last_steps
        if len(rows):
            rows = rows[torch.randint(len(rows), (count,))]
        return self.steps["observation"].index_select(0, rows).to(device)
