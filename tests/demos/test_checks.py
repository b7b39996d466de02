from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from toys import Counter, Match, match_demos

from corgail_lightning import UserError, load_demos, record_demos
from corgail_lightning.demos import fit_to_environment
from corgail_lightning.demos.checks import infer_terminations
from corgail_lightning.envs import EnvSource


def check(env, demos, **changes):
    return fit_to_environment(replace(demos, **changes), EnvSource(env))


def test_another_environments_demonstrations():
    with pytest.raises(UserError, match=r"do not fit CartPole-v1.*shape \(3,\), not \(4,\)"):
        check("CartPole-v1", load_demos("pendulum"))


def test_a_nan_is_located():
    demos = load_demos("pendulum")
    demos.observations[407, 1] = np.nan
    with pytest.raises(UserError, match="nan at episode 2, step 7"):
        check("Pendulum-v1", demos)


@pytest.mark.parametrize("column", ["actions", "observations"])
def test_a_wrong_scale_is_refused(column):
    demos = load_demos("pendulum")
    with pytest.raises(UserError, match=f"{column} .*dimension 0.*scale and units"):
        check("Pendulum-v1", demos, **{column: getattr(demos, column) * 100})


def test_actions_slightly_out_of_bounds_are_clipped():
    demos = load_demos("pendulum")
    count = (np.abs(demos.actions * 1.1) > 2).sum()
    with pytest.warns(UserWarning, match=f"{count} of 20000 action values"):
        actions = check("Pendulum-v1", demos, actions=demos.actions.astype(float) * 1.1).actions
    assert (np.abs(actions).max(), actions.dtype) == (2, np.float32)


def test_discrete_actions_must_exist():
    demos = load_demos("cartpole")
    for actions in (demos.actions + 1, demos.actions / 2):
        with pytest.raises(UserError, match="whole numbers from 0 to 1"):
            check("CartPole-v1", demos, actions=actions)


def test_frames_must_be_bytes():
    demos = match_demos(images=True)
    with pytest.raises(UserError, match="float64, not uint8"):
        check(lambda: Match(images=True), demos, observations=demos.observations / 255)


def test_tiny_actions_and_observations_are_refused():
    demos = load_demos("pendulum")
    with pytest.raises(UserError, match=r"actions move dimension 2 .* (9.|10.).* times as far"):
        check("Pendulum-v1", demos, actions=demos.actions / 100)
    with pytest.raises(UserError, match=r"observations start between .* never come near"):
        check("Pendulum-v1", demos, observations=demos.observations / 100)


def test_a_wrong_scale_is_seen_without_bounds():
    demos = load_demos("circle")
    with pytest.raises(
        UserError, match="start at -400 in dimension 0, but the environment's at -4"
    ):
        check("corgail/CircleWorld-v0", demos, observations=demos.observations * 100)


def test_channel_order():
    demos = load_demos("coinrun_easy", 40)
    check("coinrun", demos)
    moved = check("coinrun", demos, observations=demos.observations.transpose(0, 3, 1, 2))
    assert np.array_equal(moved.observations, demos.observations)

    def orange():
        frame = np.full((36, 36, 3), [200, 120, 40], np.uint8)
        return gym.wrappers.TransformObservation(Match(images=True), lambda _: frame, None)

    demos = record_demos(lambda _: 0, orange, episodes=1)
    check(orange, demos)
    with pytest.raises(UserError, match="BGR"):
        check(orange, demos, observations=demos.observations[..., ::-1])


def test_columns_and_one_hot_rows_become_discrete_actions():
    demos = load_demos("cartpole")
    for actions in (demos.actions[:, None].astype(float), np.eye(2)[demos.actions]):
        assert np.array_equal(check("CartPole-v1", demos, actions=actions).actions, demos.actions)


@pytest.mark.parametrize(
    ("lengths", "claimed", "limit", "expected"),
    [
        ([5, 3], [True, True], 5, [False, True]),  # As imitation flags a time limit.
        ([5, 3], [False, False], 5, [False, False]),
        ([5, 5, 4], None, 5, [False, False, True]),
        ([5, 3, 4], None, 5, None),
        ([4, 4, 4], None, 9, None),
        ([4, 3, 2], None, None, None),
    ],
)
def test_terminations_are_worked_out_from_the_time_limit(lengths, claimed, limit, expected):
    demos = load_demos([(np.zeros((n, 1)), np.zeros(n)) for n in lengths])
    demos = replace(demos, terminated=claimed and np.array(claimed))
    assert np.array(infer_terminations(demos, limit)).tolist() == expected


def test_one_step_is_enough():
    assert check(Counter, load_demos(([[0.0]], [1]))).steps == 1


def test_parts_with_other_names_are_matched_only_if_their_shapes_leave_no_doubt():
    def fitted(**shapes):
        class Parts(gym.Env):
            action_space = gym.spaces.Discrete(2)
            observation_space = gym.spaces.Dict(
                {name: gym.spaces.Box(-9, 9, (size,)) for name, size in shapes.items()}
            )

            def reset(self, **_):
                return self.observation_space.sample(), {}

            def step(self, action):
                return self.observation_space.sample(), 0.0, False, False, {}

        sizes = dict(zip("yx", shapes.values(), strict=True))
        seen = {name: np.full((4, size), size, "f") for name, size in sizes.items()}
        demos, source = (
            load_demos({"observations": seen, "actions": [0, 1, 0, 1]}),
            EnvSource(Parts),
        )
        return source.observations.unpack(
            fit_to_environment(demos, source, checks=False).observations
        )

    with pytest.warns(UserWarning, match="'y' is taken as 'arm'"):
        assert fitted(arm=2, goal=3)["goal"].tolist() == [[3] * 3] * 4
    with pytest.raises(UserError, match="must be a dict of"):
        fitted(arm=2, goal=2)
