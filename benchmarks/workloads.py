"""Speed on fixed amounts of work. Our time for tracing counts; nobody's start-up does."""

import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from statistics import median
from unittest import mock

import yaml
from launching import HERE, Result, run_ours, run_peer

from corgail_lightning.experiments.report import format_table

# The slower contestants are timed over this many rounds. Their speed does not change with time.
SHORT_ROUNDS = {"vector": 200, "pixels": 2}
SAC_STEPS, PEER_UPDATES = 50_000, 4000
SHORT_PIXELS = "--config=coinrun_scratch", "--model.num_demos=50", "--model.total_steps=40000"

Trials = list[dict[str, Result]]


def _with_tracing(ours: Result) -> Result:
    seconds = ours["train_seconds"] + ours["compile_seconds"]
    return ours | {"train_seconds": seconds, "steps_per_second": ours["env_steps"] / seconds}


def speed(name: str, options: Namespace, scratch: Path, seed: int) -> dict[str, Result]:
    config = HERE / f"{name}.yaml"
    steps = options.length * yaml.safe_load(config.read_bytes())["model"]["total_steps"]
    ours = run_ours(scratch / "ours", seed, f"--config={config}", f"--model.total_steps={steps}")
    rollout = ours["model"]["rollout"]
    steps = options.length * SHORT_ROUNDS[name] * rollout["num_envs"] * rollout["steps"]
    model = ours["model"] | {"total_steps": steps}
    peer = run_peer(options.peers / "peer", "peer.py", scratch / "peer", model, seed=seed)
    return {"ours": _with_tracing(ours), "imitation": peer}


def _ratios(trials: Trials, over: str, under: str, key: str) -> str:
    ratios = [trial[over][key] / trial[under][key] for trial in trials]
    return f"{median(ratios):.2f} ({', '.join(f'{ratio:.2f}' for ratio in ratios)})"


def show_speeds(trials: Trials) -> str:
    table = [["", "steps/s", "ratio (each run)", "peak GB", "share of the time"]]
    for name in trials[0]:
        results = [trial[name] for trial in trials]
        shares = {
            phase: median(r["phase_seconds"][phase] / r["train_seconds"] for r in results)
            for phase in results[0]["phase_seconds"]
        }
        shares["other"] = 1 - sum(shares.values())
        table.append(
            [
                name,
                f"{median(r['steps_per_second'] for r in results):,.0f}",
                _ratios(trials, name, "imitation", "steps_per_second"),
                f"{max(r['gigabytes'] for r in results):.2f}",
                ", ".join(f"{phase} {share:.0%}" for phase, share in shares.items()),
            ]
        )
    return format_table(table)


def updates(_: str, options: Namespace, scratch: Path, seed: int) -> dict[str, Result]:
    """Steps of the critics in a second of the learner's time, with batches drawn and paid."""
    task = "--model.env=Hopper-v5", "--model.demos=hopper", "--model.num_demos=1"
    plain = "--model.evaluation.times=0", "--model.game.beginners=0"
    plain += "--model.sac.cloning_steps=0", "--model.sac.critic_rounds=0"
    ours = run_ours(scratch / "ours", seed, *task, *plain, f"--model.total_steps={SAC_STEPS}")
    count = ours["env_steps"] * ours["model"]["sac"]["updates_per_step"]
    seconds = ours["phase_seconds"]["policy"] + ours["compile_seconds"]
    results = {"ours": {"updates_per_second": count / seconds}}
    for name in ("stable_baselines3", "sbx"):
        place = options.peers / "sbx", "peer_updates.py", scratch / name
        results[name] = run_peer(*place, ours["model"], library=name, updates=PEER_UPDATES)
    return results


def show_updates(trials: Trials) -> str:
    table, key = [["", "updates/s", "ours is faster by (each run)"]], "updates_per_second"
    for name in trials[0]:
        rate = median(trial[name][key] for trial in trials)
        table.append([name, f"{rate:,.0f}", _ratios(trials, "ours", name, key)])
    return format_table(table)


def contention(_: str, options: Namespace, scratch: Path, seed: int) -> dict[str, Result]:
    """A pixel run, while another process holds one core."""
    run = seed, *SHORT_PIXELS, "--model.evaluation.times=0"
    results = {"alone": run_ours(scratch / "alone", *run)}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            results["beside it"] = run_ours(scratch / "beside", *run)
            with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
                results["beside it, one thread"] = run_ours(scratch / "one", *run)
        finally:
            other.kill()
    return results


def show_contention(trials: Trials) -> str:
    table, key = [["", "steps/s", "ratio (each run)"]], "steps_per_second"
    for name in trials[0]:
        rate = median(trial[name][key] for trial in trials)
        table.append([name, f"{rate:,.0f}", _ratios(trials, name, "beside it, one thread", key)])
    return format_table(table)
