"""The mediator's reading of the demonstrations: which style each episode is in."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.scales import HEADROOM
from corgail_lightning.core.settings import MediatorSettings
from corgail_lightning.core.spaces import Space
from corgail_lightning.demos import Demonstrations
from corgail_lightning.maths.clustering import FEWEST_EPISODES, clear_groupings, group, halves_agree
from corgail_lightning.maths.forks import part_by_choice
from corgail_lightning.networks.actions import ActionCodec
from corgail_lightning.networks.agent import Style
from corgail_lightning.networks.features import FourierFeatures, Thumbnail, state_action_features
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.networks.style_guard import style_ranges

CLUSTERED_EPISODES = 300  # The others join the style that they are nearest to.
EPISODE_STEPS = 256  # Evenly spaced, they stand for an episode.
COMPARED_EPISODES = 50  # Of each group, when two are tested.
COMPARED_VALUES = 2**26  # It bounds the memory of that test.
SAMPLED_STEPS = 2048
LASTING = 0.25  # A correlation between consecutive steps. Below it, a sensor is noise.
_PAIRS = np.tile([0, 1], (EPISODE_STEPS // 2, 1))


class _Episodes:
    """The demonstrations in numbers that have no units."""

    def __init__(self, demos: Demonstrations, observations: Space, actions: Space) -> None:
        self.demos, self._starts = demos, demos.starts
        self._normaliser, self._thumbnail = Normaliser(observations), Thumbnail(observations)
        self._normaliser.fit(torch.from_numpy(demos.observations))
        self._actions: Tensor | None = None
        if demos.actions is not None:
            unbounded = (
                actions if actions.discrete else replace(actions, low=[-np.inf], high=[np.inf])
            )
            codec = ActionCodec(unbounded.scaled_to(demos.actions))
            self._actions = codec(torch.from_numpy(demos.actions)) * (
                1 if actions.discrete else HEADROOM
            )
        self.lasting = self._lasting()
        inputs = self.lasting.sum() + (0 if self._actions is None else actions.size)
        self._fourier = FourierFeatures(int(inputs))

    def _states(self, rows: np.ndarray) -> Tensor:
        return self._thumbnail(self._normaliser(torch.from_numpy(self.demos.observations[rows])))

    def _lasting(self) -> np.ndarray:
        """Which entries of a state carry over to the next. Constants and noise only blur styles."""
        rows = np.setdiff1d(np.arange(self.demos.steps), self._starts)
        if not len(rows):
            return np.ones(self._thumbnail.size, bool)
        rows = np.random.default_rng(0).permutation(rows)[:SAMPLED_STEPS]
        now, before = (each - each.mean(0) for each in map(self._states, (rows, rows - 1)))
        return ((now * before).mean(0) > LASTING * now.square().mean(0) + 1e-9).numpy()

    def halves(self, episodes: np.ndarray) -> np.ndarray:
        """[2, episodes, size]: what each half of an episode's steps adds to its mean features.

        The distance between two episodes' sums is their kernel R-distance.
        """
        side = torch.from_numpy(np.random.default_rng(0).permuted(_PAIRS, axis=1).ravel())
        parts = []
        for first, length in zip(self._starts[episodes], self.demos.lengths[episodes], strict=True):
            rows = first + np.linspace(0, length - 1, min(length, EPISODE_STEPS)).astype(int)
            actions = () if self._actions is None else (self._actions[rows],)
            psi = state_action_features(self._states(rows)[:, self.lasting], *actions)
            weights = torch.stack([side, 1 - side])[:, : len(rows)] / len(rows)
            parts.append(weights @ self._fourier(psi))
        return torch.stack(parts, 1).numpy()

    def part_by_choice(self, first: np.ndarray, second: np.ndarray) -> bool:
        groups = first[:COMPARED_EPISODES], second[:COMPARED_EPISODES]
        episodes, lengths = np.concatenate(groups), self.demos.lengths
        steps = min(int(np.median(lengths[each])) for each in groups)
        steps = min(steps, 1 + COMPARED_VALUES // (len(episodes) * len(self.lasting)))
        rows = self._starts[episodes, None] + np.arange(steps).clip(max=lengths[episodes, None] - 1)
        states = self._states(rows.ravel()).unflatten(0, rows.shape).numpy()
        actions = None if self._actions is None else self._actions.numpy()[rows]
        side = np.arange(len(episodes)) < len(groups[0])
        return part_by_choice(states, actions, side, self.lasting)


def find_styles(
    demos: Demonstrations, observations: Space, actions: Space, asked: int
) -> np.ndarray:
    """Each episode's style. Groups are styles only if every two of them part by choice.

    Args:
        asked: The number of styles, if above 1. Otherwise it is found.
    """
    labels = np.zeros(len(demos), np.int64)
    if asked > min(len(demos), CLUSTERED_EPISODES):
        raise UserError(f"mediator.styles is {asked}, which is more than the demonstrations show.")
    # Thumbnails mostly tell scenery apart.
    if asked <= 1 and (observations.has_images or len(demos) < 2 * FEWEST_EPISODES):
        return labels
    episodes = _Episodes(demos, observations, actions)
    sample = np.sort(np.random.default_rng(0).permutation(len(demos))[:CLUSTERED_EPISODES])
    halves = episodes.halves(sample)
    if asked <= 1 and not halves_agree(*halves):
        return labels
    behaviour = halves.sum(0)

    def chosen(grouping: np.ndarray) -> bool:
        groups = [sample[grouping == each] for each in range(grouping.max() + 1)]
        return all(episodes.part_by_choice(*pair) for pair in combinations(groups, 2))

    groupings = [group(behaviour, asked)] if asked > 1 else clear_groupings(behaviour)
    found = next((each for each in groupings if asked > 1 or chosen(each)), None)
    if found is None:
        return labels
    if len(sample) < len(demos):
        centres = [behaviour[found == style].mean(0) for style in range(found.max() + 1)]
        labels = cdist(episodes.halves(np.arange(len(demos))).sum(0), centres).argmin(1)
    labels[sample] = found
    return labels


def _ranges(
    demos: Demonstrations, labels: np.ndarray, space: Space
) -> list[dict[int, list[float]]]:
    normaliser, observations = Normaliser(space), torch.from_numpy(demos.observations)
    normaliser.fit(observations)
    states, styles = normaliser(observations).numpy(), labels.repeat(demos.lengths)
    return style_ranges(
        [states[styles == each] for each in np.unique(labels)], states[demos.starts]
    )


def describe_styles(
    demos: Demonstrations,
    labels: np.ndarray,
    settings: MediatorSettings,
    numbers: np.ndarray,
    observations: Space,
) -> list[Style]:
    """The styles that the mediator is to use. `numbers` are the user's for these episodes."""
    if settings.styles == 1:
        labels = np.zeros_like(labels)
    if settings.shuffle_styles:
        labels = np.random.default_rng(0).permutation(labels)
    groups = [np.flatnonzero(labels == style) for style in range(labels.max() + 1)]
    ranges: list[dict[int, list[float]]] = [{} for _ in groups]
    if len(groups) > 1 and not observations.has_images:
        ranges = _ranges(demos, labels, observations)
    return [
        Style(
            len(episodes) / len(demos),
            numbers[episodes].tolist(),
            float(demos.lengths[episodes].mean()),
            None if demos.returns is None else float(demos.returns[episodes].mean()),
            seen,
        )
        for episodes, seen in zip(groups, ranges, strict=True)
    ]
