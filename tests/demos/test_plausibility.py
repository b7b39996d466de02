"""Demonstrations are judged by what the environment does, not by the bounds that it declares."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from corgail_lightning import UserError, load_demos, record_demos
from corgail_lightning.demos import fit_to_environment
from corgail_lightning.envs import EnvSource

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PENDULUM = load_demos("pendulum", 5)


class Drift(gym.Env):
    """A point to be pushed to a goal, which may be hidden."""

    def __init__(self, bound=1.0, seen_bound=np.inf, start=1.0, shown=1.0, nested=False):
        self.start, self.shown, self.nested = start, shown, nested
        box = gym.spaces.Box(-seen_bound, seen_bound, (2,))
        self.observation_space = gym.spaces.Dict(arm=gym.spaces.Dict(x=box)) if nested else box
        self.action_space = gym.spaces.Box(-bound, bound, (1,))

    def _observe(self):
        seen = np.float32([self.x, self.goal * self.shown])
        return {"arm": {"x": seen}} if self.nested else seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = self.np_random.uniform([0.5 * self.start, 2], [self.start, 3])
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.x, self.time = self.x + 0.1 * float(action[0]), self.time + 1
        return self._observe(), 0.0, False, self.time == 40, {}


def drift_demos(**kwargs):
    def push(seen):
        return np.clip(3 * (seen[1:] - seen[:1]), -1, 1)

    return record_demos(push, Drift, 8, env_kwargs=kwargs)


@pytest.mark.parametrize(
    "kwargs", [{"bound": 100}, {"bound": 1e10}, {"seen_bound": 0}, {"seen_bound": 0.01}]
)
def test_declared_bounds_prove_nothing(kwargs):
    demos = drift_demos(**kwargs)
    fitted = fit_to_environment(demos, EnvSource(Drift, kwargs))
    assert np.array_equal(fitted.actions, demos.actions)
    assert np.array_equal(fitted.observations, demos.observations)


def test_a_log_may_omit_a_first_observation_near_zero():
    kwargs = {"start": 1e-6, "shown": 0}
    demos = record_demos(lambda _: [1.0], Drift, 8, env_kwargs=kwargs)
    late = load_demos([(each.observations[1:], each.actions[1:]) for each in demos])
    assert fit_to_environment(late, EnvSource(Drift, kwargs)).steps == 8 * 39


def test_starts_that_never_occur_are_named():
    demos = drift_demos()
    with pytest.warns(UserWarning, match=r"start between -.* in dimension 0, but the env"):
        fit_to_environment(
            replace(demos, observations=demos.observations - [4, 0]), EnvSource(Drift)
        )


def test_what_the_environment_hides_is_refused_until_overruled():
    env = EnvSource(Drift, {"shown": 0})
    with pytest.raises(UserError, match=r"dimension 1, but the environment's at 0, where it stays"):
        fit_to_environment(drift_demos(), env)
    with pytest.warns(UserWarning, match="where it stays"):
        assert len(fit_to_environment(drift_demos(), env, checks=False)) == 8


@pytest.mark.parametrize(
    ("name", "env"), [("pendulum", "Pendulum-v1"), ("cartpole", "CartPole-v1")]
)
def test_normalised_observations(name, env):
    seen = (demos := load_demos(name)).observations
    standard = replace(demos, observations=(seen - seen.mean(0)) / seen.std(0))
    with pytest.raises(UserError, match="look normalised: each dimension has a mean near 0"):
        fit_to_environment(standard, EnvSource(env))


def test_observations_squeezed_into_a_unit_range():
    seen = (demos := drift_demos()).observations
    unit = replace(demos, observations=(seen - seen.min(0)) / np.ptp(seen, axis=0))
    with pytest.raises(UserError, match="runs from 0 to 1"):
        fit_to_environment(unit, EnvSource(Drift))


def test_states_stored_after_their_action_are_named_and_the_advice_works():
    env = EnvSource("Pendulum-v1")
    late = [(each.observations[1:], each.actions[:-1]) for each in PENDULUM]
    with pytest.raises(
        UserError, match=r"dimension 2 follows the next row's.*timing: after_action"
    ):
        fit_to_environment(load_demos(late), env)
    assert (
        fit_to_environment(load_demos(late, columns={"timing": "after_action"}), env).steps == 990
    )


def test_unclipped_actions_are_clipped():
    demos = replace(PENDULUM, actions=PENDULUM.actions + 4 * np.sign(PENDULUM.actions))
    with pytest.warns(UserWarning, match="clipped"):
        assert abs(fit_to_environment(demos, EnvSource("Pendulum-v1")).actions).max() == 2


def test_nested_and_single_parts_meet_the_environments():
    demos, env = drift_demos(), EnvSource(Drift, {"nested": True})
    for observations in ({"arm": {"x": demos.observations}}, demos.observations):
        fitted = fit_to_environment(replace(demos, observations=observations), env)
        unpacked = env.observations.unpack(fitted.observations)
        assert np.array_equal(unpacked["arm"]["x"], demos.observations)
    one_part = replace(demos, observations={"state": demos.observations})
    assert fit_to_environment(one_part, EnvSource(Drift)).observations.shape == (320, 2)
