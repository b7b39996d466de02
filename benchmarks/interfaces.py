"""Times what users call, and how a round's cost grows: python benchmarks/interfaces.py"""

import logging
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pytorch_lightning import Trainer, seed_everything

from corgail_lightning import CorGAILModule, load_demos, load_policy

HERE = Path(__file__).parent
EPISODE = 200


def train(workload: str, scratch: str, rounds: int, **changes: Any) -> CorGAILModule:
    options = yaml.safe_load((HERE / f"{workload}.yaml").read_bytes())["model"] | changes
    options["total_steps"] = rounds * options["rollout"]["num_envs"] * options["rollout"]["steps"]
    seed_everything(0)
    module = CorGAILModule(**options)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    Trainer(default_root_dir=scratch, devices=1, **quiet).fit(module)
    return module


def command_seconds(*arguments: Any) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "corgail_lightning", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def repeated_demos(path: Path, steps: int) -> Path:
    demos, rows = load_demos("pendulum"), np.arange(steps)
    observations, actions = (x[rows % demos.steps] for x in (demos.observations, demos.actions))
    np.savez(path, obs=observations, actions=actions, episode_starts=rows % EPISODE == 0)
    return path


def main(scratch: str) -> None:
    large = repeated_demos(Path(scratch, "large.npz"), 1_000_000)
    variants = {
        "standard": {},
        **{f"K = {size}": {"game": {"queue_size": size}} for size in (1, 10, 20)},
        **{f"{n} environments": {"rollout": {"num_envs": n, "steps": 32}} for n in (8, 128)},
        "1M demonstration steps": {"demos": large, "num_demos": None},
    }
    for name, changes in variants.items():
        module = train("vector", scratch, 60, **changes)
        seconds = module.stopwatch.seconds
        cost, startup = 1e3 * seconds["train"] / module.round, seconds["startup"]
        print(f"An eager vector round, {name}: {cost:.1f} ms, after {startup:.2f} s of start-up")
    small = {"num_demos": 2, "rollout": {"num_envs": 8, "steps": 8}}
    for name, trained in (("Pendulum", module), ("CoinRun", train("pixels", scratch, 1, **small))):
        policy, observation = load_policy(trained.run_dir), trained.demos.observations[0]
        predict = partial(policy.predict, observation, policy.predict(observation)[1])
        print(f"predict, {name}: {min(timeit.repeat(predict, number=200)) / 200 * 1e6:.0f} µs")
    print(f"load_demos, 1M steps: {timeit.timeit(partial(load_demos, large), number=1):.2f} s")
    commands = {
        "--help": ["--help"],
        "inspect, 20,000 steps": ["inspect", "pendulum", "--env=Pendulum-v1"],
        "inspect, 1M steps": ["inspect", large, "--env=Pendulum-v1"],
        "inspect, 120,000 replayed frames": ["inspect", "coinrun_easy", "--env=coinrun"],
        "evaluate, 100 Pendulum episodes": ["evaluate", module.run_dir],
        "evaluate, 5,000 Pendulum episodes": ["evaluate", module.run_dir, "--episodes=5000"],
    }
    for name, arguments in commands.items():
        print(f"corgail {name}: {command_seconds(*arguments):.2f} s")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
