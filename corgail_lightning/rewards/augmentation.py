"""What keeps the discriminator from memorising the demonstrations' frames."""

import math

import torch
from torch import Tensor

from corgail_lightning.core.spaces import Space

SHIFT_GROUP = 32  # Frames that share one shift. A shift for each frame costs ten times as much.


def shift_randomly(frames: Tensor, space: Space, pixels: int) -> Tensor:
    """Roll images by up to `pixels` each way. Other observations stay as they are."""
    if space.parts and space.has_images and pixels:
        return _shift_parts(frames, space, pixels)
    if not (space.image_shape and pixels):
        return frames
    axes = (-3, -2) if len(space.shape) == 3 and not space.channels_first else (-2, -1)
    groups = frames.split(SHIFT_GROUP)
    shifts = torch.randint(-pixels, pixels + 1, (len(groups), 2)).tolist()
    return torch.cat([group.roll(by, axes) for group, by in zip(groups, shifts, strict=True)])


def _shift_parts(packed: Tensor, space: Space, pixels: int) -> Tensor:
    """Each uint8 image among a Dict's parts, which travel as one row of bytes."""
    parts = space.parts.values()
    sizes = [math.prod(part.shape) * getattr(torch, part.dtype).itemsize for part in parts]
    pieces = list(packed.split([*sizes, packed.shape[-1] - sum(sizes)], -1))
    for place, part in enumerate(parts):
        if part.image_shape and part.dtype == "uint8":
            shifted = shift_randomly(pieces[place].unflatten(-1, part.shape), part, pixels)
            pieces[place] = shifted.flatten(-len(part.shape))
    return torch.cat(pieces, -1)
