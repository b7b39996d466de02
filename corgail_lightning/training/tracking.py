"""Weights & Biases through Lightning's logger."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from corgail_lightning.runs import LAST
from corgail_lightning.runtime import private
from corgail_lightning.storage.checkpoints import ENTRY, read_checkpoint

PROJECT = "corgail"


class RunLogger(WandbLogger):
    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """A round's row moves W&B's own step to the run's, which goes on after a resume."""
        if "round" in metrics and step is not None:
            self.experiment.log({}, step=step, commit=False)
        super().log_metrics(metrics, step)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        """Closes its run when training ends, so that the next one in the process gets its own."""
        super().finalize(status)
        if (run := private.started_wandb_run(self)) is not None:
            run.finish(exit_code=int(status != "success"))


def wandb_logger(save_dir: str | os.PathLike = ".", **kwargs: Any) -> WandbLogger:
    """Online if you are logged in to W&B. Otherwise offline, with no prompt and no traffic.

    If `save_dir` is a run directory with a checkpoint, that run's W&B run continues. Other
    arguments go to Lightning's `WandbLogger`.
    """
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # It would be sent even when offline.
    import wandb

    mode = wandb.Settings(mode=os.environ.get("WANDB_MODE", "online")).mode  # type: ignore[arg-type]
    if mode == "online" and not wandb.login(prompt=False, verify=False):
        mode = "offline"
    Path(save_dir).mkdir(parents=True, exist_ok=True)
    options = {"project": os.environ.get("WANDB_PROJECT", PROJECT), "mode": mode, **kwargs}
    if (last := Path(save_dir, LAST)).exists():
        options.setdefault("id", read_checkpoint(last)[ENTRY].get("wandb_id"))
    if mode != "online":
        options.setdefault("settings", wandb.Settings(silent=True))
    logger = RunLogger(save_dir=os.fspath(save_dir), **options)
    private.wandb_init_options(logger).pop("anonymous", None)  # W&B would warn of it.
    return logger
