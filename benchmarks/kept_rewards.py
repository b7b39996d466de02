"""Trains fresh agents on kept rewards, and writes docs/results/kept_rewards.csv.

    python benchmarks/kept_rewards.py [TASK [SEED [REWARD]]]

Finished trials are not repeated. The MuJoCo tasks read ./cs285, as docs/robots.md describes.
"""

import csv
import json
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from pytorch_lightning import Trainer
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from corgail_lightning import (
    CorGAILModule,
    ExpertModule,
    LearnedReward,
    evaluate,
    load_demos,
    load_policy,
    record_demos,
)
from corgail_lightning.envs import EnvSource, maze
from corgail_lightning.experiments.baselines import blind_return
from corgail_lightning.inference.paying import load_kept
from corgail_lightning.rewards.keeping import keep
from corgail_lightning.runtime.hardware import fastest_precision
from corgail_lightning.storage.kept import reward_checkpoint

RUNS = Path("runs/kept_rewards")
TABLE = Path(__file__).parents[1] / "docs/results/kept_rewards.csv"
SEEDS, REWARDS, EPISODES = (0, 1, 2), ("history", "last", "airl"), 20
QUIET = {"times": 0}


class Task(NamedTuple):
    """With a `changed` environment, the reward reads states alone, and is used there."""

    env: str
    demos: str | None
    steps: int
    gamma: float  # The fresh agent's, as chosen on other seeds.
    changed: tuple[str, dict[str, Any]] | None = None


TASKS = {
    "LunarLander": Task("LunarLander-v3", "lunarlander", 300_000, 0.99),
    "Hopper": Task("Hopper-v4", "cs285/Hopper-v4.npz", 700_000, 0.98),
    "HalfCheetah": Task("HalfCheetah-v4", "cs285/HalfCheetah-v4.npz", 400_000, 0.98),
    "Ant": Task("Ant-v4", "cs285/Ant-v4.npz", 900_000, 0.95),
    "maze": Task("corgail/Maze-v0", None, 300_000, 0.99, ("corgail/Maze-v0", {"door": "left"})),
    "wind": Task(
        "HalfCheetah-v4", "cs285/HalfCheetah-v4.npz", 600_000, 0.98, ("corgail/WindyCheetah-v0", {})
    ),
}


def fit(kind: Any, seed: int, **options: Any) -> Any:
    torch.manual_seed(seed)
    module = kind(evaluation=QUIET, **options)
    precision = fastest_precision(module.recipe.off_policy, "cpu")
    quiet: Any = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    Trainer(accelerator="cpu", precision=precision, **quiet).fit(module)
    return module


def source(name: str, seed: int, reward: str) -> Path:
    """An imitator's checkpoint, with that reward. The history and the last share one run."""
    task, algorithm = TASKS[name], "airl" if reward == "airl" else "corgail"
    folder = RUNS / f"{name}-{algorithm}-{seed}"
    whole, alone = folder / "checkpoints/last.ckpt", folder / "last_discriminator.ckpt"
    if not alone.exists():
        demos = task.demos or record_demos(maze.by_the_right, task.env, 20)
        options = {"algorithm": algorithm, "discriminator": {"states_only": bool(task.changed)}}
        module = fit(CorGAILModule, seed, env=task.env, demos=demos, run_dir=folder, **options)
        game, checkpoint = module.reward, torch.load(whole, weights_only=True)
        game.beginners, game.history.order, game.history.rounds = [], [], []
        checkpoint["corgail"]["reward"] = keep(game, module.game_round)
        torch.save(checkpoint, alone)
    return alone if reward == "last" else whole


def fresh_agent(name: str, seed: int, reward: str) -> Any:
    task, run = TASKS[name], source(name, seed, reward)
    env, kwargs = task.changed or (task.env, {})
    if name != "LunarLander":
        options = {"env": env, "env_kwargs": kwargs, "total_steps": task.steps}
        options["ppo"] = {"gamma": task.gamma}
        options["network"] = {"log_std": 0.0} if name == "maze" else {}  # To find the door.
        folder = RUNS / f"{name}-on-{reward}-{seed}"
        return fit(CorGAILModule, seed, reward_from=run, run_dir=folder, **options).policy
    paid = make_vec_env(env, 16, seed, wrapper_class=LearnedReward, wrapper_kwargs={"run": run})
    settings: Any = {"n_steps": 128, "batch_size": 256, "n_epochs": 5, "learning_rate": 1e-3}
    return PPO("MlpPolicy", paid, seed=seed, gamma=task.gamma, **settings).learn(task.steps)


