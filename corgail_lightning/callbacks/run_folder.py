"""Writes the run directory, and passes the metrics on to the Trainer's loggers."""

import json
import shutil
import time
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities import rank_zero_warn

from corgail_lightning import runs
from corgail_lightning.callbacks.evaluation import FINAL_SEED
from corgail_lightning.inference.evaluation import evaluate, film
from corgail_lightning.inference.trained_policy import TrainedPolicy
from corgail_lightning.loop import RoundModule
from corgail_lightning.runtime.ranks import highest
from corgail_lightning.storage import slurm
from corgail_lightning.storage.checkpoints import read_checkpoint, stored_queue
from corgail_lightning.storage.configs import write_config


class RunFolder(Checkpoint):
    """It is a `Checkpoint`, so that it runs after the callbacks whose state it saves.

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
        self.best_model_path = ""  # What Lightning's ckpt_path="best" stands for.
        self._lock = ExitStack()

    def on_fit_start(self, trainer: Trainer, module: RoundModule) -> None:
        folder = module.run_dir
        if trainer.is_global_zero:
            resumed = folder / runs.LAST if folder and module.owns_run_dir else trainer.ckpt_path
            folder = runs.choose_run_dir(folder, trainer.default_root_dir, module.name, resumed)
            self._lock.enter_context(runs.owning(folder, resumed))
        self._folder = Path(trainer.strategy.broadcast(str(folder)))
        module.run_dir, module.owns_run_dir = self._folder, True
        if not (self._folder / runs.BEST).exists():  # A branch starts without its parent's best.
            self.best_round = None
        self._note_best()

    def on_train_start(self, trainer: Trainer, module: RoundModule) -> None:
        self._saved_at, self._saved_round = time.monotonic(), module.round
        self._first_round = module.round
        if not trainer.strategy.broadcast((self._folder / runs.LAST).exists()):
            self._save(trainer, module, best=False)  # So that a killed run can be resumed.
        if not trainer.is_global_zero:
            return
        self._metrics = runs.MetricsFile(self._folder, module.round)
        write_config(self._folder, config := module.config())
        slurm.mark(self._folder, module.launch_key())
        for logger in trainer.loggers:
            logger.log_hyperparams({key: each for key, each in config.items() if key != "derived"})
            if isinstance(logger, WandbLogger) and module.learner.collects:
                logger.experiment.define_metric("*", step_metric="env_steps")

    def on_train_epoch_end(self, trainer: Trainer, module: RoundModule) -> None:
        if module.evaluated or module.due(self.rows) or "game/equilibrium_gap" in module.metrics:
            self._log(trainer, module)
        overdue = time.monotonic() - self._saved_at > self.checkpoint_seconds
        if module.evaluated or highest(trainer, overdue):
            self._save(trainer, module, best=module.is_best)

    def _log(self, trainer: Trainer, module: RoundModule) -> None:
        if trainer.is_global_zero:
            row = {key: float(value) for key, value in (module.counters() | module.metrics).items()}
            self._metrics.append(row)
            for logger in trainer.loggers:
                logger.log_metrics(row, step=module.steps)

    def _save(self, trainer: Trainer, module: RoundModule, best: bool) -> None:
        if not self.checkpoints:
            return
        if best:
            self.best_round = module.round
        # Lightning's own write is atomic only if the temporary folder is on the same file system.
        with runs.replacing(self._folder / runs.LAST, trainer.is_global_zero) as last:
            trainer.save_checkpoint(last, weights_only=False)
            if best and trainer.is_global_zero:
                with runs.replacing(self._folder / runs.BEST) as copy:
                    shutil.copy(last, copy)
        self._saved_at, self._saved_round = time.monotonic(), module.round
        self._note_best()

    def _note_best(self) -> None:
        name = runs.LAST if self.best_round is None else runs.BEST
        self.best_model_path = str(self._folder / name) if self.checkpoints else ""

    def on_train_end(self, trainer: Trainer, module: RoundModule) -> None:
        if module.round == self._first_round:
            return
        if self._saved_round != module.round:
            self._save(trainer, module, best=not module.last_evaluation)
        if not trainer.is_global_zero:
            return
        played = "eval/return_mean" in module.last_evaluation and not module.interrupted_by
        module.export_evaluation = self._score_export(module) if played else {}
        seconds = module.stopwatch.seconds
        summary = {
            "format_version": runs.FORMAT_VERSION,
            **module.describe(),
            **module.counters(),
            "finished": module.finished,
            **{f"{name}_seconds": seconds[name] for name in ("startup", "evaluation", "compile")},
            "phase_seconds": module.stopwatch.phases,
            "best_round": self.best_round,
            **module.last_evaluation,
            **{f"export/{name}": value for name, value in module.export_evaluation.items()},
        }
        runs.write_whole(self._folder / runs.SUMMARY, json.dumps(summary, indent=2) + "\n")
        if played and module.settings.evaluation.video and module.env and module.env.renders:
            self._film(trainer, module)

    def _score_export(self, module: RoundModule) -> dict[str, float]:
        """An export is the best checkpoint in the commonest style. Mostly it was just scored."""
        policy, latest = module.policy, module.last_evaluation.items()
        if self.best_round not in (None, module.round):
            agent = deepcopy(module.agent)
            agent.load_state_dict(stored_queue(read_checkpoint(self._folder), "policy")[0][0])
            policy = TrainedPolicy([agent])
        elif module.evaluated and not policy.blueprint.style_size:
            return {key.removeprefix("eval/"): v for key, v in latest if key.startswith("eval/")}
        assert module.env is not None
        policy.style = 0
        with module.stopwatch.evaluating():
            episodes = module.settings.evaluation.final_episodes
            return evaluate(policy, module.env, episodes, FINAL_SEED)

    def _film(self, trainer: Trainer, module: RoundModule) -> None:
        assert module.env is not None
        path = self._folder / runs.VIDEO
        try:
            film(module.policy, module.env, path)
        except Exception as error:  # A renderer that lacks a display must not fail a finished run.
            rank_zero_warn(f"No video was recorded: {error}")
            return
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.log_video("eval/video", [str(path)], step=module.steps, format=["gif"])

    def on_fit_end(self, trainer: Trainer, module: RoundModule) -> None:
        self._lock.close()

    def on_exception(self, trainer: Trainer, module: RoundModule, error: BaseException) -> None:
        self._lock.close()
        module.release()  # A LightningModule has no such hook of its own.

    def state_dict(self) -> dict[str, Any]:
        return {"best_round": self.best_round}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_round = state_dict["best_round"]
