import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from toys import Counter

from corgail_lightning import UserError, load_demos
from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.circle import CircleWorld, circle_report


def test_a_finished_environment_restarts_within_the_step():
    pool = EnvSource(Counter, {"limit": 2}).pool(3, 0, "evaluation")
    pool.reset()
    pool.step(np.array([0, 0, 1]), np.arange(3))
    step = pool.step(np.array([0, 1, 0]), np.arange(3))
    assert step.observation[:, 0].tolist() == [0, 0, 1]
    assert step.final_observation[:, 0].tolist() == [2, 2]
    assert step.terminated.tolist() == [False, True, False]
    assert step.truncated.tolist() == [True, False, False]


def test_only_first_episodes_are_staggered():
    pool = EnvSource("Pendulum-v1", {"max_episode_steps": 4}).pool(2, 0, "training")
    pool.reset()
    cuts = np.array([pool.step(np.zeros((2, 1)), np.arange(2)).truncated for _ in range(8)])
    assert [(np.flatnonzero(column) + 1).tolist() for column in cuts.T] == [[2, 6], [4, 8]]


def test_evaluation_starts_differ_from_training_and_recording():
    env = EnvSource("Pendulum-v1")
    starts = [
        env.pool(8, 0, purpose).reset() for purpose in ("training", "recording", "evaluation")
    ]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 24


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Pendulm-v1", {}, "Did you mean 'Pendulum-v1'"),
        ("coinrn", {}, "Did you mean 'coinrun'"),
        ("Pendulum-v9", {}, "version `v9`"),
        ("Pendulum-v1", {"gravity": 1}, "gravity"),
        ("no_such_module:Env-v0", {}, "no_such_module"),
        ("coinrun", {"levels": 1}, "no option 'levels'"),
        ("coinrun", {"distribution_mode": "medium"}, "easy or hard"),
        (Counter(), {}, "function that returns a new environment"),
        (lambda: 3, {}, "must return a gymnasium.Env"),
    ],
)
def test_mistakes_are_named(env, kwargs, message):
    with pytest.raises(UserError, match=message):
        EnvSource(env, kwargs)


def test_a_factorys_time_limit_is_found():
    assert EnvSource(lambda: gym.wrappers.TimeLimit(Counter(), 7)).time_limit == 7
    assert EnvSource(Counter).time_limit is None


def test_a_factory_must_not_share_one_environment():
    shared = Counter()
    with pytest.raises(UserError, match="same environment"):
        EnvSource(lambda: shared)


def test_circle_world_moves_at_unit_speed_and_turns():
    env = gym.make("corgail/CircleWorld-v0")
    assert env.reset()[0].tolist() == [-4, 0, -3, 0, -2, 0, -1, 0, 0, 0]
    observation = env.step(np.float32([9]))[0]  # Clipped to 3.
    assert observation[-4:] == pytest.approx([0, 0, np.cos(0.3), np.sin(0.3)])
    assert env.spec.max_episode_steps == 128
    check_env(CircleWorld(random_start=True), skip_render_check=True)


def test_bundled_circle_experts_share_the_circles_and_a_straight_line_does_not():
    paths = load_demos("circle").observations[:, -2:].reshape(30, 128, 2)
    distance, *shares = circle_report(paths).values()
    assert distance < 0.05
    assert shares == pytest.approx([1 / 3] * 3)
    line = np.stack([np.arange(128.0), np.zeros(128)], axis=1)
    assert circle_report(line[None])["circle_distance"] > 40
