"""The networks' options."""

from dataclasses import dataclass
from typing import Any, Literal

from corgail_lightning.core.options import Whole, choice, number


@dataclass(frozen=True)
class NetworkSettings:
    """The shape of the policy and the discriminator.

    Args:
        encoder: The CNN that reads images; or `flat`, to hand observations straight to the heads;
            or `whitened`, to decorrelate them first; or a pretrained `timm:NAME`; or your own, as
            `module:Class` or the class itself, where Class(observation_space) gives features.
        features: Width of a CNN's output.
        resolution: Our CNNs average a larger image down by a whole factor, to at least this many
            pixels on its shorter side; 0 leaves it whole.
        hidden: Widths of the hidden layers in each head.
        activation: The policy's and the critic's, between those layers.
        log_std: Initial log standard deviation of continuous actions, whose range is -1 to 1.
        frame_stack: How many of the latest observations the networks see.
        freeze_encoder: Leave the encoder's weights as they start.
        squash: Bring continuous actions into range with tanh, and not by clipping.
    """

    encoder: Any = choice("flat", "whitened", "nature", "compact", "pooled", "impala")
    features: Whole = number(1)
    hidden: list[Whole] = number(1)
    log_std: float = number(-10, 3)
    frame_stack: Whole = number(1)
    activation: Literal["silu", "tanh", "normed_silu"] = choice()
    freeze_encoder: bool = choice()
    squash: bool = choice()
    resolution: Whole = number()
