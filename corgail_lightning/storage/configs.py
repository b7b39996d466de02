"""A run's config.yaml: every option under `model`, and under `derived` those that nobody chose."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

import yaml

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError
from corgail_lightning.core.settings import Settings
from corgail_lightning.storage import trust

Table = dict[str, dict[str, Any]]  # Options, by group.
GROUPS = ("network", *get_type_hints(Settings))
_KEYS = ("seed_everything", "trainer", "model", "derived", "signatures")


def chosen_part(options: Mapping[str, Any], derived: Mapping[str, Any]) -> dict[str, Any]:
    """`options` less the derived ones. One that was edited since counts as chosen."""
    chosen = {}
    for key, value in options.items():
        if isinstance(value, Mapping) and isinstance(derived.get(key), Mapping):
            chosen[key] = chosen_part(value, derived[key])
        elif key not in derived or derived[key] != value:
            chosen[key] = value
    return chosen


def _code_in(config: Mapping[str, Any]) -> list[str]:
    # The parser would build any `class_path` in the derived record too. Its other names stay text.
    model = trust.code_in({**config["model"], "derived": config.get("derived")})
    return [*model, *trust.code_in_trainer(config.get("trainer"))]


def write_config(run_dir: Path, config: Mapping[str, Any]) -> None:
    """If a resumed run has other options, its earlier ones stay, as config.1.yaml and so on."""
    path, signatures = run_dir / runs.CONFIG, trust.sign(_code_in(config))
    signed = {**config, "signatures": signatures} if signatures else dict(config)
    text = yaml.safe_dump(signed, sort_keys=False)
    if path.exists() and (earlier := path.read_text(encoding="utf-8")) != text:
        names = (path.with_suffix(f".{number}.yaml") for number in itertools.count(1))
        runs.write_whole(next(name for name in names if not name.exists()), earlier)
    runs.write_whole(path, text)


def read_config(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def is_saved(path: Path, config: Any) -> bool:
    """Whether a run wrote it. Any other config is the user's own program."""
    model = config.get("model") if isinstance(config, dict) else None
    complete = isinstance(model, dict) and {"compile", "rollout", "ppo", "evaluation"} <= {*model}
    in_a_run = path.name == runs.CONFIG and (path.parent / runs.LAST).parent.is_dir()
    if in_a_run and not isinstance(model, dict):
        raise UserError(f"{path} is damaged: it has no options under `model`.")
    return isinstance(model, dict) and (in_a_run or complete or "derived" in config)


def require_trusted(path: Path, config: Mapping[str, Any], own_words: str) -> None:
    """`own_words` is what the user wrote. Code that is named there too needs no signature."""
    groups = [config["model"].get(name, {}) for name in GROUPS]
    # The parser would take a string in place of a group, or the key `config`, for another file.
    includes = [str(each) for each in (config.get("trainer", {}), *groups) if type(each) is str]
    includes += [f"{key}: {config[key]}" for key in config.keys() - _KEYS]
    names = [*_code_in(config), *includes]
    unsaid = [n for n in names if not re.search(rf"(?<![\w.]){re.escape(n)}(?![\w.])", own_words)]
    trust.require_trust(unsaid, config.get("signatures"), str(path))
