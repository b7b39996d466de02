"""Users' environments, through training, resuming, loading and export."""

import json
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from batched_toys import (
    SIZE,
    Simulator,
    stable_baselines,
    torchrl_serial,
    torchrl_single,
    vector,
    wrapped_vector,
)
from gymnasium.envs.classic_control import PendulumEnv
from toys import ROOT, Match, fit, match_demos, small_module

from corgail_lightning import evaluate, export_policy, load_demos, load_policy
from corgail_lightning.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")
GAME_ALONE = {"cloning": {"weight": 0, "warm_rounds": 0}, "mediator": {"styles": 1}}
BRIEF = [
    "--model.total_steps=64",
    "--model.rollout={num_envs: 2, steps: 16}",
    "--model.evaluation={times: 1, final_episodes: 2, video: false}",
    "--trainer.logger=false",
    "--run_dir=run",
]


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(lambda: vector("DISABLED", Match), id="vector"),
        pytest.param(lambda: partial(wrapped_vector, "NEXT_STEP", Match), id="vector function"),
        pytest.param(lambda: stable_baselines(Match), id="stable-baselines3"),
        pytest.param(lambda: torchrl_serial(Match, None), id="torchrl"),
        pytest.param(lambda: partial(Simulator, make=Match), id="simulator function"),
    ],
)
def test_it_learns_resumes_and_exports(env):
    Simulator.running, env = False, env()

    def module():
        return small_module(
            env,
            match_demos(),
            total_steps=768,
            run_dir="run",
            rollout={"num_envs": SIZE, "steps": 32},
            ppo={"lr": 0.02, "gamma": 0.5, "epochs": 4},
            discriminator={"lr": 0.02, "steps": 4},
            evaluation={"times": 4, "episodes": 3, "final_episodes": 9},
            num_demos=None,
            **GAME_ALONE,
        )

    first = fit(module(), max_epochs=3)
    resumed = fit(module(), ckpt_path="run/checkpoints/last.ckpt")
    assert (first.env_steps, resumed.env_steps) == (288, 768)
    assert resumed.last_evaluation["eval/return_mean"] > 7  # Random play scores 4, and the best 8.
    policy = load_policy("run")
    assert evaluate(policy, Match, 20)["return_mean"] > 7
    export_policy(policy, "policy.pt2")
    assert Path("policy.pt2").stat().st_size


def test_training_resets_an_endless_task_after_the_demonstrations_length():
    steps = []

    class Endless(PendulumEnv):
        def reset(self, **options):
            self.age = 0
            return super().reset(**options)

        def step(self, action):
            self.age += 1
            steps.append(self.age)
            return super().step(action)

    fit(small_module(Endless, total_steps=1000, rollout={"num_envs": 2, "steps": 250}))
    assert (len(steps), max(steps)) == (1000, 200)


def test_an_unbatched_torchrl_instance_trains():
    env = torchrl_single(Match, None)
    options = {"rollout": {"num_envs": 1}, "evaluation": {"times": 2, "final_episodes": 3}}
    module = fit(small_module(env, match_demos(), 2, **options, **GAME_ALONE))
    assert (module.env_steps, module.last_evaluation["eval/length_mean"]) == (64, 8)


def test_a_simulator_on_a_device_trains_and_is_evaluated_meanwhile():
    script = """
import simulated_device
from batched_toys import SIZE, Simulator, walk
from gymnasium.envs.classic_control import PendulumEnv
from toys import fit, small_module
from corgail_lightning import record_demos

def make():
    return Simulator(simulated_device.DEVICE)

demos = record_demos(lambda _: 1, walk, 5)
options = {"rollout": {"num_envs": SIZE}, "ppo": {"lr": 0.05}, "discriminator": {"lr": 0.05}}
options["cloning"] = {"weight": 1}
module = small_module(make, demos, 12, evaluation={"times": 3, "final_episodes": 9}, **options)
with simulated_device.mps_rules():
    fit(module, accelerator="auto", **simulated_device.trainer_options())
print(module.last_evaluation["eval/success_rate"], module.metrics["train/success_rate"])
"""
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}, text=True)
    evaluated, trained = map(float, output.split()[-2:])
    assert evaluated == 1
    assert trained > 0.7


def test_a_function_its_arguments_and_wrappers_come_from_yaml(capsys, monkeypatch):
    Path("my_lab.py").write_text(
        "import gymnasium as gym\n"
        "def make(gravity):\n"
        "    assert gravity == {1: (9, 8)}\n"
        "    return gym.make('Pendulum-v1').unwrapped\n"
        "def paid(env, each):\n"
        "    return gym.wrappers.TransformReward(env, lambda _: each)\n"
    )
    Path("mine.yaml").write_text(
        "model:\n"
        "  env: my_lab:make\n"
        "  env_kwargs: {gravity: {1: {$tuple: [9, 8]}}}\n"
        "  wrappers:\n"
        "    - TimeLimit: {max_episode_steps: 200}\n"
        "    - my_lab:paid: {each: 2}\n"
        "  demos: pendulum\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    main(["train", "--config=mine.yaml", *BRIEF])
    main(["train", "--ckpt_path=run/checkpoints/last.ckpt", "--model.total_steps=96"])
    capsys.readouterr()
    main(["evaluate", "run", "--json"])
    assert json.loads(capsys.readouterr().out)["return_mean"] == 400


def test_a_stable_baselines3_model_is_recorded_from_the_command_line(monkeypatch):
    Path("my_model.py").write_text(
        "from stable_baselines3 import PPO\nmodel = PPO('MlpPolicy', 'CartPole-v1', seed=0)\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    main(["record", "my_model:model", "demos", "--env=CartPole-v1", "--episodes=3"])
    demos, model = load_demos("demos"), sys.modules["my_model"].model
    assert np.array_equal(demos.actions, model.predict(demos.observations, deterministic=True)[0])


@pytest.mark.skipif(not find_spec("envpool"), reason="EnvPool needs Python 3.11")
def test_atari_trains_from_the_command_line(monkeypatch):
    Path("my_player.py").write_text("def act(frames):\n    return 1\n")
    monkeypatch.syspath_prepend(Path.cwd())
    task = ["env=envpool:Breakout-v5", "env_kwargs={max_episode_steps: 20}"]
    main(["record", "my_player:act", "demos", "--episodes=2", *(f"--{each}" for each in task)])
    small = ["--model.cloning.warm_rounds=0", "--model.discriminator={steps: 1, batch: 16}"]
    main(["train", "--model.demos=demos", *(f"--model.{each}" for each in task), *BRIEF, *small])
    assert json.loads(Path("run/summary.json").read_text())["eval/length_mean"] == 20
