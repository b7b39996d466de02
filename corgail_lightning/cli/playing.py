"""`corgail evaluate` and `corgail record`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from corgail_lightning.errors import UserError
from corgail_lightning.settings import check_number

if TYPE_CHECKING:
    from corgail_lightning.envs import EnvSource
    from corgail_lightning.policy import TrainedPolicy


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"corgail {command}")
    parser.add_argument(
        "run", help="a run directory (its best checkpoint is used), or a checkpoint"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--deterministic", action="store_true", help="take the likeliest actions")
    parser.add_argument("--mixture", action="store_true", help="play the whole policy queue")
    parser.add_argument("--env", help="play in this environment, not the run's own")
    parser.add_argument(
        "--env_kwargs", type=json.loads, help="""as JSON: '{"distribution_mode": "hard"}'"""
    )
    return parser


def _open(options: argparse.Namespace) -> tuple["TrainedPolicy", "EnvSource"]:
    from corgail_lightning.checkpoints import read_checkpoint
    from corgail_lightning.envs import EnvSource
    from corgail_lightning.policy import policy_from_checkpoint

    check_number("--seed", options.seed, 0)
    if options.episodes is not None:
        check_number("--episodes", options.episodes, 1)
    checkpoint = read_checkpoint(options.run)
    saved = checkpoint["hyper_parameters"]
    if not (options.env or saved["env"]):
        raise UserError("This run's environment was made by Python code. Name one with --env.")
    kwargs = {**({} if options.env else saved["env_kwargs"]), **(options.env_kwargs or {})}
    env = EnvSource(options.env or saved["env"], kwargs)
    policy = policy_from_checkpoint(checkpoint, options.mixture)
    if (env.observations.shape, env.actions) != (
        policy.blueprint.observations.shape,
        policy.blueprint.actions,
    ):
        raise UserError(f"{env.name} has other spaces than those that the policy was trained on.")
    options.episodes = options.episodes or saved["evaluation"]["final_episodes"]
    return policy, env


def evaluate(arguments: list[str]) -> None:
    parser = _parser("evaluate")
    parser.add_argument("--episodes", type=int, help="default: as in the run's final evaluation")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--video", type=Path, metavar="FILE", help="also write a .gif or .mp4")
    options = parser.parse_args(arguments)
    from corgail_lightning import evaluation
    from corgail_lightning.runs import refuse_existing

    policy, env = _open(options)
    if options.video:
        refuse_existing(options.video)
        evaluation.film(policy, env, options.video, options.seed, options.deterministic)
    results = evaluation.evaluate(
        policy, env, options.episodes, options.seed, options.deterministic
    )
    if options.json:
        print(json.dumps(results))
    else:
        print(evaluation.in_words(results) + (" The levels were unseen." if env.levels else ""))


def record(arguments: list[str]) -> None:
    parser = _parser("record")
    parser.add_argument("out", type=Path, help="the dataset's folder, which must be new")
    parser.add_argument("--episodes", type=int, default=10)
    options = parser.parse_args(arguments)
    from corgail_lightning import evaluation
    from corgail_lightning.demos.minari import write_minari
    from corgail_lightning.runs import refuse_existing

    refuse_existing(options.out)
    policy, env = _open(options)
    episodes = evaluation.record(policy, env, options.episodes, options.seed, options.deterministic)
    write_minari(options.out, episodes, env)
    mean = sum(float(episode.rewards.sum()) for episode in episodes) / len(episodes)
    print(f"Wrote {len(episodes)} episodes with a mean return of {mean:.2f} to {options.out}")
