"""What keeps a wrongly guessed style from overruling a cue in the observations."""

import numpy as np
import torch
from torch import Tensor, nn

from corgail_lightning.core.spaces import Space

DIFFERENT = 1.0  # Between two styles' medians, in spreads. Other entries rule no style out.
FAR_OUTSIDE = 0.5  # In spreads.


def style_ranges(states: list[np.ndarray], starts: np.ndarray) -> list[dict[int, list[float]]]:
    """Each style's lowest and highest value, for the entries in which the styles differ.

    Args:
        states: Each style's normalised observations, [steps, size].
        starts: The first ones of all episodes. Any style may be drawn at any of them.
    """
    entries = np.flatnonzero(np.ptp([np.median(each, 0) for each in states], axis=0) > DIFFERENT)
    seen = (np.concatenate([each, starts])[:, entries] for each in states)
    ends = (np.stack([each.min(0), each.max(0)], 1) for each in seen)
    return [dict(zip(entries.tolist(), each.tolist(), strict=True)) for each in ends]


class StyleGuard(nn.Module):
    """Where an observation is far outside its style's range and fits another's, that one plays."""

    entries: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, space: Space, ranges: list[dict[int, list[float]]]) -> None:
        super().__init__()
        # A network's input holds each part's frames side by side, the latest last.
        sizes = [part.size for part in space.parts.values() or [space]]
        parts = torch.arange(space.size).split(sizes)
        latest = torch.cat([part.chunk(space.frames)[-1] for part in parts])
        low, high = torch.tensor([list(each.values()) for each in ranges]).unbind(-1)
        for name, value in {"entries": latest[list(ranges[0])], "low": low, "high": high}.items():
            self.register_buffer(name, value.clone(), persistent=False)

    def forward(self, inputs: Tensor, style: Tensor) -> Tensor:
        values = inputs.index_select(1, self.entries)[:, None]
        outside = torch.maximum(self.low - values, values - self.high).amax(-1)
        held, (least, nearest) = outside.gather(1, style[:, None])[:, 0], outside.min(1)
        return torch.where((held > FAR_OUTSIDE) & (least < held / 2), nearest, style)
