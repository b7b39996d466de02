"""The mediator's reading of the demonstrations: which style each episode is in."""

import numpy as np
from scipy.spatial.distance import cdist

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.settings import MediatorSettings
from corgail_lightning.core.spaces import Space
from corgail_lightning.demos import Demonstrations
from corgail_lightning.inference.distance_meter import DistanceMeter
from corgail_lightning.maths.clustering import count_styles, group
from corgail_lightning.networks.agent import Style

CLUSTERED_EPISODES = 300  # The others join the style that they are nearest to.


def find_styles(
    demos: Demonstrations, observations: Space, actions: Space, asked: int
) -> np.ndarray:
    return infer_styles(demos, DistanceMeter.of_demos(observations, actions, demos, None), asked)


def infer_styles(demos: Demonstrations, meter: DistanceMeter, asked: int) -> np.ndarray:
    """Each episode's style. Episodes are compared by the kernel R-distance between them.

    Args:
        asked: The number of styles, if above 1. Otherwise it is found.
    """
    count, single = asked if asked > 1 else 0, np.zeros(len(demos), np.int64)
    if count > min(len(demos), CLUSTERED_EPISODES):
        raise UserError(f"mediator.styles is {count}, which is more than the demonstrations show.")
    if not count and meter.normaliser.space.has_images:  # Thumbnails mostly tell scenery apart.
        return single
    sample = np.sort(np.random.default_rng(0).permutation(len(demos))[:CLUSTERED_EPISODES])
    behaviour, starts = meter.embed_episodes(demos, sample)
    if (count := count or count_styles(behaviour, starts)) == 1:
        return single
    labels = group(behaviour, count)
    if len(sample) < len(demos):
        centres = [behaviour[labels == style].mean(0) for style in range(count)]
        everything, _ = meter.embed_episodes(demos, np.arange(len(demos)))
        nearest = cdist(everything, centres).argmin(1)
        nearest[sample], labels = labels, nearest
    return labels


def describe_styles(
    demos: Demonstrations,
    labels: np.ndarray,
    settings: MediatorSettings,
    numbers: np.ndarray | None = None,
) -> list[Style]:
    """The styles that the mediator is to use. `numbers` are the user's for these episodes."""
    numbers = np.arange(len(demos)) if numbers is None else np.asarray(numbers)
    if settings.styles == 1:
        labels = np.zeros_like(labels)
    if settings.shuffle_styles:
        labels = np.random.default_rng(0).permutation(labels)
    groups = [np.flatnonzero(labels == style) for style in range(labels.max() + 1)]
    return [
        Style(
            len(episodes) / len(demos),
            numbers[episodes].tolist(),
            float(demos.lengths[episodes].mean()),
            None if demos.returns is None else float(demos.returns[episodes].mean()),
        )
        for episodes in groups
    ]
