"""Whether two groups of episodes part by choice, or because they observed different things.

A policy can follow what it observes, so only a choice needs a style. The test is which comes first:
actions that tell the groups apart, or observations that do. In doubt, it is not a choice.
"""

from itertools import combinations

import numpy as np
from scipy.special import stdtr

# Significance levels. Evidence for a choice must be stronger than evidence against one.
ACTIONS_TELL, OBSERVATIONS_TELL, NEIGHBOURS_TELL = 1e-3, 1e-2, 5e-2
MARGIN = 30.0  # How much surer observations may be than the actions that led to them.
WIDE = 0.25  # A spread between episodes, as a share of the spread over all steps.
MOST_WIDE = 10
PERMUTATIONS = 200
NEIGHBOURS = 3


def difference_p_values(values: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Student's test of each column of [episodes, size], with Bonferroni's correction."""
    first, second = values[side].astype(float), values[~side].astype(float)
    freedom = len(values) - 2
    variance = (len(first) * first.var(0) + len(second) * second.var(0)) / freedom
    error = np.sqrt((variance + 1e-10) * (1 / len(first) + 1 / len(second)))
    t = np.abs(first.mean(0) - second.mean(0)) / error
    return 2 * stdtr(freedom, -t) * max(1, np.count_nonzero(np.ptp(values, axis=0)))


def neighbours_p_value(values: np.ndarray, side: np.ndarray) -> float:
    """How often shuffled sides agree as well with their nearest neighbours as the true ones do.

    Nearness is tried in each column, each pair and all of them, so any smooth rule can show.
    """
    if not (size := values.shape[1]):
        return 1.0
    squares = (values[:, None] - values[None]) ** 2
    subsets = [*combinations(range(size), 1), *combinations(range(size), 2), range(size)]
    random = np.random.default_rng(0)
    sides = np.stack([side, *(random.permutation(side) for _ in range(PERMUTATIONS))])
    sides = sides - side.mean()
    best = np.full(len(sides), -np.inf)
    for subset in subsets:
        distances = squares[..., list(subset)].sum(-1) + 1e-9 * random.random(squares.shape[:2])
        np.fill_diagonal(distances, np.inf)
        nearest = distances.argsort(1)[:, :NEIGHBOURS]
        votes = sides[:, nearest] @ (1 / np.arange(1, NEIGHBOURS + 1))
        best = np.maximum(best, (votes * sides).sum(1))
    return float(np.mean(best >= best[0]))


def _wide(states: np.ndarray, lasting: np.ndarray) -> np.ndarray:
    """The lasting columns in which these episodes differ most, such as a goal's."""
    spread = states.std(0) * lasting
    widest = np.argsort(-spread)[:MOST_WIDE]
    return states[:, widest[spread[widest] > WIDE]]


def _jumps(paths: np.ndarray) -> bool:
    """Whether a column of [episodes, time, size] appears at once, as a cue does and motion not."""
    steps, ranges = np.abs(np.diff(paths, axis=1)).max(1), np.ptp(paths, axis=1)
    return bool(((steps > ranges / 2).mean(0) >= 0.5).any())


def _follows(actions: np.ndarray, states: np.ndarray, side: np.ndarray) -> bool:
    """Whether one linear policy for both sides explains most of the gap between their actions."""

    def gap(values: np.ndarray) -> float:
        return float(np.linalg.norm((values[side].mean(0) - values[~side].mean(0)).sum(0)))

    inputs, targets = (each - each.mean(0) for each in (states, actions))
    rows = [each.reshape(-1, each.shape[-1]).astype(float) for each in (inputs, targets)]
    return (
        gap(targets - inputs @ np.linalg.lstsq(rows[0], rows[1], rcond=None)[0]) < gap(targets) / 2
    )


def part_by_choice(
    states: np.ndarray, actions: np.ndarray | None, side: np.ndarray, lasting: np.ndarray
) -> bool:
    """
    Args:
        states, actions: [episodes, time, size], with a spread of about 1 over all steps.
        side: [episodes], true for one group.
        lasting: [size], false for columns of `states` that are constant or are fresh noise.
    """
    actions_p = 1.0
    sums: list[np.ndarray | float] = [0.0, 0.0]
    wide_at_start = np.argsort(-states[:, 0].std(0) * lasting)[:MOST_WIDE]
    scatter = states[:, 0].std(0) < WIDE  # Nearly equal starts are seldom a cue.
    for time in range(states.shape[1]):
        # Later steps have had more tries, so they need stronger evidence.
        state_ps = difference_p_values(states[:, time], side) * (time + 1)
        state_ps[scatter] *= OBSERVATIONS_TELL / ACTIONS_TELL if time == 0 else 1
        if (state_p := state_ps.min()) < OBSERVATIONS_TELL:
            # A gradual parting can show in the states before any one action gives it away.
            columns = np.argsort(state_ps)[: min(3, (state_ps < OBSERVATIONS_TELL).sum())]
            telling = states[:, :, columns]
            if time == 0 or _jumps(telling):
                return False
            if actions is not None and (
                actions_p > MARGIN * state_p or _follows(actions[:, :time], telling[:, :time], side)
            ):
                return False
            return neighbours_p_value(_wide(states[:, time - 1], lasting), side) > NEIGHBOURS_TELL
        if actions is None:
            continue
        # Styles may differ in the action itself, or only in how it answers the state.
        action = actions[:, time]
        context = np.concatenate([action, states[:, time, wide_at_start]], 1)
        answers = (action[:, :, None] * context[:, None]).reshape(len(side), -1)
        sums = [sums[0] + action, sums[1] + answers]
        tests = (difference_p_values(np.asarray(each), side) for each in (action, answers, *sums))
        actions_p = 2 * (time + 1) * min(each.min() for each in tests)
        if actions_p < ACTIONS_TELL:
            return neighbours_p_value(_wide(states[:, time], lasting), side) > NEIGHBOURS_TELL
    return False
