"""`imitation`'s GAIL with the networks, batches and update counts of one of our runs.

It runs in the peer's own virtual environment: python peer.py JOB.json. `compare.py` writes the job.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Transitions
from imitation.rewards.reward_nets import BasicRewardNet, RewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

ACTIVATIONS = {"tanh": torch.nn.Tanh, "silu": torch.nn.SiLU}


class CoinRun(VecEnv):
    """OpenAI's batched simulator, giving channels first, as Stable-Baselines3's CNNs read them."""

    def __init__(self, size: int, seed: int) -> None:
        from procgen import ProcgenGym3Env

        self._env = ProcgenGym3Env(size, "coinrun", distribution_mode="easy", rand_seed=seed)
        super().__init__(size, gym.spaces.Box(0, 255, (3, 64, 64), "u1"), gym.spaces.Discrete(15))

    def reset(self) -> np.ndarray:
        return self._env.observe()[1]["rgb"].transpose(0, 3, 1, 2)

    def step_async(self, actions: np.ndarray) -> None:
        self._env.act(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        reward, observation, done = self._env.observe()
        frames = observation["rgb"].transpose(0, 3, 1, 2)
        pairs = zip(frames, done, strict=True)
        return frames, reward, done, [{"terminal_observation": f} if d else {} for f, d in pairs]

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class NatureReward(RewardNet):
    """One output for each action, as in our discriminator."""

    def __init__(self, env: VecEnv, features: int) -> None:
        super().__init__(env.observation_space, env.action_space)
        head = torch.nn.Linear(features, env.action_space.n)
        self.network = torch.nn.Sequential(NatureCNN(env.observation_space, features), head)

    def forward(self, state: torch.Tensor, action: torch.Tensor, *_: Any) -> torch.Tensor:
        return (self.network(state) * action).sum(1)


def make_gail(job: dict[str, Any]) -> GAIL:
    model, seed = job["model"], job["seed"]
    rollout, network, ppo = model["rollout"], model["network"], model["ppo"]
    torch.manual_seed(seed)
    with np.load(job["demos"]) as saved:
        observations, actions = saved["observations"], saved["actions"]
    policy = {"net_arch": network["hidden"], "activation_fn": ACTIVATIONS[network["activation"]]}
    if pixels := model["env"] == "coinrun":
        env, observations = CoinRun(rollout["num_envs"], seed), observations.transpose(0, 3, 1, 2)
        policy["features_extractor_kwargs"] = {"features_dim": network["features"]}
        reward = NatureReward(env, network["features"])
    else:
        env = DummyVecEnv([lambda: gym.make(model["env"])] * rollout["num_envs"])
        # Our actions are scaled to [-1, 1], and the peer's are not.
        policy["log_std_init"] = network["log_std"] + float(np.log(env.action_space.high[0]))
        spaces = env.observation_space, env.action_space
        sizes = network["hidden"]
        reward = BasicRewardNet(*spaces, hid_sizes=sizes, normalize_input_layer=RunningNorm)
    learner = PPO(
        "CnnPolicy" if pixels else "MlpPolicy",
        env,
        ppo["lr"],
        n_steps=rollout["steps"],
        batch_size=ppo["minibatch"],
        n_epochs=ppo["epochs"],
        gamma=ppo["gamma"],
        gae_lambda=ppo["gae_lambda"],
        ent_coef=ppo["entropy"],
        policy_kwargs=policy,
        seed=seed,
    )
    # This reward reads neither the next observation nor the flag, so they need no memory.
    blank = np.zeros(len(actions), dtype=bool)
    demos = Transitions(observations, actions, np.full(len(actions), {}), observations, blank)
    gail = GAIL(
        demonstrations=demos,
        demo_batch_size=model["discriminator"]["batch"],
        venv=env,
        gen_algo=learner,
        reward_net=reward,
        n_disc_updates_per_round=model["discriminator"]["steps"],
        disc_opt_kwargs={"lr": model["discriminator"]["lr"]},
        log_dir=job["folder"],
        custom_logger=logger.configure(job["folder"], []),
        allow_variable_horizon=True,
    )
    return gail


def mean_return(learner: PPO, env_id: str, seeds: list[int]) -> float:
    """For episodes of one fixed length, from the start states of our own evaluation."""
    envs = [gym.make(env_id) for _ in seeds]
    observations = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
    total = 0.0
    for _ in range(envs[0].spec.max_episode_steps):
        actions, _ = learner.predict(np.stack(observations))
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        observations, total = [step[0] for step in steps], total + sum(step[1] for step in steps)
    return total / len(seeds)


def main(job: dict[str, Any]) -> None:
    if job["model"]["env"] != "coinrun":
        torch.set_num_threads(1)  # Small networks are faster on one thread, for the peer too.
    gail, model = make_gail(job), job["model"]
    learner, ppo, times = gail.gen_algo, model["ppo"], model["evaluation"]["times"]
    phases = dict.fromkeys(("rollout", "policy", "discriminator"), 0.0)

    def timed(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = function(*args, **kwargs)
            phases[phase] += time.perf_counter() - started
            return result

        return run

    learner.collect_rollouts = timed("rollout", learner.collect_rollouts)
    learner.train = timed("policy", learner.train)
    gail.train_disc = timed("discriminator", gail.train_disc)
    rounds = -(-model["total_steps"] // gail.gen_train_timesteps)
    first_round_at, seconds, curve = time.time(), 0.0, []
    for played in range(rounds):
        left = 1 - played / rounds
        learner.lr_schedule = lambda _, left=left: ppo["lr"] * min(1, left / ppo["lr_decay"])
        started = time.perf_counter()
        gail.train(gail.gen_train_timesteps)
        seconds += time.perf_counter() - started
        if (played + 1) * times // rounds > played * times // rounds:
            curve.append((seconds, mean_return(learner, model["env"], job["evaluation_seeds"])))
            if curve[-1][1] >= job["target"]:
                break
    results = {
        "steps_per_second": learner.num_timesteps / seconds,
        "train_seconds": seconds,
        "phase_seconds": phases,
        "first_round_at": first_round_at,
        "curve": curve,
    }
    Path(job["folder"], "summary.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
