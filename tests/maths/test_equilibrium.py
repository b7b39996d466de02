import itertools

import numpy as np
import pytest
from scipy.optimize import brentq, linprog
from scipy.stats import entropy

from corgail_lightning.maths.equilibrium import (
    deviation_gains,
    equilibrium_gap,
    external_regret,
    max_entropy_equilibrium,
)

PENNIES = np.array([[1.0, -1], [-1, 1]])
ROCK_PAPER_SCISSORS = np.array([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]])
CHICKEN = np.array([[6.0, 2], [7, 0]])  # Swerve, dare.


@pytest.mark.parametrize("payoff", [PENNIES, ROCK_PAPER_SCISSORS])
def test_symmetric_zero_sum_games_are_played_uniformly(payoff):
    assert max_entropy_equilibrium(payoff, -payoff) == pytest.approx(1 / payoff.size, abs=1e-6)


def test_biased_pennies_has_only_its_nash_equilibrium():
    payoff = np.array([[2.0, -1], [-1, 1]])
    expected = np.outer([0.4, 0.6], [0.4, 0.6])
    assert max_entropy_equilibrium(payoff, -payoff) == pytest.approx(expected, abs=1e-5)


def test_chicken():
    # Told to dare, a player obeys only if mu(dare, swerve) >= 2 mu(dare, dare). That binds for both
    # players, leaving (1 - 5d, 2d, 2d, d), whose entropy is greatest where (1 - 5d)^5 = 16 d^5.
    d = brentq(lambda d: (1 - 5 * d) ** 5 - 16 * d**5, 0, 0.2)
    expected = np.array([[1 - 5 * d, 2 * d], [2 * d, d]])
    assert max_entropy_equilibrium(CHICKEN, CHICKEN.T) == pytest.approx(expected, abs=1e-5)


def test_dominated_strategies_are_not_played():
    dilemma = np.array([[3.0, 0], [5, 1]])
    assert max_entropy_equilibrium(dilemma, dilemma.T)[1, 1] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("zero_sum", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_random_games_meet_the_constraints(seed, zero_sum):
    random = np.random.default_rng(seed)
    row, column = random.normal(size=(2, 5, 4 + seed % 2))
    column = -row if zero_sum else column
    joint = max_entropy_equilibrium(row, column)
    assert joint.sum() == pytest.approx(1)
    for payoff, mu in ((row, joint), (column.T, joint.T)):
        for told, played in itertools.permutations(range(len(payoff)), 2):
            assert mu[told] @ (payoff[played] - payoff[told]) < 1e-4
    gains = deviation_gains(row, column)
    costs = random.normal(size=row.size)
    other = linprog(costs, gains, np.zeros(len(gains)), np.ones((1, row.size)), [1]).x
    assert entropy(joint.ravel()) >= entropy(other.clip(min=0)) - 1e-3


def test_the_solver_does_not_stall_on_zero_sum_games():
    for payoff in np.random.default_rng(0).normal(size=(200, 5, 5)):
        assert equilibrium_gap(max_entropy_equilibrium(payoff, -payoff), payoff, -payoff) < 1e-4


def test_gap_and_regret_when_both_always_play_heads():
    joint = np.array([[1.0, 0], [0, 0]])
    assert equilibrium_gap(joint, PENNIES, -PENNIES) == 2
    assert external_regret(joint, PENNIES) == 0
    assert external_regret(joint.T, -PENNIES.T) == 2
