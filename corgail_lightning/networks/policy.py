"""The policy pi(a | s, c) and its critic."""

import torch
from torch import Tensor, nn

from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.actions import ActionCodec, make_distribution
from corgail_lightning.networks.encoders import in_style, make_encoder, mlp
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.networks.settings import NetworkSettings


class NormedSiLU(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.silu(nn.functional.layer_norm(inputs, inputs.shape[-1:]))


ACTIVATIONS = {"silu": nn.SiLU, "tanh": nn.Tanh, "normed_silu": NormedSiLU}


class Policy(nn.Module):
    """The code joins after the encoder, so that the mediator can share the encoder's features."""

    def __init__(
        self,
        observations: Space,
        actions: Space,
        style_size: int,
        code_size: int,
        settings: NetworkSettings,
        restored: bool = False,
    ) -> None:
        super().__init__()
        self.normaliser = Normaliser(observations)
        self.codec = ActionCodec(actions)
        self.encoder, self.feature_size = make_encoder(
            observations, settings, style_size or 1, restored
        )
        self.style_size = style_size
        self.make_heads(code_size, settings)

    def make_heads(self, code_size: int, settings: NetworkSettings) -> None:
        hidden, activation = settings.hidden, ACTIVATIONS[settings.activation]
        actions, width = self.codec.space, self.feature_size + self.style_size
        self.actor = mlp(width + code_size, hidden, actions.size, 0.01, activation)
        self.critic = mlp(width, hidden, 1, 1.0, activation)
        self.distribution = make_distribution(actions, settings.log_std, settings.squash)

    def hidden_layers(self) -> list[nn.Module]:
        return [self.encoder, self.actor[:-1], self.critic[:-1]]

    def features(self, observation: Tensor) -> Tensor:
        return self.encoder(self.normaliser(observation)).float()

    def _inputs(self, features: Tensor, code: Tensor) -> Tensor:
        return torch.cat([in_style(self.encoder, features, code[:, : self.style_size]), code], -1)

    def forward(self, features: Tensor, code: Tensor) -> Tensor:
        """The parameters of the action distribution."""
        return self.actor(self._inputs(features, code)).float()

    def value(self, features: Tensor, code: Tensor) -> Tensor:
        """It reads the held part of the code, which the next state shares, and not the rest."""
        if self.style_size:
            features = self._inputs(features, code[:, : self.style_size])
        return self.critic(features).float()[:, 0]

    def log_prob(self, features: Tensor, code: Tensor, sample: Tensor) -> Tensor:
        return self.distribution.log_prob(self(features, code), sample)
