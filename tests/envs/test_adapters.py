"""Each kind of environment gives the episodes that the plain one gives."""

import gc
import pickle
from contextlib import closing
from functools import partial
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
import torch
from batched_toys import (
    LIMIT,
    MAKERS,
    SIZE,
    Simulator,
    Walk,
    stable_baselines,
    torchrl_serial,
    torchrl_single,
    vector,
    walk,
    wrapped_vector,
)
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize
from torchrl.envs import GymEnv, GymWrapper, ObservationNorm, SerialEnv, TransformedEnv, VecNormV2
from toys import Switches

from corgail_lightning import UserError
from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.envpool_import import import_envpool
from corgail_lightning.inference.evaluation import evaluate, record

pytestmark = pytest.mark.filterwarnings("ignore")
needs_envpool = pytest.mark.skipif(not find_spec("envpool"), reason="EnvPool needs Python 3.11")


@pytest.fixture(autouse=True)
def no_simulator_is_running():
    Simulator.running = False


class Coin:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return self.random.random(len(observation)) < 0.65, None


def replay(actions):
    env = walk()
    first, steps = env.reset()[0], [env.step(action) for action in actions]
    observations, rewards, terminations, truncations, _ = zip(*steps, strict=True)
    assert np.flatnonzero(np.logical_or(terminations, truncations)).tolist() == [len(actions) - 1]
    return np.stack([first, *observations]).tolist(), list(rewards), terminations[-1]


@pytest.mark.parametrize("kind", MAKERS)
def test_episodes_are_those_of_the_plain_environment(kind):
    with closing(EnvSource(MAKERS[kind])) as source:
        episodes = record(Coin(), source, 20)
        results = evaluate(Coin(), source, 20)
    assert {episode.terminated for episode in episodes} == {True, False}
    for episode in episodes:
        found = episode.observations.tolist(), episode.rewards.tolist(), episode.terminated
        assert found == replay(episode.actions)
    if "torchrl" not in kind:  # Its wrapper drops the info.
        successes = [episode.actions.sum() >= 2 for episode in episodes]
        assert 0 < results["success_rate"] == np.mean(successes) < 1


def test_without_final_observations_the_one_before_stands_in():
    for episode in record(Coin(), EnvSource(Simulator, {"finals": False}), 6):
        observations = replay(episode.actions)[0]
        assert episode.observations.tolist() == [*observations[:-1], observations[-2]]


def endings(source, steps, size=SIZE):
    """For each environment in training, the step counts on which its episodes ended."""
    found = [[] for _ in range(size)]
    with closing(source.pool(size, 0, "training")) as pool:
        start = pool.reset()[0].tolist()
        for _ in range(steps):
            step = pool.step(np.zeros(size, int), np.arange(size))
            for row, final in zip(
                np.flatnonzero(step.truncated), step.final_observation, strict=True
            ):
                found[row].append(final[0])
                assert step.observation[row].tolist() == start
    return found


def registered():
    return gym.make(gym.envs.registration.EnvSpec("Walk-v0", Walk, max_episode_steps=6))


def rescaling():
    env = VecNormalize(stable_baselines(registered), training=False, epsilon=0)
    env.obs_rms.mean[1] = 5
    return env


@pytest.mark.parametrize(
    "make",
    [
        *(partial(vector, mode, registered) for mode in ("NEXT_STEP", "SAME_STEP", "DISABLED")),
        lambda: gym.wrappers.vector.RecordEpisodeStatistics(vector("NEXT_STEP", registered)),
        lambda: VecMonitor(stable_baselines(registered)),
        rescaling,
    ],
)
def test_first_episodes_are_staggered_where_some_can_be_reset(make):
    source = EnvSource(make)
    assert not source.lockstep
    assert endings(source, 12) == [[2, 6], [4, 6], [6, 6]]


def test_a_simulators_clocks_are_staggered_in_training_alone():
    env = Simulator()
    assert EnvSource(env).lockstep
    env.max_episode_length, env.episode_length_buf = 6, torch.zeros(SIZE, dtype=torch.int64)
    for purpose, expected in ("evaluation", [0, 0, 0]), ("training", [4, 2, 0]):
        EnvSource(env).pool(SIZE, 0, purpose).reset()
        assert env.episode_length_buf.tolist() == expected


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (Walk, [[2, 6], [4, 6], [6, 6]]),
        (lambda: torchrl_serial(limit=None), [[2, 6], [4, 6], [6, 6]]),
        (lambda: wrapped_vector("NEXT_STEP", Walk), [[6, 6]] * SIZE),
        (lambda: VecFrameStack(stable_baselines(Walk), 1), [[6, 6]] * SIZE),
    ],
)
def test_training_resets_an_environment_that_never_ends(make, expected):
    source = EnvSource(make)
    source.typical_length = 6
    assert endings(source, 12) == expected


def test_an_undeclared_autoreset_mode_is_not_misread():
    class Undeclared(gym.vector.VectorEnv):
        def __init__(self):
            self.inner = vector("SAME_STEP")
            self.num_envs, self.reset = SIZE, self.inner.reset
            self.single_observation_space = Walk.observation_space
            self.single_action_space = Walk.action_space

        def step(self, actions):
            return *self.inner.step(actions)[:4], {}

    with pytest.raises(UserError, match="autoreset_mode"):
        evaluate(Coin(), Undeclared, 20)


def test_torchrl_transforms_apply_to_an_instance_with_no_batch():
    env = TransformedEnv(torchrl_single(), ObservationNorm(1, 10, in_keys=["observation"]))
    source = EnvSource(env)
    assert (source.fixed_size, source.time_limit) == (1, LIMIT)
    (episode,) = record(lambda _: 0, source, 1)
    assert episode.observations.tolist() == [[1 + 10 * step, 1] for step in range(LIMIT + 1)]


