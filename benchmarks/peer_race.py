"""`imitation`'s GAIL on a MuJoCo task, until it reaches a return: peer_race.py JOB.json"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv

ENVS, ROUND = 16, 2048
SHORTEST_PAUSE, PAUSE_SHARE = 3, 0.05  # Between evaluations: in seconds, and of the time so far.
# The better of two tries for each, on Hopper. `imitation`'s own are tuned for ten million steps.
SETTINGS = {
    "ppo": {
        "learner": {"learning_rate": 3e-4, "batch_size": 256, "n_epochs": 10, "gamma": 0.98},
        "policy": {"net_arch": [64, 64], "log_std_init": -1.0},
        "gail": {"n_disc_updates_per_round": 16, "disc_opt_kwargs": {"lr": 3e-4}},
    },
    "sac": {
        "learner": {"learning_rate": 1e-3, "gradient_steps": 4, "gamma": 0.98, "tau": 0.02},
        "policy": {"net_arch": [128, 128]},
        "gail": {"n_disc_updates_per_round": 16, "disc_opt_kwargs": {"lr": 3e-4}},
    },
}


def make_gail(job: dict[str, Any]) -> GAIL:
    torch.manual_seed(job["seed"])
    settings = SETTINGS[job["learner"]]
    env = DummyVecEnv([lambda: gym.make(job["model"]["env"])] * ENVS)
    policy = {"features_extractor_class": NormalizeFeaturesExtractor, **settings["policy"]}
    options = {"policy_kwargs": policy, "seed": job["seed"], **settings["learner"]}
    if job["learner"] == "ppo":
        learner = PPO("MlpPolicy", env, n_steps=ROUND // ENVS, **options)
    else:
        learner = SAC("MlpPolicy", env, learning_starts=ROUND, **options)
    with np.load(job["demos"]) as saved:
        observations, actions = saved["observations"], saved["actions"].clip(-1, 1)
    blank = np.zeros(len(actions), dtype=bool)  # The reward reads no flag or next observation.
    spaces = env.observation_space, env.action_space
    return GAIL(
        demonstrations=Transitions(
            observations, actions, np.full(len(actions), {}), observations, blank
        ),
        demo_batch_size=256,
        venv=env,
        gen_algo=learner,
        reward_net=BasicRewardNet(*spaces, normalize_input_layer=RunningNorm),
        gen_train_timesteps=ROUND,
        log_dir=job["folder"],
        custom_logger=logger.configure(job["folder"], []),
        allow_variable_horizon=True,
        **settings["gail"],
    )


def mean_return(learner: BaseAlgorithm, envs: list[gym.Env], seeds: list[int]) -> float:
    playing = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)}
    total = 0.0
    while playing:
        actions, _ = learner.predict(np.stack(list(playing.values())), deterministic=True)
        steps = {env: env.step(action) for env, action in zip(playing, actions, strict=True)}
        total += sum(step[1] for step in steps.values())
        playing = {env: step[0] for env, step in steps.items() if not any(step[2:4])}
    return total / len(seeds)


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(1)  # Small networks are faster on one thread, for the peer too.
    gail, seeds = make_gail(job), job["evaluation_seeds"]
    first_round_at, seconds, curve = time.time(), 0.0, []
    envs = [gym.make(job["model"]["env"]) for _ in seeds]
    finish_line = Path(job["finish_line"])  # It holds the time to beat, once a learner has one.
    finish_line.touch()
    while seconds < min([job["seconds"], *map(float, finish_line.read_bytes().split())]):
        started = time.perf_counter()
        while time.perf_counter() - started < max(SHORTEST_PAUSE, PAUSE_SHARE * seconds):
            gail.train(ROUND)
        seconds += time.perf_counter() - started
        curve.append((seconds, mean_return(gail.gen_algo, envs, seeds)))
        if curve[-1][1] >= job["target"]:
            finish_line.write_text(str(seconds))
    results = {"first_round_at": first_round_at, "curve": curve}
    Path(job["folder"], "summary.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
