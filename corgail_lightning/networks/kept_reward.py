"""The reward that outlives a run: a mixture of its discriminators (Eq. 2)."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.agent import Blueprint
from corgail_lightning.networks.discriminator import (
    DISCRIMINATORS,
    Discriminator,
    NetworkDiscriminator,
)

HORIZON = 100  # An ending weighs as much as this many steps, as it would at a discount of 0.99.
STRAYING = 2.0
MARGIN = 2.0  # The reward is nearly linear in the score, until that is this far below the expert's.
_AT_NO_LEAD = math.log1p(math.exp(MARGIN))


class MixedHeads(nn.Module):
    """The weighted sum of some ReLU networks of one shape, in one product for each layer."""

    def __init__(self, heads: Sequence[Any], shares: Sequence[float]) -> None:
        super().__init__()
        self.count = len(heads)
        layers = [
            (
                torch.stack([layer.weight.detach().T for layer in same]),
                torch.stack([layer.bias.detach()[None] for layer in same]),
            )
            for same in zip(*(head[::2] for head in heads), strict=True)
        ]
        for tensor in layers[-1]:
            tensor.mul_(torch.tensor(shares).view(-1, 1, 1))
        self.names = [(f"weight{number}", f"bias{number}") for number in range(len(layers))]
        for names, tensors in zip(self.names, layers, strict=True):
            for name, tensor in zip(names, tensors, strict=True):
                self.register_buffer(name, tensor)

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs.expand(self.count, -1, -1)
        for number, (weight, bias) in enumerate(self.names):
            values = values.relu() if number else values
            values = torch.baddbmm(getattr(self, bias), values, getattr(self, weight))
        return values.sum(0)


def _merged(members: list[Discriminator], shares: list[float]) -> tuple[list[Any], list[float]]:
    """Members whose encoder has no weights differ only in their heads, and so become one."""
    first: Any = members[0]
    if not isinstance(first, NetworkDiscriminator) or list(first.encoder.parameters()):
        return members, shares
    merged = deepcopy(first)
    for head in ("step_head", "ending_head"):
        setattr(merged, head, MixedHeads([getattr(each, head) for each in members], shares))
    return [merged], [1.0]


class KeptReward(nn.Module):
    """docs/rewards.md gives the formula. It reads what its discriminators did, for one style.

    Args:
        saved: What `rewards.keeping.keep` gives.
        encoder: Takes the place of the one that `saved` names.

    Attributes:
        task: As `blueprint`, but with the environment's whole observation.
    """

    usual_code: Tensor
    action_mean: Tensor
    action_std: Tensor

    def __init__(self, saved: Mapping[str, Any], style: int = 0, encoder: Any = None) -> None:
        super().__init__()
        self.blueprint = blueprint = Blueprint.from_dict(saved["blueprint"], encoder)
        self.task = replace(blueprint, observations=Space.from_dict(saved["observations"]))
        self.columns: list[int] | None = saved["columns"]
        self.termination_rate: float | None = saved["termination_rate"]
        with torch.random.fork_rng(devices=[]):
            template = DISCRIMINATORS[saved["model"]](blueprint, saved["sees_actions"])
        members: list[Discriminator] = [deepcopy(template) for _ in saved["members"]]
        for member, weights in zip(members, saved["members"], strict=True):
            member.load_state_dict(weights)
        members, shares = _merged(members, saved["shares"])
        self.members = nn.ModuleList(members)
        self._mixture = list(zip(members, shares, strict=True))  # Quicker to read than a module.
        # The part of a code that is drawn at each step takes its usual value, zero.
        held = torch.arange(blueprint.code_width) == (style if blueprint.style_size else -1)
        self.register_buffer("usual_code", held.float()[None])
        self._straying = STRAYING * (not blueprint.observations.has_images)
        for name, values in zip(("action_mean", "action_std"), saved["actions"], strict=True):
            self.register_buffer(name, values.clone())
        usual: list[float] = saved["usual"][style] if saved["usual"] else [0.0, 0.0]
        self.usual_step, self.usual_ending = usual  # The expert's mean scores.
        self.requires_grad_(False)

    def _nearness(self, z_scores: Tensor) -> Tensor:
        """It falls as the z-scores grow, so that states which no member has seen pay little."""
        norm = torch.linalg.vector_norm(z_scores, dim=1)
        return norm.add_(z_scores.shape[1] ** 0.5).log_().mul_(-self._straying)

    def step_scores(self, observation: Tensor, action: Tensor) -> Tensor:
        first, code = self._mixture[0][0], self.usual_code.expand(action.shape[0], -1)
        steps = {"observation": observation, "action": first.codec.clipped(action), "code": code}
        inputs = first.inputs(steps)
        z_scores = inputs[0].flatten(1)
        if first.sees_actions:
            z_scores = torch.cat([z_scores, (inputs[1] - self.action_mean) / self.action_std], 1)
        scores = self._nearness(z_scores)
        for member, share in self._mixture:
            scores.add_(member.forward(*inputs), alpha=share)
        return scores

    def ending_scores(self, observation: Tensor) -> Tensor:
        state = self._mixture[0][0].normaliser(observation)
        scores = [share * each.score_endings(each.encoder(state)) for each, share in self._mixture]
        return torch.stack([self._nearness(state.flatten(1)), *scores]).sum(0)

    def forward(self, observation: Tensor, action: Tensor, terminated: Tensor | None) -> Tensor:
        """`terminated` may be None if no step did."""
        lead = self.step_scores(observation, action).add_(MARGIN - self.usual_step)
        rate = self.termination_rate
        paid = nn.functional.softplus(lead).mul_((1 - (rate or 0)) / (_AT_NO_LEAD * HORIZON))
        if rate:  # Ending is no loss here, so steps may cost, and keep their slope however poor.
            paid.add_(lead.sub_(MARGIN), alpha=rate / (MARGIN * HORIZON))
        if terminated is None or rate == 0:
            return paid
        if rate is None:  # Nobody knows how the expert ended, so the last step is taken to last.
            return torch.where(terminated, paid * HORIZON, paid)
        # An ending like the expert's earns 1. With nothing for it, an agent may as well hover.
        ending = 1 + self.ending_scores(observation) - self.usual_ending
        return paid + terminated * rate * ending.clamp(-1.0, 1.0)
