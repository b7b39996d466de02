"""What keeps the discriminator from memorising the demonstrations' frames."""

import torch
from torch import Tensor

from corgail_lightning.networks.spaces import Space
from corgail_lightning.settings import DiscriminatorSettings

SHIFT_GROUP = 32  # Frames that share one shift. A shift for each frame costs ten times as much.
PATCHES = 4  # Along each side of a frame.


def _axes(space: Space) -> tuple[int, int]:
    """Those of height and width, in a batch of raw images."""
    return (-3, -2) if len(space.shape) == 3 and not space.channels_first else (-2, -1)


def shift_randomly(frames: Tensor, space: Space, pixels: int) -> Tensor:
    """Roll images by up to `pixels` each way."""
    groups = frames.split(SHIFT_GROUP)
    shifts = torch.randint(-pixels, pixels + 1, (len(groups), 2)).tolist()
    return torch.cat([g.roll(by, _axes(space)) for g, by in zip(groups, shifts, strict=True)])


def mask_randomly(frames: Tensor, space: Space, share: float) -> Tensor:
    """Black out each patch of each image with probability `share`."""
    down, across = _axes(space)
    shape = [len(frames)] + [1] * (frames.dim() - 1)
    shape[down] = shape[across] = PATCHES
    kept = torch.rand(shape, device=frames.device) >= share
    if across != -1:  # Broadcasting over colours is slow.
        kept = kept.expand(*shape[:-1], frames.shape[-1])
    kept = kept.to(frames.dtype)
    for axis in (across, down):
        size = frames.shape[axis]
        kept = kept.index_select(axis, torch.arange(size, device=frames.device) * PATCHES // size)
    return frames * kept


def augment(observations: Tensor, space: Space, settings: DiscriminatorSettings) -> Tensor:
    if space.image_shape and settings.shift:
        observations = shift_randomly(observations, space, settings.shift)
    if space.image_shape and settings.mask:
        observations = mask_randomly(observations, space, settings.mask)
    return observations
