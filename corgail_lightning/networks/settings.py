"""The networks' options."""

from dataclasses import dataclass
from typing import Literal

from corgail_lightning.core.options import choice, number


@dataclass(frozen=True)
class NetworkSettings:
    """The shape of the policy and the discriminator.

    Args:
        encoder: The CNN that reads images; or `flat`, to hand observations straight to the heads;
            or `whitened`, to decorrelate them first.
        features: Width of a CNN's output.
        hidden: Widths of the hidden layers in each head.
        activation: The policy's and the critic's, between those layers.
        log_std: Initial log standard deviation of continuous actions, with bounds at -1 and 1.
        frame_stack: How many of the latest observations the networks see.
    """

    encoder: Literal["flat", "whitened", "nature", "compact", "impala"] = choice()
    features: int = number(1)
    hidden: list[int] = number(1)
    log_std: float = number(-10, 3)
    frame_stack: int = number(1)
    activation: Literal["silu", "tanh"] = choice()
