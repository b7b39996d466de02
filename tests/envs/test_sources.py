"""Naming, wrapping and storing an environment."""

import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from batched_toys import Walk, vector, walk
from gymnasium.wrappers import TimeLimit
from toys import ROOT, Counter

from corgail_lightning import UserError, record_demos
from corgail_lightning.envs import EnvSource, finding


def echo(**kwargs):
    return Walk()


class Doubled(gym.RewardWrapper):
    def __init__(self, env, times=2):
        super().__init__(env)
        self.times = times

    def reward(self, reward):
        return self.times * reward


@pytest.fixture(autouse=True)
def this_file_is_importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])


def again(source):
    env, kwargs, wrappers = yaml.safe_load(yaml.safe_dump(source.to_dict())).values()
    return EnvSource(env, kwargs, wrappers)


def test_a_function_is_stored_by_a_name_that_makes_it_again():
    source = EnvSource(walk)
    assert source.to_dict() == {"env": "batched_toys:walk", "env_kwargs": {}, "wrappers": []}
    assert (again(source).identity, again(source).time_limit) == (source.identity, 4)


def test_its_spec_makes_a_single_environment_again():
    assert gym.make(EnvSource(Counter, {"limit": 7}).spec).unwrapped.limit == 7
    assert gym.make(EnvSource("Pendulum-v1", {"g": 7}).spec).unwrapped.g == 7
    assert EnvSource(lambda: walk()).spec is None


def test_a_module_and_an_id_still_name_the_id():
    assert EnvSource("gymnasium.envs.classic_control:Pendulum-v1").time_limit == 200


@pytest.mark.parametrize(
    "arguments",
    [(lambda: Walk(),), (vector("SAME_STEP"),), (walk, {}, [lambda env: env])],
)
def test_code_without_a_name_is_not_stored(arguments):
    assert EnvSource(*arguments).to_dict()["env"] is None


def test_arguments_survive_yaml_and_checkpoints(tmp_path):
    kwargs = {"by": {1: (2, [3]), (4, 5): np.int64(6)}, "goal": np.float32([[1, 2]])}
    source = EnvSource("mine:echo", kwargs | {"gain": np.float64(0.5)})
    torch.save(source.to_dict(), tmp_path / "saved")
    for copy in again(source), EnvSource(*torch.load(tmp_path / "saved").values()):
        assert copy.kwargs["by"] == {1: (2, [3]), (4, 5): 6}
        assert (copy.kwargs["goal"].tolist(), copy.kwargs["goal"].dtype) == ([[1, 2]], "float32")
        assert (copy.kwargs["gain"], copy.identity) == (0.5, source.identity)


@pytest.mark.parametrize(
    "wrappers",
    [
        [{"TimeLimit": {"max_episode_steps": 2}}, "mine:Doubled", {"mine:Doubled": {"times": 5}}],
        [
            {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 2}},
            {"mine:Doubled": {"times": 10}},
        ],
        [partial(TimeLimit, max_episode_steps=2), lambda env: Doubled(env, 10)],
    ],
)
def test_wrappers_apply_in_order(wrappers):
    source = EnvSource(Walk, wrappers=wrappers)
    for each in (source, again(source)) if source.to_dict()["env"] else (source,):
        assert each.time_limit == 2
        assert record_demos(lambda _: 1, each, 1).returns.tolist() == [30]


def test_a_bare_name_means_the_vector_wrapper_on_a_vector_environment():
    wrappers = [{"ClipReward": {"max_reward": 1}}]
    assert record_demos(lambda _: 1, vector("NEXT_STEP"), 2, wrappers=wrappers).returns.sum() == 6


def test_wrappers_reach_pendulums_quick_pool():
    demos = record_demos(lambda _: [0], "Pendulum-v1", 1, wrappers=[partial(Doubled, times=0)])
    assert demos.returns.tolist() == [0]


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        (["TimeLimt"], "Did you mean 'TimeLimit'"),
        (["TimeLimit"], "max_episode_steps"),
        (["mine:Missing"], "cannot be imported"),
        ([{"TimeLimit": 5}], "a name with arguments"),
        ([lambda env: None], "each wrapper must return"),
    ],
)
def test_wrapper_mistakes_are_named(wrappers, message):
    with pytest.raises(UserError, match=message):
        EnvSource(Walk, wrappers=wrappers)


def test_identities_tell_functions_and_instances_apart():
    def with_gravity(g):
        return lambda: gym.make("Pendulum-v1", g=g)

    envs = [
        *(with_gravity(g) for g in (5, 9)),
        lambda: gym.make("Pendulum-v1", g=1),
        lambda: gym.make("Pendulum-v1", g=2),
        *(vector("SAME_STEP", with_gravity(g)) for g in (5, 9)),
    ]
    assert len({EnvSource(env).identity for env in envs}) == len(envs)
    assert EnvSource(with_gravity(5)).identity == EnvSource(envs[0]).identity


def test_an_identity_is_the_same_in_every_process():
    script = (
        "import gymnasium as gym; from corgail_lightning.envs.describing import fingerprint;"
        "print(fingerprint(lambda: gym.make('Pendulum-v1' if 'a' in {'a', 'b', 'c'} else '')))"
    )
    command = [sys.executable, "-c", script]
    assert len({subprocess.check_output(command, cwd=ROOT) for _ in range(2)}) == 1


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        ("FetchReach-v4", r"pip install gymnasium-robotics .* gymnasium_robotics:FetchReach-v4"),
        ("ALE/Breakout-v5", r"pip install ale-py`.* ale_py:ALE/Breakout-v5"),
    ],
)
def test_an_id_from_another_package_names_it(env, advice, monkeypatch):
    monkeypatch.setattr(finding, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=advice):
        EnvSource(env)


class OldStep(Counter):
    def step(self, action):
        return self.buffer, 0.0, False, {}


class OldReset(Counter):
    def reset(self):
        return self.buffer


class BareReset(Counter):
    def reset(self, **_):
        return np.zeros(2)


@pytest.mark.parametrize("env", [OldStep, OldReset, BareReset])
def test_old_gyms_interface_is_named(env):
    with pytest.raises(UserError, match="Old Gym"):
        record_demos(lambda _: 0, env, 1)


@pytest.mark.parametrize("batched", [False, True])
def test_a_sensor_far_from_zero_keeps_its_precision(batched):
    class Far(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        action_space = Walk.action_space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 1e9 + self.np_random.random(1), {}

    assert np.ptp(EnvSource(vector("SAME_STEP", Far) if batched else Far).starts()) > 0.1