def mean_return(policy: Any, task: Task) -> float:
    env, kwargs = task.changed or (task.env, {})
    return evaluate(policy, EnvSource(env, kwargs), EPISODES)["return_mean"]


@cache
def scale(name: str) -> tuple[float, float]:
    """The returns of random play and of an expert, where the fresh agent plays."""
    task = TASKS[name]
    if task.changed is None:
        expert = float(load_demos(task.demos).returns.mean())  # type: ignore[union-attr]
    elif name == "maze":
        expert = mean_return(maze.by_the_left, task)
    else:
        if not (folder := RUNS / f"{name}-expert").exists():
            options = {"network": {"hidden": [128, 128]}, "ppo": {"lr": 5e-4, "epochs": 10}}
            env, steps = task.changed[0], 2_000_000
            fit(ExpertModule, 0, env=env, total_steps=steps, run_dir=folder, **options)
        expert = mean_return(load_policy(folder), task)
    return blind_return(EnvSource(*task.changed or (task.env,)), EPISODES), expert


def trial(name: str, seed: int, reward: str) -> None:
    if (result := RUNS / f"{name}-{reward}-{seed}.json").exists():
        return
    row = {"task": name, "reward": reward, "seed": seed}
    row["return"] = mean_return(fresh_agent(name, seed, reward), TASKS[name])
    row["imitator_return"] = mean_return(load_policy(source(name, seed, reward)), TASKS[name])
    result.write_text(json.dumps(row))


def write_table() -> None:
    rows = [json.loads(file.read_text()) for file in sorted(RUNS.glob("*.json"))]
    for row in rows:
        blind, expert = row["blind_return"], row["expert_return"] = scale(row["task"])
        row["normalised"] = (row["return"] - blind) / (expert - blind)
        row["imitator_normalised"] = (row["imitator_return"] - blind) / (expert - blind)
    with TABLE.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow({k: round(v, 3) if type(v) is float else v for k, v in row.items()})


def draw_maze() -> None:
    """Each reward of seed 0, with the paths of the agent that it taught, in the changed maze."""
    figure, side = Figure(figsize=(9, 3.2), layout="constrained"), torch.linspace(-1, 1, 101)
    places, titles = torch.cartesian_prod(side, side), ("History", "Last discriminator", "AIRL")
    for axes, reward, title in zip(figure.subplots(1, 3), REWARDS, titles, strict=True):
        kept = load_kept(reward_checkpoint(source("maze", 0, reward)), 0, False, None)
        paid = kept(places, torch.zeros_like(places), None).view(len(side), -1).T
        image = axes.imshow(paid, origin="lower", extent=(-1, 1, -1, 1), vmin=0, vmax=0.013)
        policy, changed = load_policy(RUNS / f"maze-on-{reward}-0"), {"door": "left"}
        for path in record_demos(policy, "corgail/Maze-v0", 6, env_kwargs=changed):
            axes.plot(*path.observations.T, color="white", linewidth=1)
        axes.plot([-maze.DOOR, 1], [0, 0], color="red", linewidth=4)
        axes.plot(*maze.GOAL, marker="*", color="red")
        axes.set(title=title, xticks=[], yticks=[], xlim=(-1, 1))
    figure.colorbar(image, label="reward for a step")
    figure.savefig(TABLE.parents[1] / "maze.png", dpi=90)


if __name__ == "__main__":
    torch.set_num_threads(1)
    asked = sys.argv[1:]
    for name in asked[:1] or TASKS:
        for seed in asked[1:2] or SEEDS:
            for reward in asked[2:] or REWARDS:
                trial(name, int(seed), reward)
    if not asked:
        write_table()
        draw_maze()
