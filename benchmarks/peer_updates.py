"""Times Stable-Baselines3's SAC, or SBX's, on our networks and batches: peer_updates.py JOB.json"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

STEPS_IN_A_CALL = 128  # As in one of our rounds.


class Noise(gym.Env):
    """Has the task's spaces. What the replay holds does not change the time of an update."""

    def __init__(self, observations: int, actions: int) -> None:
        self.observation_space = gym.spaces.Box(-1, 1, (observations,))
        self.action_space = gym.spaces.Box(-1, 1, (actions,))

    def reset(self, **_: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return self.observation_space.sample(), {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        return self.observation_space.sample(), float(action[0]), False, False, {}


def main(job: dict[str, Any]) -> None:
    sac, jax = job["model"]["sac"], job["library"] == "sbx"
    with np.load(job["demos"]) as saved:
        env = Noise(saved["observations"].shape[1], saved["actions"].shape[1])
    networks = {"net_arch": {"pi": job["model"]["network"]["hidden"], "qf": sac["hidden"]}}
    # Each gets what it offers of our savings: a fixed entropy weight, and fewer steps of the rest.
    options = {"policy_delay": 2} if jax else {"target_update_interval": 4}
    options |= {"batch_size": sac["batch"], "ent_coef": sac["entropy"], "policy_kwargs": networks}
    learner = import_module(job["library"]).SAC("MlpPolicy", env, learning_starts=2000, **options)
    learner.learn(2000)

    def rate() -> float:
        calls, started = job["updates"] // STEPS_IN_A_CALL, time.perf_counter()
        for _ in range(calls):
            learner.train(STEPS_IN_A_CALL, sac["batch"])
        learner.predict(env.reset()[0])  # JAX works ahead of Python.
        return calls * STEPS_IN_A_CALL / (time.perf_counter() - started)

    learner.train(STEPS_IN_A_CALL, sac["batch"])  # SBX's compilation is not counted.
    rates = []
    for threads in {torch.get_num_threads(), torch.get_num_threads() if jax else 1}:
        torch.set_num_threads(threads)
        rates.append(rate())
    Path(job["folder"], "summary.json").write_text(json.dumps({"updates_per_second": max(rates)}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
