"""`imitation`'s GAIL with the networks, batches and update counts of one of our runs.

It runs in the peer's own environment: python peer.py JOB.json. `launching.py` writes the job.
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
        device="auto" if pixels else "cpu",  # As Stable-Baselines3 advises.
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


def main(job: dict[str, Any]) -> None:
    if job["model"]["env"] != "coinrun":
        torch.set_num_threads(1)  # Small networks are faster on one thread, for the peer too.
    gail, model = make_gail(job), job["model"]
    learner = gail.gen_algo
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
    started = time.perf_counter()
    gail.train(model["total_steps"])
    seconds = time.perf_counter() - started
    results = {
        "steps_per_second": learner.num_timesteps / seconds,
        "train_seconds": seconds,
        "phase_seconds": phases,
    }
    Path(job["folder"], "summary.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
