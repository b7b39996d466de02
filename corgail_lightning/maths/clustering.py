"""Styles: groups of episodes that behave alike, found without labels."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.spatial.distance import cdist, pdist

MOST_STYLES = 8
FEWEST_EPISODES = 3  # In a style that nobody asked for.
CLEAR_SEPARATION = 0.5  # Kaufman and Rousseeuw's "reasonable structure".
# Groups whose first states already differ this much reflect the start, and not a choice.
SEPARATE_STARTS = 0.1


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


def count_styles(behaviour: np.ndarray, starts: np.ndarray) -> int:
    """How many styles episodes clearly show, given their mean features and their first states."""
    scores = {1: CLEAR_SEPARATION}
    for count in range(2, min(MOST_STYLES, len(behaviour) // FEWEST_EPISODES) + 1):
        labels = group(behaviour, count)
        chosen = silhouette(starts, labels) < SEPARATE_STARTS
        if chosen and np.bincount(labels).min() >= FEWEST_EPISODES:
            scores[count] = silhouette(behaviour, labels)
    return max(scores, key=scores.__getitem__)
