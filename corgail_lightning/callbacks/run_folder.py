"""Writes the run directory, and passes the metrics on to the Trainer's loggers."""

import json
import shutil
import time
from typing import Any

import torch
import yaml
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities import rank_zero_warn

from corgail_lightning import runs
from corgail_lightning.inference.evaluation import film
from corgail_lightning.runtime.ranks import highest


class RunFolder(Checkpoint):
    """Being a `Checkpoint`, it runs after the callbacks whose state it saves.

    Args:
        checkpoints: Write last.ckpt and best.ckpt.
        checkpoint_seconds: Write last.ckpt at least this often, and after every evaluation.
        rows: Rounds to log, spread over the run. Evaluations are always logged.
    """

    def __init__(
        self, checkpoints: bool = True, checkpoint_seconds: float = 120, rows: int = 500
    ) -> None:
        self.checkpoints, self.checkpoint_seconds, self.rows = checkpoints, checkpoint_seconds, rows
        self.best_round: int | None = None

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        folder = module.run_dir
        if trainer.is_global_zero and not module.owns_run_dir:
            root = trainer.default_root_dir
            folder = runs.claim_run_dir(folder, root, module.env.name, trainer.ckpt_path)
        module.run_dir = trainer.strategy.broadcast(folder)
        module.owns_run_dir = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_at, self._saved_round = time.monotonic(), module.round
        self._first_round = module.round
        if module.round == 0:  # Once the folder holds anything, a killed run can be resumed.
            self._save(trainer, module, best=False)
        if not trainer.is_global_zero:
            return
        self._metrics = runs.MetricsFile(module.run_dir, module.round)
        config = {**module.extra_config, "model": module.options()}
        runs.write_whole(module.run_dir / runs.CONFIG, yaml.safe_dump(config, sort_keys=False))
        for logger in trainer.loggers:
            logger.log_hyperparams(config)
            if isinstance(logger, WandbLogger):
                logger.experiment.define_metric("*", step_metric="env_steps")

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        evaluated = "eval/return_mean" in module.metrics
        if evaluated or module.due(self.rows) or "game/equilibrium_gap" in module.metrics:
            self._log(trainer, module)
        overdue = time.monotonic() - self._saved_at > self.checkpoint_seconds
        if evaluated or highest(trainer, overdue):
            self._save(trainer, module, best=evaluated and module.is_best)

    def _log(self, trainer: Trainer, module: Any) -> None:
        row = {name: float(value) for name, value in (module.progress() | module.metrics).items()}
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in row.items()})
        if trainer.is_global_zero:
            self._metrics.append(row)
            for logger in trainer.loggers:
                logger.log_metrics(row, step=module.env_steps)

    def _save(self, trainer: Trainer, module: Any, best: bool) -> None:
        if not self.checkpoints:
            return
        if best:
            self.best_round = module.round
        # Lightning's own write is atomic only if the temporary folder is on the same file system.
        with runs.replacing(module.run_dir / runs.LAST, trainer.is_global_zero) as last:
            trainer.save_checkpoint(last, weights_only=False)
            if best and trainer.is_global_zero:
                with runs.replacing(module.run_dir / runs.BEST) as copy:
                    shutil.copy(last, copy)
        self._saved_at, self._saved_round = time.monotonic(), module.round

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if module.round == self._first_round:
            return
        if self._saved_round != module.round:
            self._save(trainer, module, best=module.evaluation.times == 0)
        if not trainer.is_global_zero:
            return
        summary = {
            "format_version": runs.FORMAT_VERSION,
            **module.describe(),
            **module.progress(),
            "finished": module.finished,
            "startup_seconds": module.seconds["startup"],
            "evaluation_seconds": module.seconds["evaluation"],
            "compile_seconds": module.seconds["compile"],
            "phase_seconds": module.phase_seconds,
            "best_round": self.best_round,
            **module.last_evaluation,
        }
        runs.write_whole(module.run_dir / runs.SUMMARY, json.dumps(summary, indent=2) + "\n")
        wanted = module.evaluation.video and module.evaluation.times and not module.interrupted_by
        if wanted and module.env.renders:
            self._film(trainer, module)

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        module.close_environments()  # A LightningModule has no such hook of its own.

    def _film(self, trainer: Trainer, module: Any) -> None:
        path = module.run_dir / runs.VIDEO
        try:
            film(module.policy, module.env, path)
        except Exception as error:  # A renderer that lacks a display must not fail a finished run.
            rank_zero_warn(f"No video was recorded: {error}")
            return
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.log_video("eval/video", [str(path)], step=module.env_steps, format=["gif"])

    def state_dict(self) -> dict[str, Any]:
        return {"best_round": self.best_round}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_round = state_dict["best_round"]
