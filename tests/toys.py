"""Tiny environments, and shorthands for training on them."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from pytorch_lightning import Trainer

from corgail_lightning import CorGAILModule, Demonstrations
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs import EnvSource
from corgail_lightning.inference.evaluation import evaluate, record
from corgail_lightning.networks.agent import Agent, Blueprint
from corgail_lightning.networks.settings import NetworkSettings

ROOT = Path(__file__).parents[1]
# For the command line: four rounds of 64 steps.
SMALL = [
    "--model.total_steps=256",
    "--model.rollout={num_envs: 4, steps: 16}",
    "--model.evaluation={times: 1, final_episodes: 2, video: false}",
    "--trainer.logger=false",
]


class Counter(gym.Env):
    """Observes its step count. It terminates on action 1, and is truncated after `limit` steps."""

    observation_space = gym.spaces.Box(0, 100, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, limit=3):
        self.limit = limit
        self.buffer = np.zeros(1, np.float32)  # Reused, as some simulators do.

    def reset(self, *, seed=None, options=None):
        self.buffer[0] = 0
        return self.buffer, {}

    def step(self, action):
        self.buffer[0] += 1
        return self.buffer, 1.0, action == 1, self.buffer[0] >= self.limit, {}


class Match(gym.Env):
    """Shows one of two sides, and pays 1 for naming it, for 8 steps."""

    def __init__(self, images=False, continuous=False):
        self.images, self.continuous = images, continuous
        self.observation_space = (
            gym.spaces.Box(0, 255, (36, 36, 3), np.uint8) if images else gym.spaces.Box(-1, 1, (2,))
        )
        self.action_space = gym.spaces.Box(0, 10, (1,)) if continuous else gym.spaces.Discrete(2)

    def _observe(self):
        self.side = int(self.np_random.integers(2))
        if not self.images:
            return np.array([self.side - 0.5, self.np_random.uniform(-1, 1)], np.float32)
        frame = np.zeros((36, 36, 3), np.uint8)
        frame[..., self.side] = 255
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float((action[0] > 5 if self.continuous else action) == self.side)
        self.time += 1
        return self._observe(), reward, False, self.time == 8, {}


class MatchExpert:
    def __init__(self, continuous=False):
        self.continuous = continuous

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        side = (observation[:, 0, 0, 1] if observation.ndim == 4 else observation[:, 0]) > 0
        return (1 + 8 * side[:, None]).astype(np.float32) if self.continuous else side * 1, ()


def match_demos(images=False, continuous=False):
    env = EnvSource(Match, {"images": images, "continuous": continuous})
    return Demonstrations.from_episodes(record(MatchExpert(continuous), env, 20))


def small_module(env="Pendulum-v1", demos="pendulum", rounds=8, seed=0, **options):
    """A module with rounds of 32 steps. Groups in `options` are merged into the small ones."""
    small = {
        "rollout": {"num_envs": 4, "steps": 8},
        "network": {"hidden": [16]},
        "ppo": {"epochs": 1, "minibatch": 32},
        "discriminator": {"steps": 1, "batch": 32},
        "cloning": {"weight": 0},
        "evaluation": {"times": 0},
    }
    if options.get("learner") == "sac" or options.get("algorithm") == "sqil":
        del small["ppo"], small["cloning"]
        small["sac"] = {"hidden": [16], "batch": 16, "cloning_steps": 0, "critic_rounds": 0}
    if options.get("learner") == "plan":
        del small["ppo"]
        small["plan"] = {"steps": 2, "batch": 8, "updates": 4, "practice": 1, "candidates": 2}
        small["cloning"] = {"warm_rounds": 1}
    for name, value in options.items():
        small[name] = {**small.get(name, {}), **value} if isinstance(value, dict) else value
    torch.manual_seed(seed)
    return CorGAILModule(env, demos, **{"num_demos": 2, "total_steps": 32 * rounds, **small})


def match_module(images=False, continuous=False, steps=5000, **options):
    """On Match, random play scores 4 and the expert 8."""
    quick = {"discriminator": {"lr": 0.01}}
    if images:
        network = {"hidden": [], "features": 64}
        quick = {"network": network, "discriminator": {"lr": 1e-3, "steps": 3}}
    ppo = {"lr": 5e-4 if images else 0.01, "gamma": 0.5, "epochs": 2, "minibatch": 64}
    return small_module(
        Match,
        match_demos(images, continuous),
        num_demos=None,
        env_kwargs={"images": images, "continuous": continuous},
        total_steps=steps,
        rollout={"num_envs": 16, "steps": 8},
        ppo=ppo | options.pop("ppo", {}),
        **{**quick, **options},
    )


def score(module, episodes=32):
    return evaluate(module.policy, module.env, episodes)["return_mean"]


def fit(module, *callbacks, ckpt_path=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"accelerator": "cpu", **quiet, **options}
    Trainer(callbacks=list(callbacks), **options).fit(module, ckpt_path=ckpt_path)
    return module


def weights(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


def make_blueprint(observations=None, actions=None, code_size=2, encoder="flat", styles=()):
    return Blueprint(
        Space.of(observations or Counter.observation_space, "observation"),
        Space.of(actions or Counter.action_space, "action"),
        code_size,
        NetworkSettings(encoder, 16, [16], 0.0, 1, "silu"),
        styles,
    )


def make_agent(*args, **kwargs):
    return Agent(make_blueprint(*args, **kwargs))


class Switches(gym.Env):
    """Shows two bits for 8 steps, and pays half for each that the action repeats.

    `layout` is how the bits are shown. With `delayed`, the action must repeat the previous bits.
    """

    def __init__(self, layout="dict", actions="discrete", delayed=False):
        spaces = gym.spaces
        self.layout, self.delayed = layout, delayed
        number, picture = spaces.Box(-9, 9, (1,)), spaces.Box(0, 255, (36, 40), np.uint8)
        self.observation_space = {
            "discrete": spaces.Discrete(4, start=3),
            "dict": spaces.Dict(b=spaces.Discrete(2), a=number),
            "camera": spaces.Dict(b=spaces.Discrete(2), a=picture),
        }[layout]
        self.action_space = {
            "discrete": spaces.MultiDiscrete([2, 3], np.int32),
            "binary": spaces.MultiBinary(2),
        }[actions]

    def _observe(self):
        self.before, self.bits = self.bits, self.np_random.integers(2, size=2)
        a, b = self.bits
        if self.layout == "discrete":
            return 3 + 2 * a + b
        shown = np.float32([a + 5]) if self.layout == "dict" else np.full((36, 40), 255 * a, "u1")
        return {"a": shown, "b": b}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.bits = 0, None
        observation = self._observe()
        self.before = self.bits
        return observation, {}

    def wanted(self):
        return self.before if self.delayed else self.bits

    def step(self, action):
        assert self.action_space.contains(action)
        reward = np.mean(action == self.wanted())
        self.time += 1
        return self._observe(), reward, False, self.time == 8, {}


def switches_demos(**kwargs):
    env, episodes = Switches(**kwargs), []
    for seed in range(30):
        observations, actions = [env.reset(seed=seed)[0]], []
        for _ in range(8):
            actions.append(env.wanted().astype(env.action_space.dtype))
            observations.append(env.step(actions[-1])[0])
        episodes.append((observations, actions))
    return episodes


def run_script(body, test_file, monkeypatch):
    """In a process of its own, which can import the toys and the tests beside `test_file`."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    folders = [str(ROOT / "tests"), str(Path(test_file).parent)]
    Path("script.py").write_text(f"import sys; sys.path += {folders}\n{body}")
    subprocess.run([sys.executable, "script.py"], check=True, timeout=600)
