"""`corgail inspect`."""

import argparse
import json
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import yaml


def _yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        hint = ' A slice needs quotes, as in "state[0:3]".' * ("[" in text)
        raise argparse.ArgumentTypeError(f"{text!r} is not YAML or JSON.{hint}") from error


def mapping(text: str) -> dict[str, Any]:
    """An option's value in YAML or JSON, such as '{num_levels: 5}'."""
    return dict(_yaml(text))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="corgail inspect")
    add = parser.add_argument
    add("demos", nargs="+", help="files, folders, Minari ids, or the name of a bundled set")
    add("--env", help="also check that they fit this environment")
    add("--env_kwargs", type=mapping, help="as '{distribution_mode: hard}'")
    add("--wrappers", type=_yaml, help="as '[FlattenObservation]'")
    add("--columns", type=mapping, help="as '{observations: [x, y], actions: [u]}'")
    add("--episodes", help="which to keep, as '0,3,10-19', '!4' or 'return>=100'")
    add("--checks", type=str.lower, choices=["true", "false"], help="false only warns of doubts")
    add("--all", action="store_true", help="list every episode, however many there are")
    add("--plot", type=Path, help="draw the episodes in this .png, .svg or .pdf")
    add("--video", type=Path, help="film the first chosen episode's frames, as .gif or .mp4")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def inspect(arguments: list[str]) -> None:
    options = (parser := _parser()).parse_args(arguments)
    for name in ("env_kwargs", "wrappers", "checks"):
        if getattr(options, name) is not None and not options.env:
            parser.error(f"--{name} needs --env")
    from corgail_lightning.demos import load_demos, pictures
    from corgail_lightning.demos.summary import summarise, summary_in_words
    from corgail_lightning.envs import EnvSource

    with ExitStack() as stack:
        env = None
        if options.env:
            env = EnvSource(options.env, options.env_kwargs, options.wrappers)
            stack.enter_context(closing(env))
        source = options.demos if len(options.demos) > 1 else options.demos[0]
        demos = load_demos(source, columns=options.columns, episodes=options.episodes, env=env)
        # Pictures come first, since they help most when a check fails.
        if options.plot:
            pictures.plot(demos, options.plot)
        if options.video:
            pictures.film(demos[0], options.video)
        summary = summarise(demos, env, checks=options.checks != "false")
    print(json.dumps(summary) if options.json else summary_in_words(summary, options.all))
