"""The configs that `corgail train` and `corgail expert` parse: presets, files, and runs' own."""

import argparse
from pathlib import Path
from typing import Any

import yaml

from corgail_lightning import runs
from corgail_lightning.cli.presets import find_config
from corgail_lightning.storage import configs
from corgail_lightning.storage.checkpoints import find_checkpoint
from corgail_lightning.training.defaults import derived_in

_CONFIG_FLAGS = ("--config", "-c")


def with_configs(arguments: list[str]) -> list[str]:
    """`arguments`, with each config as a path or as text. A resumed run's own is the default."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--ckpt_path", nargs="?")
    parser.add_argument("--trust", action="store_true")
    given, _ = parser.parse_known_args(arguments)
    words = [word for each in arguments if each != "--trust" for word in _split(each)]
    if given.ckpt_path and not {*_CONFIG_FLAGS} & {*words}:
        own = find_checkpoint(given.ckpt_path).resolve().parent.parent / runs.CONFIG
        words = ["--config", str(own), *words] if own.is_file() else words

    places = [index + 1 for index, word in enumerate(words[:-1]) if word in _CONFIG_FLAGS]
    paths = {index: find_config(words[index]) for index in places}
    read = {index: configs.read_config(path) for index, path in paths.items()}
    saved = [index for index in places if configs.is_saved(paths[index], read[index])]
    own_words = repr([arguments, [read[index] for index in places if index not in saved]])
    for index, path in paths.items():
        words[index] = str(path)
        if index in saved:
            words[index] = _as_chosen(path, read[index], None if given.trust else own_words)
    return words


def _split(argument: str) -> list[str]:
    return argument.split("=", 1) if argument.startswith("--config=") else [argument]


def _as_chosen(path: Path, config: dict[str, Any], own_words: str | None) -> str:
    """What a run worked out for itself goes to the module apart, to be worked out anew."""
    if own_words is not None:
        configs.require_trusted(path, config, own_words)
    config.pop("signatures", None)
    derived = config.pop("derived", None) or derived_in(config["model"])
    chosen = configs.chosen_part(config, {"trainer": derived.pop("trainer", {}), "model": derived})
    chosen["model"]["derived"] = derived
    return yaml.safe_dump(chosen)