def test_torchrl_entries_become_a_dict():
    def switches():
        env = Switches()
        env.action_space = gym.spaces.MultiDiscrete([2, 3])  # TorchRL sends int64.
        return env

    source = EnvSource(lambda: torchrl_single(switches, 8))
    assert source.observation_space["b"] == gym.spaces.Discrete(2)
    assert evaluate(lambda seen: [seen["a"][0] - 5, seen["b"]], source, 3)["return_mean"] == 8


@needs_envpool
def test_an_envpool_instance_is_a_vector_environment():
    env = import_envpool().make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=5)
    assert evaluate(Coin(), env, 6)["return_mean"] == 5


@needs_envpool
def test_envpool_ends_episodes_where_gymnasium_does():
    source = EnvSource("envpool:CartPole-v1", {"max_episode_steps": 20})
    source.parallel = 3
    episodes, plain = record(Coin(), source, 20), gym.make("CartPole-v1").unwrapped
    assert {episode.terminated for episode in episodes} == {True, False}
    for episode in episodes:
        plain.reset()
        plain.state = episode.observations[0].astype(float)
        assert np.abs(plain.state).max() <= 0.05
        observations, _, terminations, *_ = zip(*map(plain.step, episode.actions), strict=True)
        assert episode.observations[1:] == pytest.approx(np.stack(observations), abs=1e-4)
        assert not any(terminations[:-1])
        assert terminations[-1] if episode.terminated else len(terminations) == 20


@needs_envpool
def test_envpool_has_atari_and_robots_that_report_success():
    assert EnvSource("envpool:Breakout-v5").starts().shape[1:] == (4, 84, 84)

    def reach(seen):
        return np.append(10 * (seen["desired_goal"] - seen["achieved_goal"]), 0).clip(-1, 1)

    assert evaluate(reach, "envpool:FetchReach-v4", 3)["success_rate"] == 1


@needs_envpool
@pytest.mark.parametrize(
    ("env", "kwargs", "wrappers", "message"),
    [
        ("envpool:MetaWorld/Psh-v3", {}, [], "Did you mean 'envpool:MetaWorld/Push-v3'"),
        ("envpool:CartPole-v1", {"gravity": 1}, [], "gravity"),
        ("envpool:CartPole-v1", {"num_envs": 1}, [], "rollout.num_envs"),
        ("envpool:CartPole-v1", {}, ["ClipAction"], "takes no wrappers"),
        ("envpool:CoinrunEasy-v0", {}, [], "Use 'coinrun'"),
    ],
)
def test_envpool_mistakes_are_named(env, kwargs, wrappers, message):
    with pytest.raises(UserError, match=message):
        EnvSource(env, kwargs, wrappers)


def vec_norm():
    return TransformedEnv(GymEnv("Pendulum-v1"), VecNormV2(["observation"]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: NormalizeObservation(walk()),
        lambda: gym.Wrapper(NormalizeReward(walk())),
        lambda: gym.wrappers.vector.NormalizeObservation(vector("NEXT_STEP")),
        lambda: vector("SAME_STEP", lambda: NormalizeObservation(walk())),
        lambda: stable_baselines(lambda: NormalizeObservation(walk())),
        lambda: VecNormalize(stable_baselines()),
        lambda: GymWrapper(NormalizeObservation(walk())),
        vec_norm,
        lambda: SerialEnv(2, vec_norm),
    ],
)
def test_running_statistics_are_refused(make):
    with pytest.raises(UserError, match="running statistics"):
        EnvSource(make)


def test_frozen_statistics_are_kept_and_scores_stay_in_the_tasks_units():
    env = VecNormalize(stable_baselines(), training=False)
    env.obs_rms.mean[:], env.ret_rms.var = 1, 100
    (episode,) = record(lambda _: 1, EnvSource(env), 1)
    assert episode.observations[:, 0] == pytest.approx([-1, 0, 1, 2])
    assert episode.rewards.tolist() == [1, 2, 3]


def test_a_simulator_is_made_once_and_leaves_the_callers_seed_alone():
    first = EnvSource(Simulator)
    before = torch.get_rng_state()
    first.starts()
    assert torch.equal(torch.get_rng_state(), before)
    first.close()
    assert evaluate(lambda _: 1, Simulator, 2)["return_mean"] == 6
    del first
    gc.collect()
    assert not Simulator.running


@pytest.mark.parametrize("through_function", [False, True])
def test_the_users_instance_is_never_closed(through_function):
    env = vector("SAME_STEP")
    evaluate(Coin(), (lambda: env) if through_function else env, 2)
    gc.collect()
    assert not env.closed


def test_a_source_is_usable_after_closing_and_pickling():
    source = EnvSource(MAKERS["processes"])
    expected = evaluate(Coin(), source, 5)
    copy = pickle.loads(pickle.dumps(source))
    source.close()
    for each in (source, copy):
        with closing(each):
            assert evaluate(Coin(), each, 5) == expected


def test_options_that_cannot_reach_a_batched_environment_are_refused():
    with closing(vector("SAME_STEP", kind=AsyncVectorEnv)) as env:
        source = EnvSource(env)
        with pytest.raises(UserError, match=r"rollout\.workers"):
            source.workers = 2
        with pytest.raises(UserError, match="holds 3"):
            source.pool(4, 0, "training")
        with pytest.raises(UserError, match="env_kwargs"):
            EnvSource(env, {"size": 2})
        with pytest.raises(UserError, match="as a function"):
            pickle.dumps(source)
