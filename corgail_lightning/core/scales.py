"""What the data says about the scale of a Box, where its declared bounds say little."""

import numpy as np

HEADROOM = 2.0  # A policy's range of actions, as a multiple of the demonstrations' range.
PLACEHOLDER = 1e6  # Bounds that are wider than this stand for "unbounded".
ROUNDING = 2.0**-22  # A few float32 steps, as a share of the value.
FAR = 2.0**13  # So many times its own range from zero, a value has 1,000 float32 steps left.


def action_range(
    low: np.ndarray, high: np.ndarray, actions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The centre and radius of the actions that a policy explores, within `low` and `high`.

    Args:
        actions: The demonstrations', as [steps, size]. Without them only the bounds are known.
    """
    declared = high / 2 - low / 2
    if actions is None:
        centre, radius = np.zeros_like(low), np.where(declared < PLACEHOLDER, declared, 1.0)
    else:
        least, most = (
            end.astype(float).clip(low, high) for end in (actions.min(0), actions.max(0))
        )
        centre, radius = (least + most) / 2, HEADROOM * (most - least) / 2
        varies = radius > 2 * np.spacing(np.abs(centre).astype(actions.dtype))
        borrowed = radius[varies].max() if varies.any() else np.abs(centre).max() or 1.0
        radius = np.minimum(np.where(varies, radius, borrowed), declared)
    return centre.clip(low + radius, high - radius), np.where(radius > 0, radius, 1.0)


def far_from_zero(values: np.ndarray) -> np.ndarray:
    """For [count, size], the columns whose variation would be mostly rounded away in float32."""
    return np.abs(values).min(0) / FAR > values.max(0) / 2 - values.min(0) / 2


def float32_within(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounds rounded inwards: the nearest float32 to 0.1 is outside a box that ends at 0.1."""
    largest = np.finfo(np.float32).max
    first, last = (end.clip(-largest, largest).astype(np.float32) for end in (low, high))
    return (
        np.where(first < low, np.nextafter(first, largest), first),
        np.where(last > high, np.nextafter(last, -largest), last),
    )
