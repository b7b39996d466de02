"""Choosing and joining episodes, finding sources, and the spaces that data implies."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from corgail_lightning import UserError, load_demos
from corgail_lightning.core.spaces import Space
from corgail_lightning.demos import Demonstrations, fit_to_spaces, locate, spaces_of

STEPS = np.arange(10.0)
DEMOS = Demonstrations(
    {"x": STEPS}, -STEPS, np.array([1, 2, 3, 4]), np.array([1, 0, 1, 0], bool), STEPS[:4] * 10
)
ROWS = [[0], [1, 2], [3, 4, 5], [6, 7, 8, 9]]


@pytest.mark.parametrize(
    ("index", "chosen"),
    [
        (-1, [3]),
        (np.int64(1), [1]),
        (slice(1, 3), [1, 2]),
        (slice(None, None, -2), [3, 1]),
        ([3, 0, 0], [3, 0, 0]),
        (np.array([0, 2]), [0, 2]),
        (DEMOS.returns > 15, [2, 3]),
        ([True, False, False, True], [0, 3]),
    ],
)
def test_indexing_is_numpys(index, chosen):
    rows, demos = [row for episode in chosen for row in ROWS[episode]], DEMOS[index]
    assert DEMOS.rows(index).tolist() == demos.observations["x"].tolist() == rows
    assert (-demos.actions).tolist() == rows
    assert demos.returns.tolist() == [10 * episode for episode in chosen]
    assert demos.terminated.tolist() == [episode % 2 == 0 for episode in chosen]


def test_joining_iterating_and_choosing_nothing():
    assert (DEMOS[3] + DEMOS[:2]).lengths.tolist() == [4, 1, 2]
    assert [each.steps for each in DEMOS] == [1, 2, 3, 4]
    assert np.shares_memory(DEMOS[1:].actions, DEMOS.actions)
    assert DEMOS.rows([]).tolist() == []
    with pytest.raises(IndexError):
        DEMOS[4]
    with pytest.raises(UserError, match="None of the 4 episodes"):
        DEMOS[DEMOS.returns > 99]


@pytest.mark.parametrize(
    ("choice", "lengths"),
    [
        (2, [3]),
        ([3, 0], [4, 1]),
        ("1-2", [2, 3]),
        ("2:, 0", [3, 4, 1]),
        ("!1", [1, 3, 4]),
        ("return>=10, length<4", [2, 3]),
        ([":3", "return > 5"], [2, 3]),
    ],
)
def test_episodes_are_chosen_with_plain_data(choice, lengths):
    assert load_demos(DEMOS, episodes=choice).lengths.tolist() == lengths


@pytest.mark.parametrize(("choice", "message"), [("2-4", "no episode 4"), ("best", "Use numbers")])
def test_a_wrong_choice_is_explained(choice, message):
    with pytest.raises(UserError, match=message):
        load_demos(DEMOS, episodes=choice)


def test_spare_episodes_are_kept_where_there_are_any():
    assert [len(load_demos(DEMOS, 2, spare=spare)) for spare in (0, 1, 50)] == [2, 3, 4]


def test_a_folder_hides_a_bundled_set_only_if_it_holds_demonstrations():
    folder = Path("pendulum")
    folder.mkdir()
    assert locate("pendulum") is None
    np.savez(folder / "mine", obs=STEPS, actions=STEPS)
    assert (locate("pendulum"), len(load_demos("pendulum"))) == (folder.resolve(), 1)
    (folder / "config.yaml").touch()
    (folder / "metrics.csv").write_text("step,loss\n1,2\n")
    assert (locate("pendulum"), len(load_demos("pendulum"))) == (None, 100)
    with pytest.raises(UserError, match="is a run"):
        load_demos("./pendulum")


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([0.0, 2.0], gym.spaces.Discrete(3)),
        ([[0, 0, 1], [1, 0, 0]], gym.spaces.Discrete(3)),
        ([[0, 2], [1, 1]], gym.spaces.MultiDiscrete([2, 3])),
        ([-1.0, 1.0], gym.spaces.Box(-1, 1, (1,))),
        ([[0.5, 3], [1.5, 4]], gym.spaces.Box(np.float32([0.5, 3]), np.float32([1.5, 4]))),
    ],
)
def test_spaces_follow_from_the_data(actions, space):
    demos = load_demos((np.ones((2, 3)), actions))
    observations, found = spaces_of(demos)
    assert (observations.shape, found) == ((3,), space)
    spaces = Space.of(observations, "observation"), Space.of(found, "action")
    assert all(map(found.contains, fit_to_spaces(demos, *spaces).actions))
