"""What keeps the discriminator from memorising the demonstrations' frames."""

import torch
from torch import Tensor

from corgail_lightning.core.spaces import Space

SHIFT_GROUP = 32  # Frames that share one shift. A shift for each frame costs ten times as much.


def shift_randomly(frames: Tensor, space: Space, pixels: int) -> Tensor:
    """Roll images by up to `pixels` each way. Other observations stay as they are."""
    if not (space.image_shape and pixels):
        return frames
    axes = (-3, -2) if len(space.shape) == 3 and not space.channels_first else (-2, -1)
    groups = frames.split(SHIFT_GROUP)
    shifts = torch.randint(-pixels, pixels + 1, (len(groups), 2)).tolist()
    return torch.cat([group.roll(by, axes) for group, by in zip(groups, shifts, strict=True)])
