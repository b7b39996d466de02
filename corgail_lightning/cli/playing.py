"""`corgail evaluate`, `corgail record`, `corgail styles` and `corgail export`."""

import argparse
import json
import re
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corgail_lightning.cli.inspecting import mapping
from corgail_lightning.core.errors import UserError
from corgail_lightning.core.naming import import_named
from corgail_lightning.core.options import check_number
from corgail_lightning.runs import refuse_existing

if TYPE_CHECKING:
    from corgail_lightning.demos import Episode
    from corgail_lightning.envs import EnvSource
    from corgail_lightning.inference.trained_policy import TrainedPolicy

RUN_HELP = "a run directory (its best checkpoint is used), or a checkpoint"


def _run_parser(command: str, run_help: str = RUN_HELP) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"corgail {command}")
    parser.add_argument("run", help=run_help)
    trust_help = "import the code that someone else's run names"
    parser.add_argument("--trust", action="store_true", help=trust_help)
    return parser


def _add_way_of_playing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--deterministic",
        action=argparse.BooleanOptionalAction,
        help="take the likeliest actions, or sample them; default: as the run was scored",
    )


def _parser(command: str, run_help: str) -> argparse.ArgumentParser:
    parser = _run_parser(command, run_help)
    _add_way_of_playing(parser)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--num_envs", type=int, help="simulators to open; default: the run's")
    parser.add_argument("--mixture", action="store_true", help="play the whole policy queue")
    parser.add_argument("--style", type=int, help="pin one of the run's styles")
    parser.add_argument("--env", help="play in this environment, not the run's own")
    parser.add_argument("--env_kwargs", type=mapping, help="as '{distribution_mode: hard}'")
    parser.add_argument("--wrappers", type=_wrappers, help="as '[ClipAction]'; default: the run's")
    return parser


def _wrappers(text: str) -> list[Any]:
    return mapping(f"wrappers: {text}")["wrappers"]


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    options = parser.parse_args(arguments)
    check_number("--seed", options.seed, 0)
    for name in ("episodes", "num_envs"):
        if getattr(options, name) is not None:
            check_number(f"--{name}", getattr(options, name), 1)
    return options


def _open(options: argparse.Namespace) -> tuple["TrainedPolicy", "EnvSource", dict[str, Any]]:
    from corgail_lightning.envs import EnvSource
    from corgail_lightning.inference.trained_policy import check_spaces, policy_from_checkpoint
    from corgail_lightning.storage.checkpoints import read_checkpoint, require_trusted

    checkpoint = read_checkpoint(options.run)
    saved = checkpoint["hyper_parameters"]
    if not (options.env or saved["env"]):
        raise UserError("This run had no environment, or one made in Python. Name one with --env.")
    # The wrappers shape what the policy sees, so they stay with it in another environment.
    stored = ["env", "env_kwargs"] * (not options.env) + ["wrappers"] * (options.wrappers is None)
    if not options.trust:
        require_trusted(checkpoint, *stored)
    kwargs = {**({} if options.env else saved["env_kwargs"]), **(options.env_kwargs or {})}
    wrappers = saved.get("wrappers") if options.wrappers is None else options.wrappers
    env = EnvSource(options.env or saved["env"], kwargs, wrappers)
    env.parallel = options.num_envs or saved["rollout"]["num_envs"]
    env.workers = 0 if options.env else saved["rollout"]["workers"]
    policy = policy_from_checkpoint(checkpoint, options.mixture, options.trust)
    check_spaces(policy.blueprint, env.observations, env.actions)
    policy.style = options.style
    return policy, env, checkpoint


