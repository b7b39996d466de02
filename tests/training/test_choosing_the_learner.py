"""Which learner a task gets, and that a stored run keeps its own."""

import gymnasium as gym
import numpy as np
import pytest
from toys import fit

from corgail_lightning import CorGAILModule
from corgail_lightning.training import defaults

SMALL = {"rollout": {"num_envs": 2, "steps": 4}, "evaluation": {"times": 0}}


class Arm(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (2,))

    def __init__(self, joints=3):
        self.action_space = gym.spaces.Box(-1, 1, (joints,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=2).astype(np.float32), {}

    def step(self, action):
        return self.np_random.normal(size=2).astype(np.float32), 0.0, False, False, {}


gym.register("Arm-v0", Arm, max_episode_steps=20)


def arm_module(joints=3, acted=True, **options):
    random = np.random.default_rng(0)
    episode = {"observations": random.normal(size=(20, 2))}
    episode |= {"actions": random.uniform(-1, 1, (20, joints))} if acted else {}
    return CorGAILModule("Arm-v0", [episode], env_kwargs={"joints": joints}, **SMALL | options)


def learner_of(module):
    return type(module.learner).__name__


@pytest.mark.parametrize(
    ("options", "learner"),
    [
        ({}, "SAC"),
        ({"algorithm": "gail"}, "SAC"),
        ({"algorithm": "kernel"}, "PPO"),
        ({"algorithm": "bc"}, "Cloning"),
        ({"joints": 2}, "PPO"),
        ({"joints": 2, "sac": {"lr": 0.1}}, "SAC"),
        ({"acted": False}, "SAC"),
        ({"learner": "ppo"}, "PPO"),
        ({"ppo": {"lr": 0.1}}, "PPO"),
        ({"rollout": {"num_envs": 512}}, "PPO"),
    ],
)
def test_the_learner_follows_from_the_task_and_the_options(options, learner):
    assert learner_of(arm_module(**options)) == learner


@pytest.mark.parametrize("options", [{}, {"ppo": {"epochs": 1}}])
def test_a_ppo_run_resumes_with_ppo_where_a_new_run_would_get_sac(monkeypatch, options):
    with monkeypatch.context() as earlier:
        earlier.setattr(defaults, "FEWEST_JOINTS", 9)
        first = fit(arm_module(total_steps=8, run_dir="run", **options))
    resumed = fit(arm_module(total_steps=16, run_dir="run"), ckpt_path="run/checkpoints/last.ckpt")
    assert (learner_of(resumed), resumed.round) == ("PPO", 2)
    assert resumed.settings == first.settings
    assert learner_of(arm_module(derived=first.config()["derived"])) == "PPO"


def test_a_sac_run_resumes_with_sac_and_is_not_cloned_over_when_started_from():
    first = fit(arm_module(total_steps=8, run_dir="run", sac={"cloning_steps": 1}))
    resumed = fit(arm_module(total_steps=16, run_dir="run"), ckpt_path="run/checkpoints/last.ckpt")
    assert (learner_of(resumed), resumed.settings) == ("SAC", first.settings)
    assert arm_module(start_from="run").settings.sac.cloning_steps == 0
