"""`corgail inspect`."""

import argparse
import json
from typing import Any

import yaml


def mapping(text: str) -> dict[str, Any]:
    """An option's value in YAML or JSON, such as '{num_levels: 5}'."""
    try:
        return dict(yaml.safe_load(text))
    except yaml.YAMLError as error:
        raise ValueError(text) from error


def inspect(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="corgail inspect")
    parser.add_argument("demos", help="a file, a folder, or the name of a bundled set")
    parser.add_argument("--env", help="also check that they fit this environment")
    parser.add_argument("--env_kwargs", type=mapping, help="as '{distribution_mode: hard}'")
    parser.add_argument("--columns", type=mapping, help="as '{observations: [x, y], actions: [u]}'")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    from corgail_lightning.demos import load_demos
    from corgail_lightning.demos.summary import summarise, summary_in_words
    from corgail_lightning.envs import EnvSource

    env = EnvSource(options.env, options.env_kwargs) if options.env else None
    summary = summarise(load_demos(options.demos, columns=options.columns), env)
    print(json.dumps(summary) if options.json else summary_in_words(summary))
