"""A few strategies that stand for all the rounds played, so that their mixture is Eq. 2's."""

from collections.abc import Sequence

import numpy as np


def spans(rounds: Sequence[int]) -> np.ndarray:
    """The strategy of each of these rising `rounds` stands for those since the one before it.

    Time counts by its square root, since play changes fastest at first. Equal spans then lie ever
    further apart, as with the growing period of Alg. 2.
    """
    return np.diff(np.sqrt(rounds), prepend=0)


def most_redundant(rounds: Sequence[int]) -> int:
    """The place whose removal leaves the shortest span. It is never the last."""
    lengths = spans(rounds)
    return int((lengths[:-1] + lengths[1:]).argmin())
