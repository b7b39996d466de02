"""Styles: groups of episodes that behave alike, found without labels."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.spatial.distance import cdist, pdist

MOST_STYLES = 8
LEAST_AGREEMENT = 0.6  # A correlation.
FEWEST_EPISODES = 3  # In a style that nobody asked for.
CLEAR_SEPARATION = 0.5  # Kaufman and Rousseeuw's "reasonable structure".


def silhouette(points: np.ndarray, labels: np.ndarray) -> float:
    """Rousseeuw 1987: near 1 for tight groups far apart, and near 0 for arbitrary ones."""
    members = np.eye(labels.max() + 1, dtype=bool)[labels]
    others = members.sum(0) - members  # Each group's size, less the point itself.
    means = cdist(points, points) @ members / np.maximum(others, 1)
    own, nearest = means[members], np.where(members, np.inf, means).min(1)
    return float(np.mean((nearest - own) / np.maximum(np.maximum(own, nearest), 1e-12)))


def group(behaviour: np.ndarray, count: int) -> np.ndarray:
    """Ward's clustering of [episodes, features] into `count` groups, the largest first."""
    labels = cut_tree(ward(pdist(behaviour)), count)[:, 0]
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def clear_groupings(behaviour: np.ndarray) -> list[np.ndarray]:
    """The labels of each clear way to group [episodes, features], the clearest first."""
    counts = range(2, min(MOST_STYLES, len(behaviour) // FEWEST_EPISODES) + 1)
    groupings = [group(behaviour, count) for count in counts]
    scored = [
        (silhouette(behaviour, labels), labels)
        for labels in groupings
        if np.bincount(labels).min() >= FEWEST_EPISODES
    ]
    scored.sort(key=lambda pair: -pair[0])
    return [labels for score, labels in scored if score > CLEAR_SEPARATION]


def halves_agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two measurements of each episode, from different steps, set it apart alike.

    Draws that are fresh at each step also scatter episodes, but not twice in the same way.
    """
    first, second = first - first.mean(0), second - second.mean(0)
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return bool((first * second).sum() > LEAST_AGREEMENT * scale)
