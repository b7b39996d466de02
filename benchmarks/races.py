"""Seconds from process start to a normalised score, from one demonstration."""

import json
import math
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from launching import Result, run_ours, run_peer

from corgail_lightning import load_demos, runs
from corgail_lightning.callbacks.evaluation import PERIODIC_SEED
from corgail_lightning.envs.source import episode_seeds
from corgail_lightning.experiments.report import format_table

TASKS = {"hopper": ("Hopper-v4", 26), "walker2d": ("Walker2d-v4", 3)}  # With random play's return.
SCORE, EPISODES, EVALUATIONS = 0.9, 10, 20


def _finish(result: Result, random: float, expert: float) -> Result:
    """The clock stops during evaluations."""
    startup = result["first_round_at"] - result["started"]
    curve = [(startup + at, (got - random) / (expert - random)) for at, got in result["curve"]]
    seconds = next((at for at, score in curve if score >= SCORE), math.inf)
    best = max(score for _, score in curve)
    return {"startup": startup, "seconds": seconds, "best": best, "stopped": curve[-1][0]}


def race(name: str, options: Namespace, scratch: Path, seed: int) -> dict[str, Result]:
    """All play their likeliest actions, from the same start states."""
    env, random = TASKS[name]
    demos = options.demos / f"{env}.npz"
    expert = float(load_demos(demos).returns[0])
    target = random + SCORE * (expert - random)
    evaluation = {"times": EVALUATIONS, "episodes": EPISODES, "final_episodes": EPISODES}
    stop = {"monitor": "eval/return_mean", "mode": "max", "stopping_threshold": target}
    stop |= {"patience": EVALUATIONS, "check_on_train_epoch_end": False}
    ours = run_ours(
        *(scratch / "ours", seed, f"--model.env={env}", f"--model.demos={demos}"),
        f"--model.evaluation={json.dumps(evaluation | {'video': False})}",
        f"--trainer.callbacks+={json.dumps({'class_path': 'EarlyStopping', 'init_args': stop})}",
    )
    rows = [row for row in runs.read_metrics(scratch / "ours") if "eval/return_mean" in row]
    # All of the tracing counts, even what came after.
    tracing = ours["compile_seconds"]
    ours["curve"] = [(row["train_seconds"] + tracing, row["eval/return_mean"]) for row in rows]
    results = {"ours": _finish(ours, random, expert)}
    job = {"seed": seed, "target": target, "finish_line": str(scratch / "finished")}
    job["seconds"] = options.patience * results["ours"]["stopped"]
    job["evaluation_seeds"] = episode_seeds(PERIODIC_SEED, "evaluation", EPISODES).tolist()

    def peer(learner: str) -> Result:
        place = options.peers / "peer", "peer_race.py", scratch / learner
        return _finish(run_peer(*place, ours["model"], learner=learner, **job), random, expert)

    with ThreadPoolExecutor() as pool:  # Each uses one core.
        ppo, sac = pool.map(peer, ("ppo", "sac"))
    return results | {"imitation, PPO": ppo, "imitation, SAC": sac}


def show(trials: list[dict[str, Result]]) -> str:
    table = [["", f"seconds to {SCORE}", "of which start-up", "best score", "times ours"]]
    ours = median(trial["ours"]["seconds"] for trial in trials)
    for name in trials[0]:
        each = [trial[name] for trial in trials]
        seconds = median(result["seconds"] for result in each)
        over = "over " if math.isinf(seconds) else ""
        seconds = median(result["stopped"] for result in each) if over else seconds
        startup, best = (median(result[key] for result in each) for key in ("startup", "best"))
        ratio = f"{over}{seconds / ours:.1f}"
        table.append([name, f"{over}{seconds:.1f}", f"{startup:.1f}", f"{best:.2f}", ratio])
    return format_table(table)
