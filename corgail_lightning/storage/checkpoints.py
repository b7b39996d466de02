"""The checkpoint format: Lightning's, with one more entry that describes the agent.

Weights are stored under the name of their part, wherever the module keeps that part.
"""

import os
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from corgail_lightning.core.errors import UserError
from corgail_lightning.runs import BEST, LAST
from corgail_lightning.storage.migrations import MIGRATIONS
from corgail_lightning.storage.trust import code_in, require_trust

FORMAT_VERSION = 4
ENTRY = "corgail"
_LIVE = {"policy": "agent.", "discriminator": "discriminator."}
_DAMAGE = (
    *(RuntimeError, OSError, EOFError, LookupError, ValueError),
    *(pickle.PickleError, zipfile.BadZipFile, zlib.error),
)


def find_checkpoint(path: str | os.PathLike, prefer: str = BEST) -> Path:
    """A checkpoint itself, or one from a run directory."""
    path = Path(path).expanduser()
    for candidate in (path, path / prefer, path / LAST):
        if candidate.is_file():
            return candidate
    raise UserError(f"{path} is neither a checkpoint nor a run directory that holds one.")


def read_checkpoint(path: str | os.PathLike) -> dict[str, Any]:
    """Loads tensors and plain data only, so a checkpoint cannot run code."""
    file = find_checkpoint(path)
    try:
        with zipfile.ZipFile(file) as archive:  # torch.load skips the checksums.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except _DAMAGE as error:
        raise UserError(f"{file} is damaged, or is not a checkpoint of this package.") from error
    upgrade(checkpoint, str(file))
    return checkpoint


def upgrade(checkpoint: Any, name: str) -> None:
    """Check that it is one of ours, and bring it to the present format."""
    if not isinstance(checkpoint, dict) or ENTRY not in checkpoint:
        raise UserError(f"{name} is not a checkpoint of this package.")
    version = checkpoint[ENTRY]["format_version"]
    if version != FORMAT_VERSION and version not in MIGRATIONS:
        raise UserError(
            f"{name} has format version {version}, and this release reads {min(MIGRATIONS)} to "
            f"{FORMAT_VERSION}.{' Upgrade corgail-lightning.' * (version > FORMAT_VERSION)}"
        )
    for older in range(version, FORMAT_VERSION):
        MIGRATIONS[older](checkpoint)
    checkpoint[ENTRY]["format_version"] = FORMAT_VERSION


def stored_names(module: nn.Module, parts: Mapping[str, nn.Module]) -> dict[str, str]:
    """From the prefix of each part in the module's state dict to its prefix in a checkpoint."""
    paths = {id(member): path for path, member in module.named_modules()}
    return {f"{paths[id(part)]}.": f"{name}." for name, part in parts.items()}


def renamed(state: Mapping[str, Any], prefixes: Mapping[str, str]) -> dict[str, Any]:
    """The longest prefix that matches a key decides."""

    def rename(key: str) -> str:
        old = max((prefix for prefix in prefixes if key.startswith(prefix)), key=len, default="")
        return prefixes.get(old, "") + key.removeprefix(old)

    return {rename(key): value for key, value in state.items()}


def weights_under(checkpoint: dict[str, Any], prefix: str) -> dict[str, Any]:
    weights = checkpoint["state_dict"].items()
    return {key.removeprefix(prefix): value for key, value in weights if key.startswith(prefix)}


def stored_queue(
    checkpoint: dict[str, Any], player: str
) -> tuple[list[dict[str, Any]], list[float]]:
    """Each strategy in a player's queue, the live one first, and its share of the mixture."""
    queue = checkpoint["state_dict"][f"{player}_queue._extra_state"]
    prefixes = [_LIVE[player], *(f"{player}_queue.slots.{slot}." for slot in queue["order"])]
    return [weights_under(checkpoint, prefix) for prefix in prefixes], queue["weights"]


def require_trusted(checkpoint: dict[str, Any], *options: str) -> None:
    """Call it before importing what the checkpoint's `options`, such as "network", name."""
    saved = checkpoint["hyper_parameters"]
    names = code_in({option: saved.get(option) for option in options})
    if "network" in options:  # The networks are built from this copy.
        names += code_in({"network": checkpoint[ENTRY]["blueprint"]["network"]})
    require_trust(names, checkpoint[ENTRY].get("signatures"), "The checkpoint")
