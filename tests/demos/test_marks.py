"""Marks that are missing, doubled or at odds give the right episodes, or a message."""

import numpy as np
import pytest

from corgail_lightning import UserError, load_demos
from corgail_lightning.demos import fit_to_environment
from corgail_lightning.envs import EnvSource

SOURCE = load_demos("pendulum", 3)
STEPS = {"obs": SOURCE.observations, "actions": SOURCE.actions, "rewards": SOURCE.rewards}
TIME, IDS = np.arange(600) % 200, np.arange(600) // 200
LAST, NEVER = TIME == 199, TIME < 0
FOLLOWING = np.where(LAST[:, None], SOURCE.observations, np.roll(SOURCE.observations, -1, 0))


@pytest.mark.parametrize(
    "marks",
    [
        {"terminals": TIME > 190, "timeouts": LAST},
        {"terminals": (TIME // 10) % 2 == 1, "timeouts": LAST},
        {"dones": TIME > 195},
        {"dones": (TIME == 0) & (IDS > 0)},  # As CleanRL stores them.
        {"terminals": NEVER, "episode_terminals": LAST},
        {"terminals": NEVER, "next_observations": FOLLOWING},
        {"masks": 1.0 - LAST},
        {"episode": IDS % 2},
        {"episode": IDS % 2, "truncated": LAST},
        {"episode": IDS * 0, "done": LAST},
        {"episode": IDS, "terminated": TIME == 150},
        {"episode": IDS.astype(str), "lengths": [200] * 3, "is_first": TIME == 0, "step": TIME},
        {"step": np.arange(600), "done": np.where(LAST, "True", "false")},
        {"timestep": 0.05 * (TIME + 1)},
    ],
)
def test_marks_that_can_be_reconciled(marks):
    demos = load_demos(STEPS | marks)
    assert demos.lengths.tolist() == [200] * 3
    assert np.array_equal(demos.observations, SOURCE.observations)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"lengths": [300, 300], "episode": IDS}, "`lengths` and `episode` disagree .* row 200"),
        ({"lengths": [300, 300], "timeouts": LAST}, "`lengths` and `truncated` disagree"),
        ({"episode_ends": [600], "dones": LAST}, "`ends` and `done` disagree"),
        ({"episode_ends": [200, 400, 900]}, "`ends` do not divide up the 600 steps"),
        ({"lengths": [200.5, 199.5, 200]}, "`lengths` do not divide"),
        ({"episode": np.where(LAST, np.nan, IDS)}, "missing in row 199"),
        ({"dones": LAST[:-5]}, "595 `done` values for 600 steps"),
        ({"episode": IDS, "step": np.minimum(TIME, 198)}, "same episode and step"),
    ],
)
def test_marks_that_cannot_are_named(marks, message):
    with pytest.raises(UserError, match=message):
        load_demos(STEPS | marks)


def test_the_advice_to_drop_a_mark_works():
    steps = STEPS | {"lengths": [300, 300], "timeouts": LAST}
    assert [len(load_demos(steps, columns={role: []})) for role in ("truncated", "lengths")] == [
        2,
        3,
    ]


def test_parallel_environments():
    by_time = {key: np.stack(np.split(values, 3), 1) for key, values in STEPS.items()}
    with pytest.raises(UserError, match="layout: parallel"):
        load_demos(by_time)
    flat = {key: values.reshape(600, -1) for key, values in by_time.items()}
    for demos in (
        load_demos(by_time, columns={"layout": "parallel"}),
        load_demos(flat | {"env_id": np.arange(600) % 3, "done": np.arange(600) >= 597}),
    ):
        assert np.array_equal(demos.observations, SOURCE.observations)
        assert np.allclose(demos.returns, SOURCE.returns)


def test_stacked_tuples_and_lists_of_sets():
    stacked = SOURCE.observations.reshape(3, 200, 3), SOURCE.actions.reshape(3, 200, 1)
    assert load_demos(stacked).lengths.tolist() == [200] * 3
    assert len(load_demos({"obs": stacked[0]})) == 3
    assert len(load_demos([SOURCE, SOURCE, "pendulum"])) == 106
    assert len(load_demos([STEPS | {"dones": LAST}, STEPS | {"lengths": [200] * 3}])) == 6


def test_rows_that_may_be_episodes_or_dimensions():
    rows = SOURCE.observations[:, 0].reshape(3, 200), SOURCE.actions.reshape(3, 200)
    with pytest.raises(UserError, match="an episode or a dimension"):
        load_demos(rows)
    assert [len(load_demos(rows, columns={"layout": way})) for way in ("episodes", "steps")] == [
        3,
        1,
    ]


def test_stacked_frames_are_not_taken_for_episodes():
    frames, actions = np.ones((30, 4, 5)), np.ones((30, 4))
    assert load_demos((frames, actions)).observations.shape == (30, 4, 5)


def test_flags_that_are_never_set_are_pointed_out_and_the_environment_divides():
    with pytest.warns(UserWarning, match="never set"):
        demos = load_demos(STEPS | {"terminated": NEVER, "truncated": NEVER})
    with pytest.warns(UserWarning, match="show 3"):
        demos = fit_to_environment(demos, EnvSource("Pendulum-v1"))
    assert demos.lengths.tolist() == [200] * 3
    assert np.allclose(demos.returns, SOURCE.returns)
    assert len(load_demos(STEPS, columns={"episode_length": 200})) == 3


@pytest.mark.filterwarnings("ignore:.*divided")
@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("mountaincar", "MountainCarContinuous-v0"),
        ("cartpole", "CartPole-v1"),
    ],
)
def test_unmarked_episodes_of_any_length_are_found_at_their_resets(name, env):
    demos, env = load_demos(name), EnvSource(env)
    for count in (1, 4, len(demos)):
        unmarked = demos[:count].observations, demos[:count].actions
        assert load_demos(unmarked, env=env).lengths.tolist() == demos.lengths[:count].tolist()
    assert load_demos(unmarked, 2, env=env).lengths.tolist() == demos.lengths[:2].tolist()


def test_one_episode_that_outlasts_the_time_limit_stays_whole():
    env = EnvSource("Pendulum-v1", {"max_episode_steps": 100})
    with pytest.warns(UserWarning, match="200 steps, over the time limit of 100"):
        assert len(fit_to_environment(SOURCE, env)) == 3


def test_states_stored_after_their_action():
    late = STEPS | {"obs": FOLLOWING, "lengths": [200] * 3}
    demos, kept = load_demos(late, columns={"timing": "after_action"}), TIME > 0
    assert np.array_equal(demos.observations, SOURCE.observations[kept])
    assert np.array_equal(demos.actions, SOURCE.actions[kept])
