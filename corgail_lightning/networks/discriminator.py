"""The discriminator D(s, a, c). A higher score means more like the expert."""

import torch
from torch import Tensor, nn

from corgail_lightning.core.batch import Batch
from corgail_lightning.networks.actions import ActionCodec
from corgail_lightning.networks.agent import Blueprint
from corgail_lightning.networks.encoders import in_style, make_encoder, mlp
from corgail_lightning.networks.features import (
    FOURIER_FEATURES,
    FourierFeatures,
    Thumbnail,
    state_action_features,
)
from corgail_lightning.networks.normaliser import Normaliser

Inputs = tuple[Tensor, Tensor, Tensor]


class Discriminator(nn.Module):
    """Scores steps, and with a second head scores endings by the state before the last action.

    Args:
        sees_actions: False for demonstrations without actions. Only a code's style is then seen,
            because the mediator needs the previous action to give the expert the rest.
    """

    encoder: nn.Module
    step_head: nn.Sequential
    ending_head: nn.Module

    def __init__(self, blueprint: Blueprint, sees_actions: bool) -> None:
        super().__init__()
        self.sees_actions = sees_actions
        self.style_size = blueprint.style_size
        self.normaliser = Normaliser(blueprint.observations)
        self.codec = ActionCodec(blueprint.actions)

    def inputs(self, steps: Batch) -> Inputs:
        """State, action and code as floats. Every member of a queue takes the same ones."""
        return self.normaliser(steps["observation"]), *self.context(steps)

    def context(self, steps: Batch) -> tuple[Tensor, Tensor]:
        """The action and the code, as far as they are seen."""
        action, code = self.codec(steps["action"]), steps["code"]
        if self.sees_actions:
            return action, code
        held = torch.arange(code.shape[1], device=code.device) < self.style_size
        return torch.full_like(action, 1 / action.shape[1]), code * held

    def forward(self, state: Tensor, action: Tensor, code: Tensor) -> Tensor:
        return self.score_steps(self.encoder(state), action, code)

    def score_steps(self, features: Tensor, action: Tensor, code: Tensor) -> Tensor:
        raise NotImplementedError

    def score_endings(self, features: Tensor) -> Tensor:
        return self.ending_head(features).float()[:, 0]


class NetworkDiscriminator(Discriminator):
    """A discrete action picks among the outputs; a continuous action is an input."""

    def __init__(self, blueprint: Blueprint, sees_actions: bool = True) -> None:
        super().__init__(blueprint, sees_actions)
        actions, hidden = blueprint.actions, blueprint.network.hidden
        self.encoder, width = make_encoder(
            blueprint.observations, blueprint.network, self.style_size or 1, blueprint.restored
        )
        inputs = width + blueprint.code_width + (0 if actions.discrete else actions.size)
        self.step_head = mlp(inputs, hidden, actions.size if actions.discrete else 1, 0.1, nn.ReLU)
        self.ending_head = mlp(width, hidden, 1, 0.1, nn.ReLU)

    def score_steps(self, features: Tensor, action: Tensor, code: Tensor) -> Tensor:
        features = in_style(self.encoder, features, code[:, : self.style_size])
        if self.codec.space.discrete:
            return (self.step_head(torch.cat([features, code], -1)).float() * action).sum(-1)
        return self.step_head(torch.cat([features, action, code], -1)).float()[:, 0]


class KernelDiscriminator(Discriminator):
    """The reproducing-kernel reward of Chen et al.: theta . g(psi(s, a))."""

    def __init__(self, blueprint: Blueprint, sees_actions: bool = True) -> None:
        super().__init__(blueprint, sees_actions)
        self.encoder = thumbnail = Thumbnail(blueprint.observations)
        self.step_head = _kernel_head(
            thumbnail.size + blueprint.actions.size + blueprint.code_width
        )
        self.ending_head = _kernel_head(thumbnail.size)

    def score_steps(self, features: Tensor, action: Tensor, code: Tensor) -> Tensor:
        return self.step_head(state_action_features(features, action, code)).float()[:, 0]

    def score_endings(self, features: Tensor) -> Tensor:
        return super().score_endings(state_action_features(features))


def _kernel_head(inputs: int) -> nn.Sequential:
    theta = nn.Linear(FOURIER_FEATURES, 1, bias=False)
    nn.init.zeros_(theta.weight)
    return nn.Sequential(FourierFeatures(inputs), theta)


DISCRIMINATORS: dict[str, type[NetworkDiscriminator | KernelDiscriminator]] = {
    "network": NetworkDiscriminator,
    "kernel": KernelDiscriminator,
}
