"""Encoders from outside this package: a user's own, and timm's pretrained ones."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.naming import import_named, name_of
from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.normaliser import NORMALISED_LIMIT

TIMM = "timm:"


def _batch_shape(space: Space) -> tuple[int, ...]:
    """Of one row. Stacked frames lie side by side along its first axis."""
    if space.image_shape:
        return space.image_shape
    if space.discrete or not space.shape:
        return (space.size,)
    return (space.frames * space.shape[0], *space.shape[1:])


def seen_space(space: Space) -> gym.Space[Any]:
    """The observations as an encoder gets them: normalised, in float32, with channels first."""
    if space.parts:
        return _dict_space(space.nest({key: seen_space(part) for key, part in space.parts.items()}))
    in_unit_range = space.image_shape or space.discrete
    low, high = (0, 1) if in_unit_range else (-NORMALISED_LIMIT, NORMALISED_LIMIT)
    return gym.spaces.Box(low, high, _batch_shape(space), np.float32)


def _dict_space(tree: Any) -> gym.Space[Any]:
    if not isinstance(tree, dict):
        return tree
    return gym.spaces.Dict({key: _dict_space(member) for key, member in tree.items()})


class Foreign(nn.Module):
    """Keeps its layers in evaluation mode, even while their weights are trained.

    Dropout and BatchNorm would otherwise give an observation other features in an update than it
    had in the rollout, which PPO would read as a change of policy.
    """

    def train(self, mode: bool = True) -> "Foreign":
        super().train(False)
        self.training = mode
        return self


class OwnEncoder(Foreign):
    """Runs `encoder(seen_space(space))` on batches from that space."""

    def __init__(self, space: Space, encoder: Any) -> None:
        super().__init__()
        self.space = space
        self.network = _build(encoder, seen_space(space))
        self.train()
        try:
            with torch.no_grad():  # It also gives lazy layers their weights.
                self.size: int = self(torch.zeros(2, space.size)).view(2, -1).shape[1]
        except (RuntimeError, TypeError, LookupError, AttributeError, ValueError) as error:
            raise UserError(
                f"network.encoder {name_of(encoder)!r} must map a batch from {seen_space(space)} "
                f"to a tensor of features, but: {error}"
            ) from error

    def forward(self, inputs: Tensor) -> Tensor:
        spaces = self.space.parts or {"": self.space}
        pieces = inputs.flatten(1).split([part.size for part in spaces.values()], dim=1)
        # Copies, because the members of a queue share `inputs`, and a layer may work in place.
        batch = {
            key: piece.unflatten(1, _batch_shape(part)).to(
                torch.float32, copy=True, memory_format=torch.contiguous_format
            )
            for (key, part), piece in zip(spaces.items(), pieces, strict=True)
        }
        return self.network(self.space.nest(batch) if self.space.parts else batch[""]).flatten(1)


def _build(encoder: Any, space: gym.Space[Any]) -> nn.Module:
    if isinstance(encoder, nn.Module):
        raise UserError(
            "network.encoder is a network, but each player needs its own. Give its class, or a "
            "function of the observation space that returns a new one."
        )
    supply = "To load a run whose encoder cannot be imported, use load_policy(path, encoder=Mine)."
    try:
        make = import_named(encoder, "network.encoder")
    except UserError as error:
        raise UserError(f"{error}. {supply}") from error
    try:
        network = make(space)
    except TypeError as error:
        raise UserError(
            f"network.encoder {name_of(encoder)!r} must take the observation space as its one "
            f"argument: {error}. {supply}"
        ) from error
    if not isinstance(network, nn.Module):
        raise UserError(f"network.encoder {name_of(encoder)!r} must return a torch.nn.Module.")
    return network


class TimmBackbone(Foreign):
    """A timm model's feature maps, flattened. They are not pooled, because control needs positions.

    Args:
        restored: The weights will come from a checkpoint, so nothing is downloaded.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, image_shape: tuple[int, int, int], restored: bool) -> None:
        super().__init__()
        try:
            import timm
        except ImportError as error:
            raise UserError(f"network.encoder is {TIMM + name!r}: pip install timm") from error
        channels = image_shape[0]
        try:
            if not timm.is_model(name):  # timm would read some names as places to fetch from.
                raise RuntimeError("there is no such model. timm.list_pretrained() lists them")
            self.network: Any = timm.create_model(
                name, pretrained=not restored, num_classes=0, in_chans=channels
            )
        except (RuntimeError, OSError) as error:
            raise UserError(f"network.encoder is {TIMM + name!r}, but: {error}") from error
        trained_on = self.network.pretrained_cfg
        self.resized = trained_on["input_size"][1:] if trained_on.get("fixed_input_size") else None
        for statistic in ("mean", "std"):
            values = torch.tensor(trained_on[statistic])
            values = values if channels == len(values) else values.mean().repeat(channels)
            self.register_buffer(statistic, values[:, None, None])
        self.train()
        with torch.no_grad():
            self.size: int = math.prod(self(torch.zeros(1, *image_shape)).shape)

    def forward(self, images: Tensor) -> Tensor:
        if self.resized:
            images = nn.functional.interpolate(images, self.resized, mode="bilinear")
        return self.network.forward_features((images - self.mean) / self.std).flatten(1)
