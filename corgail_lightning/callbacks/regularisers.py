"""Follow the perturbed leader, and follow the regularised leader.

Eq. 4 and 5 add a term to a sum of losses over t rounds. Training steps on the mean, so the term is
divided by t. As part of the loss, it is right under gradient scaling and DDP.
"""

from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from corgail_lightning.callbacks.base import GameCallback
from corgail_lightning.core.options import check_number
from corgail_lightning.loop import RoundModule

REGULARISED = ("policy", "discriminator")


def _regularised(module: RoundModule) -> list[str]:
    return [player for player in REGULARISED if player in module.descents]


def _flat_weights(module: RoundModule, player: str) -> Tensor:
    return torch.cat([weight.flatten() for weight in module.descents[player].weights])


class FTPLNoise(GameCallback):
    """Eq. 5: adds -sigma . theta / t to each loss, with exponential sigma drawn anew each round.

    Args:
        scale: The expected norm of sigma, as a share of the player's last gradient's.
        centred: Subtract sigma's mean, which would push every weight the same way.
    """

    def __init__(self, scale: float = 0.01, centred: bool = True) -> None:
        check_number("FTPLNoise's scale", scale, 0, whole=False)
        self.scale, self.centred = scale, centred
        self.noise: dict[str, Tensor] = {}
        self._norms: dict[str, Tensor] = {}

    def on_train_start(self, trainer: Trainer, module: RoundModule) -> None:
        self.noise = {}  # An earlier fit's may be on another device.

    def on_train_batch_start(self, trainer: Trainer, module: RoundModule, *_: Any) -> None:
        # The seed and the (already averaged) gradients are shared, so every rank draws the same.
        generator = torch.Generator(module.device).manual_seed(module.seed + module.round)
        for player in _regularised(module):
            count = sum(weight.numel() for weight in module.descents[player].weights)
            norm = torch.as_tensor(self._norms.get(player, 0.0), device=module.device)
            uniform = torch.rand(count, generator=generator, device=module.device)
            sigma = -(1 - uniform).log()  # Several times faster than exponential_.
            sigma = sigma - 1 if self.centred else sigma / 2**0.5  # Either has a mean square of 1.
            size = norm * self.scale / count**0.5 / max(1, module.game_round)
            # In place, because a traced step holds on to it.
            self.noise.setdefault(player, sigma).copy_(sigma * size)

    def perturb_loss(self, module: RoundModule, player: str, loss: Tensor) -> Tensor:
        if player not in self.noise:
            return loss
        return loss - self.noise[player].dot(_flat_weights(module, player))

    def on_train_batch_end(self, trainer: Trainer, module: RoundModule, *_: Any) -> None:
        if module.playing:  # A gradient that overflowed in 16-mixed measures nothing.
            self._norms = {
                player: module.descents[player].gradient_norm.nan_to_num(0, 0)
                for player in _regularised(module)
            }

    def state_dict(self) -> dict[str, Any]:
        return {"norms": self._norms}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._norms = state_dict["norms"]


class FTRLPenalty(GameCallback):
    """Eq. 4: adds strength * t^(alpha - 1) * |theta|^2 to each loss.

    Args:
        strength: The weight in the first round.
        alpha: Over the sum of losses, the weight grows as t^alpha.
    """

    def __init__(self, strength: float = 1e-4, alpha: float = 0.5) -> None:
        check_number("FTRLPenalty's strength", strength, 0, whole=False)
        check_number("FTRLPenalty's alpha", alpha, 0, 1, whole=False)
        self.strength, self.alpha = strength, alpha

    def on_train_start(self, trainer: Trainer, module: RoundModule) -> None:
        self._weight = torch.zeros((), device=module.device)  # An input to compiled steps.

    def on_train_batch_start(self, trainer: Trainer, module: RoundModule, *_: Any) -> None:
        weight = self.strength * module.game_round ** (self.alpha - 1) if module.playing else 0.0
        self._weight.fill_(weight)

    def perturb_loss(self, module: RoundModule, player: str, loss: Tensor) -> Tensor:
        if player not in REGULARISED:
            return loss
        return loss + self._weight * _flat_weights(module, player).square().sum()
