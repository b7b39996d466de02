"""The checkpoint format: Lightning's, with one more entry that describes the agent."""

import os
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from corgail_lightning.core.errors import UserError
from corgail_lightning.runs import BEST, LAST
from corgail_lightning.storage.trust import code_in, require_trust

FORMAT_VERSION = 3
ENTRY = "corgail"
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
    if (version := checkpoint[ENTRY]["format_version"]) > FORMAT_VERSION:
        raise UserError(
            f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade corgail-lightning."
        )
    for migrate in (_from_version_1, _from_version_2)[version - 1 :]:
        migrate(checkpoint)
    checkpoint[ENTRY]["format_version"] = FORMAT_VERSION


def _from_version_1(checkpoint: dict[str, Any]) -> None:
    """It had tanh policies, no styles, and its progress beside the blueprint."""
    saved, options = checkpoint[ENTRY], checkpoint["hyper_parameters"]
    saved["blueprint"]["styles"] = ()
    saved["blueprint"]["network"]["activation"] = options["network"]["activation"] = "tanh"
    if "mediator" in options:
        options["mediator"] |= {"styles": 1, "shuffle_styles": False}
    progress = {name: saved[name] for name in ("seed", "round", "env_steps", "last_evaluation")}
    progress |= {"seconds": {**saved["seconds"], "compile": 0.0}, "phase_seconds": {}}
    checkpoint["state_dict"]["_extra_state"] = {**progress, "identity": None, "run_dir": None}


def _from_version_2(checkpoint: dict[str, Any]) -> None:
    """It could mask images, and had no options for few endings."""
    if settings := checkpoint["hyper_parameters"].get("discriminator"):
        settings.pop("mask", None)
        settings |= {"ending_shift_factor": 1, "ending_decoys": False, "ending_pace": 0.0}
        weights = checkpoint["state_dict"]
        weights["game.pay.ending_baseline"] = weights.pop("game.pay.ending_mean")


def check_resumable(checkpoint: Any, network: dict[str, Any], weights: dict[str, Any]) -> None:
    """Given the network settings and the state dict of the module that is to continue it."""
    upgrade(checkpoint, "The checkpoint")
    saved = checkpoint[ENTRY]["blueprint"]["network"]
    for name, value in network.items():
        if name != "log_std" and saved[name] != value:
            raise UserError(
                f"The checkpoint holds other networks: its network.{name} is {saved[name]!r}, not "
                f"{value!r}. Resume with that value."
            )
    shapes = [
        {key: getattr(value, "shape", None) for key, value in state.items()}
        for state in (checkpoint["state_dict"], weights)
    ]
    if shapes[0] != shapes[1]:
        raise UserError(
            "The checkpoint holds other networks than these options describe. Resume with the "
            "config.yaml of its run."
        )


def weights_under(checkpoint: dict[str, Any], prefix: str) -> dict[str, Any]:
    weights = checkpoint["state_dict"].items()
    return {key.removeprefix(prefix): value for key, value in weights if key.startswith(prefix)}


_QUEUES = {
    "policy": ("agent.", "policies"),
    "discriminator": ("game.discriminator.", "discriminators"),
}


def stored_queue(
    checkpoint: dict[str, Any], player: str
) -> tuple[list[dict[str, Any]], list[float]]:
    """Each strategy in a player's queue, the live one first, and its share of the mixture."""
    live, queue = _QUEUES[player]
    prefixes, shares = [live], [1.0]
    if queues := weights_under(checkpoint, "game.queues."):
        slots = queues[f"{queue}._extra_state"]
        prefixes += [f"game.queues.{queue}.slots.{slot}." for slot in slots]
        shares = queues["_extra_state"][f"{player}_weights"]
    return [weights_under(checkpoint, prefix) for prefix in prefixes], shares


def require_trusted(checkpoint: dict[str, Any], *options: str) -> None:
    """Call it before importing what the checkpoint's `options`, such as "network", name."""
    saved = checkpoint["hyper_parameters"]
    names = code_in({option: saved.get(option) for option in options})
    require_trust(names, checkpoint[ENTRY].get("signatures"), "The checkpoint")
