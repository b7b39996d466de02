"""What keeps a network from memorising the demonstrations' frames."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from corgail_lightning.core.spaces import Space

SHIFT_GROUP = 32  # Frames that share one shift. A shift for each frame costs ten times as much.
MID_GREY = 128


def shift_randomly(frames: Tensor, space: Space, pixels: int) -> Tensor:
    """Roll images by up to `pixels` each way. Other observations stay as they are."""
    return _on_images(partial(_shift, pixels), frames, space) if pixels else frames


def recolour_randomly(frames: Tensor, space: Space, spread: float) -> Tensor:
    """Mix each uint8 image's channels by the identity matrix plus noise of this `spread`."""
    return _on_images(partial(_recolour, spread), frames, space) if spread else frames


def _shift(pixels: int, frames: Tensor, space: Space) -> Tensor:
    axes = (-3, -2) if len(space.shape) == 3 and not space.channels_first else (-2, -1)
    groups = frames.split(SHIFT_GROUP)
    shifts = torch.randint(-pixels, pixels + 1, (len(groups), 2)).tolist()
    return torch.cat([group.roll(by, axes) for group, by in zip(groups, shifts, strict=True)])


def _recolour(spread: float, frames: Tensor, space: Space) -> Tensor:
    if space.float_image:
        return frames
    if len(space.shape) == 2:
        images = frames[..., None]
    else:
        images = frames.movedim(-3, -1) if space.channels_first else frames
    count, channels, device = len(images), images.shape[-1], images.device
    noise = torch.randn(count, channels, channels, device=device)
    mixing = torch.eye(channels, device=device) + spread * noise
    mixed = torch.is_autocast_enabled(device.type)
    dtype = torch.get_autocast_dtype(device.type) if mixed else torch.float32
    pixels = images.reshape(count, -1, channels).to(dtype).sub_(MID_GREY) @ mixing
    changed = pixels.add_(MID_GREY).clamp_(0, 255).to(torch.uint8).view(images.shape)
    return changed.movedim(-1, -3) if space.channels_first else changed.view(frames.shape)


def _on_images(change: Callable[[Tensor, Space], Tensor], frames: Tensor, space: Space) -> Tensor:
    """The image, or each uint8 image among a Dict's parts, which travel as one row of bytes."""
    if not (space.parts and space.has_images):
        return change(frames, space) if space.image_shape else frames
    sizes = [part.byte_size for part in space.parts.values()]
    pieces = list(frames.split([*sizes, frames.shape[-1] - sum(sizes)], -1))
    for place, part in enumerate(space.parts.values()):
        if part.image_shape and part.dtype == "uint8":
            changed = change(pieces[place].unflatten(-1, part.shape), part)
            pieces[place] = changed.flatten(-len(part.shape))
    return torch.cat(pieces, -1)
