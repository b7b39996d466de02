"""Scoring and recording any policy."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from batched_toys import Walk, walk
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toys import Counter, Switches, make_agent

from corgail_lightning import TrainedPolicy, UserError, record_demos
from corgail_lightning.envs import EnvSource
from corgail_lightning.inference import playing
from corgail_lightning.inference.evaluation import evaluate, in_words
from corgail_lightning.inference.recording import labeller


class Lottery(Walk):
    """An episode lasts 1 or 20 steps, as its seed decides, and pays 1 for each."""

    open: ClassVar[set] = set()
    made = 0

    def __init__(self):
        Lottery.made += 1
        Lottery.open.add(self)

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 20])
        return first

    def step(self, action):
        self.state[0] += 1
        info = {"is_success": np.float32(self.state[0] == 5)}
        return self.state, 1.0, self.state[0] == self.length, False, info

    def close(self):
        Lottery.open.discard(self)


class Still:
    """Like a recurrent model, it keeps a state whose first dimension is not the batch."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic is True
        ages = np.where(episode_start, 0, 1 + state[0][0] if state else -1)
        going = observation[:, 0] == ages
        assert going.any()
        return np.zeros(len(observation), int), (ages[None],)


def test_a_score_does_not_depend_on_the_number_of_simulators():
    results = [evaluate(Still(), Lottery, 200, num_envs=count) for count in (1, 7, 200)]
    assert results[0] == results[1] == results[2]
    assert results[0]["return_mean"] == pytest.approx(10.5, abs=1.5)


def test_success_at_any_step_counts():
    results = evaluate(Still(), Lottery, 50)
    assert results["success_rate"] == pytest.approx((results["return_mean"] - 1) / 19)
    assert f"Success rate {results['success_rate']:.0%}." in in_words(results)
    assert "success_rate" not in evaluate(lambda _: 0, "CartPole-v1", 1)


def test_the_peak_reward_is_each_episodes_highest():
    def ramp():  # It pays -3, -2 and -1.
        env = Counter()
        return gym.wrappers.TransformReward(env, lambda _: float(env.buffer[0]) - 4)

    assert evaluate(lambda _: 0, ramp, 2)["peak_reward_mean"] == -1


def test_simulators_are_bounded_reused_and_closed():
    source = EnvSource(Lottery)
    source.parallel, Lottery.made = 2, 0
    results = [evaluate(Still(), source, episodes) for episodes in (20, 100, 1, 20)]
    assert (Lottery.made, len(Lottery.open)) == (2, 2)
    assert results[0] == results[-1]
    source.close()
    assert not Lottery.open


def test_an_instance_scores_as_its_function_does_and_stays_open():
    env = Lottery()
    assert evaluate(Still(), env, 9) == evaluate(Still(), Lottery, 9)
    assert Lottery.open == {env}
    env.close()


def test_workers_report_success_and_take_their_seeds():
    source = EnvSource(walk)
    source.workers, source.parallel = 2, 3
    policy = TrainedPolicy([make_agent(Walk.observation_space)])
    try:
        assert evaluate(policy, source, 20) == evaluate(policy, walk, 20, num_envs=3)
    finally:
        source.close()


def test_episodes_that_never_end_are_all_played(monkeypatch):
    monkeypatch.setattr(playing, "MAX_EPISODE_STEPS", 10)
    results = evaluate(Still(), Lottery, 40, num_envs=3)
    assert results["length_mean"] == pytest.approx(1 + 9 * results["success_rate"])
    assert results["success_rate"] == evaluate(Still(), Lottery, 40, num_envs=40)["success_rate"]


def test_recordings_with_other_seeds_share_no_start():
    sets = [
        record_demos(lambda _: [0], "Pendulum-v1", count, None, {"max_episode_steps": 1}, seed)
        for seed, count in ((0, 10), (1, 5), (2, 1))
    ]
    starts = np.concatenate([demos.observations[demos.starts] for demos in sets])
    assert len(np.unique(starts, axis=0)) == 16


def test_a_model_is_recorded_and_labels_through_the_statistics_it_learned_with():
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    env.obs_rms.mean[:] = 3
    model = PPO("MlpPolicy", env, seed=0)
    demos = record_demos(model, "Pendulum-v1", 2)
    expected = model.predict(env.normalize_obs(demos.observations), deterministic=True)[0]
    assert np.abs(demos.observations[:, :2]).max() <= 1
    assert demos.actions == pytest.approx(expected, abs=1e-6)
    label = labeller(model, EnvSource("Pendulum-v1"))
    assert label(demos.observations) == pytest.approx(expected, abs=1e-6)
    env.training = False
    seen = record_demos(model, env, 1)
    assert seen.actions == pytest.approx(
        model.predict(seen.observations, deterministic=True)[0], abs=1e-6
    )


def test_every_kind_of_demonstrator_labels_dict_observations():
    source = EnvSource(Switches)
    batch = source.starts()
    seen = source.observations.unpack(batch)
    function = labeller(lambda each: [each["a"][0] - 5, each["b"]], source)
    assert function(batch).tolist() == np.stack([seen["a"][:, 0] - 5, seen["b"]], 1).tolist()
    ours = TrainedPolicy([make_agent(source.observation_space, source.action_space)])
    for model in PPO("MultiInputPolicy", Switches(), seed=0), ours:
        expected = model.predict(seen, deterministic=True)[0]
        assert labeller(model, source)(batch).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("runs/pendulum", {}, "load_policy"),
        (lambda _: None, {}, "returned None"),
        (lambda _: [0], {"episodes": 0}, "episodes is 0"),
        (TrainedPolicy([make_agent()]), {}, "other spaces"),
    ],
)
def test_mistakes_are_named(policy, options, message):
    with pytest.raises(UserError, match=message):
        evaluate(policy, gym.make("Pendulum-v1"), **options)
