"""Mixed strategies over a queue (Eq. 2). The live strategy comes first."""

from collections.abc import Sequence

import numpy as np


def uniform_weights(size: int, live_share: float) -> list[float]:
    """`live_share` for the live strategy, and the rest in equal parts for the frozen ones."""
    if size == 1:
        return [1.0]
    return [live_share] + [(1 - live_share) / (size - 1)] * (size - 1)


def equilibrium_weights(marginal: Sequence[float], live_share: float) -> list[float]:
    """`live_share` for the live strategy, and the rest as the equilibrium plays the whole queue."""
    weights = [(1 - live_share) * float(share) for share in marginal]
    weights[0] += live_share
    return weights


def apportion(weights: Sequence[float], total: int) -> list[int]:
    """Whole counts that sum to `total`, in proportion to `weights`."""
    edges = np.round(np.cumsum([0, *weights]) / sum(weights) * total)
    return [int(count) for count in np.diff(edges)]
