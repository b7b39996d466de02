"""Runs the standard workloads through train.py, in turn with `imitation`'s GAIL: make benchmark."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import yaml

from corgail_lightning import load_demos, runs
from corgail_lightning.callbacks.evaluation import PERIODIC_SEED
from corgail_lightning.envs.source import episode_seeds
from corgail_lightning.experiments.report import format_table

HERE = Path(__file__).parent
# The slower contestants are timed over this many rounds. Their speed does not change with time.
SHORT_ROUNDS = {"vector": 300, "pixels": 3}
RANDOM_RETURN, TARGET_SCORE = -1194, 0.95
RACE_EPISODES, RACE_EVALUATIONS, PEER_RACE_BUDGET = 100, 40, 2

Result = dict[str, Any]


def launch(command: list[Any], folder: Path, **variables: str) -> Result:
    """The summary.json that a process leaves in `folder`, with its start and its peak memory."""
    with tempfile.TemporaryFile("w+") as log:
        started, environment = time.time(), {**os.environ, **variables}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{log.read()[-3000:]}\n{command[1]} failed.")
    summary = json.loads((folder / runs.SUMMARY).read_bytes())
    return {**summary, "started": started, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


def run_ours(config: Path, folder: Path, seed: int, *options: str) -> Result:
    command = [sys.executable, HERE.parent / "train.py", f"--config={config}", *options]
    command += [f"--run_dir={folder}", f"--seed_everything={seed}", "--trainer.logger=false"]
    with tempfile.TemporaryDirectory() as cache:  # Compilation starts cold.
        result = launch([*command, "--trainer.devices=1"], folder, TORCHINDUCTOR_CACHE_DIR=cache)
    config = folder / runs.CONFIG  # It is written just before the first round.
    model = yaml.safe_load(config.read_bytes())["model"]
    return {**result, "model": model, "first_round_at": config.stat().st_mtime}


def run_peer(python: str, model: Result, folder: Path, seed: int, **more: Any) -> Result:
    folder.mkdir()
    demos = load_demos(model["demos"], model["num_demos"])
    np.savez(folder / "demos.npz", observations=demos.observations, actions=demos.actions)
    job = {"model": model, "seed": seed, "demos": f"{folder}/demos.npz", "folder": str(folder)}
    (folder / "job.json").write_text(json.dumps(job | more))
    return launch([python, HERE / "peer.py", folder / "job.json"], folder)


def speed(name: str, peer: str, scratch: Path, seed: int) -> dict[str, Result]:
    config = HERE / f"{name}.yaml"
    ours = {"ours": run_ours(config, scratch / "ours", seed)}
    model = ours["ours"]["model"]
    steps = SHORT_ROUNDS[name] * model["rollout"]["num_envs"] * model["rollout"]["steps"]
    if ours["ours"]["compile_seconds"]:
        options = "--model.compile=false", f"--model.total_steps={steps}"
        ours["ours, eager"] = run_ours(config, scratch / "eager", seed, *options)
    model = {**model, "total_steps": steps}
    return {**ours, "imitation": run_peer(peer, model, scratch / "peer", seed)}


def print_speeds(trials: list[dict[str, Result]]) -> None:
    table = [["", "steps/s", "ratio (each run)", "peak GB", "compiling, s", "share of the time"]]
    for name in trials[0]:
        results = [trial[name] for trial in trials]
        ratios = [t[name]["steps_per_second"] / t["imitation"]["steps_per_second"] for t in trials]
        shares = {
            phase: median(r["phase_seconds"][phase] / r["train_seconds"] for r in results)
            for phase in results[0]["phase_seconds"]
        }
        shares["other"] = 1 - sum(shares.values())
        table.append(
            [
                name,
                f"{median(r['steps_per_second'] for r in results):,.0f}",
                f"{median(ratios):.2f} ({', '.join(f'{ratio:.2f}' for ratio in ratios)})",
                f"{max(r['gigabytes'] for r in results):.2f}",
                f"{median(r.get('compile_seconds', 0) for r in results):.0f}",
                ", ".join(f"{phase} {share:.0%}" for phase, share in shares.items()),
            ]
        )
    print(format_table(table))


def race(_: str, peer: str, scratch: Path, seed: int) -> dict[str, Result]:
    """Both are scored from the same start states, and the clock stops while they are."""
    evaluation: Result = {"times": RACE_EVALUATIONS, "episodes": RACE_EPISODES, "video": False}
    evaluation["actions"] = "sampled"  # As the peer plays.
    options = f"--model.evaluation={json.dumps(evaluation)}", "--trainer.enable_checkpointing=false"
    ours = run_ours(HERE.parent / "conf/pendulum.yaml", scratch / "ours", seed, *options)
    rows = [row for row in runs.read_metrics(scratch / "ours") if "eval/return_mean" in row]
    ours["curve"] = [(row["train_seconds"], row["eval/return_mean"]) for row in rows[:-1]]
    target = RANDOM_RETURN + TARGET_SCORE * (ours["demo_return_mean"] - RANDOM_RETURN)
    model = ours["model"]
    model["total_steps"] *= PEER_RACE_BUDGET
    model["evaluation"]["times"] *= PEER_RACE_BUDGET
    seeds = episode_seeds(PERIODIC_SEED, "evaluation", RACE_EPISODES).tolist()
    theirs = run_peer(peer, model, scratch / "peer", seed, evaluation_seeds=seeds, target=target)
    for result in (ours, theirs):
        result["startup"] = result["first_round_at"] - result["started"]
        reached = (seconds for seconds, score in result["curve"] if score >= target)
        result["seconds"] = result["startup"] + next(reached, math.inf)
    return {"ours": ours, "imitation": theirs}


def print_races(trials: list[dict[str, Result]]) -> None:
    table = [["", f"seconds to {TARGET_SCORE} (each run)", "of which start-up", "times sooner"]]
    seconds = {name: [trial[name]["seconds"] for trial in trials] for name in trials[0]}
    for name, times in seconds.items():
        each = ", ".join("never" if math.isinf(value) else f"{value:.1f}" for value in times)
        startup = median(trial[name]["startup"] for trial in trials)
        ratio = median(seconds["imitation"]) / median(times)
        table.append([name, f"{median(times):.1f} ({each})", f"{startup:.1f}", f"{ratio:.2f}"])
    print(format_table(table))


BENCHMARKS = {
    "vector": (speed, print_speeds),
    "pixels": (speed, print_speeds),
    "race": (race, print_races),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="the Python of an environment with peer-requirements.txt")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.only:
        measure, show = BENCHMARKS[name]
        trials = []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                trials.append(measure(name, options.peer, Path(scratch), seed))
        print(f"\n{name}: medians over seeds {options.seeds}")
        show(trials)


if __name__ == "__main__":
    main()