def evaluate(arguments: list[str]) -> None:
    parser = _parser("evaluate", RUN_HELP)
    parser.add_argument("--episodes", type=int, help="default: as in the run's final evaluation")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--video", type=Path, metavar="FILE", help="also write a .gif or .mp4")
    options = _parse(parser, arguments)
    from corgail_lightning.inference import evaluation
    from corgail_lightning.inference.distance_meter import DistanceMeter

    policy, env, checkpoint = _open(options)
    episodes = options.episodes or checkpoint["hyper_parameters"]["evaluation"]["final_episodes"]
    way, meter = options.deterministic, DistanceMeter.of_checkpoint(checkpoint)
    with closing(env):
        if options.video:
            refuse_existing(options.video)
            evaluation.film(policy, env, options.video, options.seed, way)
        results = evaluation.evaluate(policy, env, episodes, options.seed, way, meter)
    print(json.dumps(results) if options.json else evaluation.in_words(results))


def record(arguments: list[str]) -> None:
    parser = _parser("record", f"{RUN_HELP}; or module:name, of a function or a model that acts")
    parser.add_argument("out", type=Path, help="the dataset's folder, which must be new")
    parser.add_argument("--episodes", type=int, default=10)
    options = _parse(parser, arguments)
    from corgail_lightning.demos.formats.minari import write_minari
    from corgail_lightning.inference import evaluation

    refuse_existing(options.out)
    if re.fullmatch(r"[\w.]+:[\w.]+", options.run) and not Path(options.run).exists():
        episodes, env = _record_function(options)
    else:
        policy, env, _ = _open(options)
        episodes = evaluation.record(
            policy, env, options.episodes, options.seed, options.deterministic
        )
    env.close()
    write_minari(options.out, episodes, env)
    mean = sum(float(episode.rewards.sum()) for episode in episodes) / len(episodes)
    print(f"Wrote {len(episodes)} episodes with a mean return of {mean:.2f} to {options.out}")


def _record_function(options: argparse.Namespace) -> tuple[list["Episode"], "EnvSource"]:
    from corgail_lightning.envs import EnvSource
    from corgail_lightning.inference import evaluation

    if not options.env:
        raise UserError(f"Name the environment for {options.run} with --env.")
    controller = import_named(options.run, "The demonstrator")
    env = EnvSource(options.env, options.env_kwargs, options.wrappers)
    env.parallel = options.num_envs
    return evaluation.record(
        controller, env, options.episodes, options.seed, options.deterministic
    ), env


def styles(arguments: list[str]) -> None:
    parser = _run_parser("styles")
    parser.add_argument("--json", action="store_true", help="print one JSON list")
    options = parser.parse_args(arguments)
    from corgail_lightning.inference.trained_policy import load_policy

    found = load_policy(options.run, trust=options.trust).styles
    if options.json:
        return print(
            json.dumps(
                [{k: v for k, v in asdict(style).items() if k != "ranges"} for style in found]
            )
        )
    if not found:
        print("This run has no styles.")
    for number, style in enumerate(found):
        earned = "" if style.return_mean is None else f", mean return {style.return_mean:.2f}"
        examples = ", ".join(map(str, style.episodes[:8])) + ", ..." * (len(style.episodes) > 8)
        print(
            f"Style {number}: {style.share:.0%} of the demonstrations, mean length "
            f"{style.length_mean:.0f}{earned} (episodes {examples})"
        )


def export(arguments: list[str]) -> None:
    parser = _run_parser("export")
    _add_way_of_playing(parser)
    parser.add_argument("out", type=Path, help="a new .pt2 or .onnx file")
    parser.add_argument("--style", type=int, help="the style to play; default: the commonest")
    parser.add_argument("--reward", action="store_true", help="its kept reward, not its policy")
    options = parser.parse_args(arguments)
    from corgail_lightning.inference.export import export_policy, export_reward
    from corgail_lightning.inference.trained_policy import load_policy

    if not options.reward:
        policy = load_policy(options.run, trust=options.trust)
        export_policy(policy, options.out, options.style, options.deterministic)
    elif options.deterministic is None:
        export_reward(options.run, options.out, options.style or 0, options.trust)
    else:
        raise UserError("A reward has no way of playing. Leave --deterministic out.")
    print(f"Wrote {options.out}")
