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

import gymnasium as gym
import numpy as np
import yaml
from pytorch_lightning import Trainer, seed_everything

from corgail_lightning import CorGAILModule, Demonstrations, load_demos, load_policy
from corgail_lightning.runs import LAST

HERE = Path(__file__).parent
EPISODE = 200


def train(workload: str, scratch: str, rounds: int, **changes: Any) -> CorGAILModule:
    options = yaml.safe_load((HERE / f"{workload}.yaml").read_bytes())["model"] | changes
    options["total_steps"] = rounds * options["rollout"]["num_envs"] * options["rollout"]["steps"]
    return fit(scratch, **options)


def fit(scratch: str, **options: Any) -> CorGAILModule:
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


class Still(gym.Env):
    """Costs nothing to step, so that all the time is ours."""

    def __init__(self, space: gym.spaces.Box) -> None:
        self.observation_space, self.action_space = space, gym.spaces.Discrete(2)
        self.seen = space.sample()

    def reset(self, **_: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return self.seen, {}

    def step(self, _: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return self.seen, 0.0, False, False, {}


def time_wide_inputs(scratch: str) -> None:
    random, episodes, length, rounds = np.random.default_rng(0), 20, 50, 3
    styles = np.arange(episodes).repeat(length) % 2
    drift = (2 * styles - 1) * np.tile(np.arange(length), episodes)
    inputs = {
        "224 x 224 frames": random.integers(256, size=(len(styles), 224, 224, 3), dtype="u1"),
        "5,000 dimensions": (random.normal(size=(len(styles), 5000)) + drift[:, None]).astype("f4"),
    }
    for name, seen in inputs.items():
        space = gym.spaces.Box(-255 * (seen.ndim == 2), 255, seen.shape[1:], seen.dtype.type)
        demos = Demonstrations(seen, styles, np.full(episodes, length))
        options = {"demos": demos, "demo_checks": False, "evaluation": {"times": 0}}
        options |= {"rollout": {"num_envs": 64, "steps": 32}, "cloning": {"warm_rounds": 0}}
        module = fit(scratch, env=partial(Still, space), total_steps=rounds * 2048, **options)
        seconds, size = module.stopwatch.seconds, (module.run_dir / LAST).stat().st_size
        print(
            f"A round on {name}, in {module.describe()['styles']} styles: "
            f"{seconds['train'] / rounds:.1f} s, after {seconds['startup']:.1f} s of start-up; "
            f"its checkpoint has {size / 1e6:.0f} MB"
        )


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
        print(f"A vector round, {name}: {cost:.1f} ms, after {startup:.2f} s of start-up")
    small = {"num_demos": 2, "rollout": {"num_envs": 8, "steps": 8}}
    for name, trained in (("Pendulum", module), ("CoinRun", train("pixels", scratch, 1, **small))):
        policy, observation = load_policy(trained.run_dir), trained.demos.observations[0]
        predict = partial(policy.predict, observation, policy.predict(observation)[1])
        print(f"predict, {name}: {min(timeit.repeat(predict, number=200)) / 200 * 1e6:.0f} µs")
    print(f"load_demos, 1M steps: {timeit.timeit(partial(load_demos, large), number=1):.2f} s")
    record = Path(scratch, "recorded")
    many = ["evaluate", module.run_dir, "--episodes=5000"]
    commands = {
        "--help": ["--help"],
        "inspect, 20,000 steps": ["inspect", "pendulum", "--env=Pendulum-v1"],
        "inspect, 1M steps": ["inspect", large, "--env=Pendulum-v1"],
        "inspect, 120,000 replayed frames": ["inspect", "coinrun_easy", "--env=coinrun"],
        "evaluate, 100 Pendulum episodes": ["evaluate", module.run_dir],
        "evaluate, 5,000 Pendulum episodes": many,
        "evaluate, the same in 1,000 simulators": [*many, "--num_envs=1000"],
        "export": ["export", module.run_dir, Path(scratch, "policy.pt2")],
        "record, 100 Pendulum episodes": ["record", module.run_dir, record, "--episodes=100"],
    }
    for name, arguments in commands.items():
        print(f"corgail {name}: {command_seconds(*arguments):.2f} s")
    time_wide_inputs(scratch)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
