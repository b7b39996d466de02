"""The kept reward in a checkpoint."""

import os
from typing import Any

from corgail_lightning.core.errors import UserError
from corgail_lightning.runs import LAST
from corgail_lightning.storage.checkpoints import (
    ENTRY,
    find_checkpoint,
    read_checkpoint,
    weights_under,
)
from corgail_lightning.storage.trust import code_in, require_trust


def reward_checkpoint(run: str | os.PathLike) -> dict[str, Any]:
    """A run directory stands for its last checkpoint, whose history is the longest."""
    checkpoint = read_checkpoint(find_checkpoint(run, prefer=LAST))
    if "reward" in checkpoint[ENTRY]:
        return checkpoint
    if not weights_under(checkpoint, "payment."):
        raise UserError(
            f"{run} learned no reward: it was trained without the game's discriminator."
        )
    return read_checkpoint(run)  # Version 3 has no history, and pays as its best checkpoint did.


def code_of(reward: dict[str, Any]) -> list[str]:
    return code_in({"network": reward["blueprint"]["network"]})


def kept_in(checkpoint: dict[str, Any], trust: bool) -> dict[str, Any]:
    """What `KeptReward` takes."""
    saved = checkpoint[ENTRY]
    if "reward" not in saved:
        raise UserError(
            "This run is from version 0.1.0, which kept no reward. Only LearnedReward can pay its "
            "discriminators. Train the run again."
        )
    if not trust:
        require_trust(code_of(saved["reward"]), saved.get("signatures"), "The checkpoint")
    return saved["reward"]
