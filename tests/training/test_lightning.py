"""Lightning's stock callbacks, loops and hooks work as in any other project."""

import csv
import json
import os
import signal
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import (
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
    RichProgressBar,
    TQDMProgressBar,
)
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import MixedPrecision
from toys import SMALL, fit, match_module, small_module, weights

from corgail_lightning import UserError, load_policy
from corgail_lightning.callbacks import Evaluation, StepProgress
from corgail_lightning.cli import main
from corgail_lightning.runs import read_metrics
from corgail_lightning.storage.checkpoints import read_checkpoint

EVALUATED = {"times": 5, "episodes": 2, "final_episodes": 3, "video": False}
QUIET = {"accelerator": "cpu", "logger": False, "enable_model_summary": False}


class Scripted(Evaluation):
    """Five evaluations of a run of 20 rounds."""

    def measure(self, module, final):
        index = module.round // 4 - 1
        return {"eval/return_mean": [1, 3, 2, 2, 0][index], "eval/success_rate": index == 2}


def scripted_run(*callbacks, **evaluation):
    return fit(small_module(rounds=20, evaluation=EVALUATED | evaluation), Scripted(), *callbacks)


def saved_round(path):
    return read_checkpoint(path)["corgail"]["round"]


def test_early_stopping_spends_its_patience_on_evaluations():
    assert scripted_run(EarlyStopping("eval/return_mean", mode="max", patience=2)).round == 16


def test_model_checkpoints_keep_the_rounds_that_were_scored():
    best = ModelCheckpoint("best", monitor="eval/return_mean", mode="max")
    every = ModelCheckpoint(save_top_k=-1)
    module = scripted_run(best, every)
    assert module.trainer.checkpoint_callback is best
    assert saved_round(best.best_model_path) == 8
    assert sorted(map(saved_round, Path(every.dirpath).iterdir())) == [4, 8, 12, 16, 20]

    resumed = fit(small_module(rounds=20, evaluation=EVALUATED), ckpt_path=best.best_model_path)
    assert [row["round"] for row in read_metrics(resumed.run_dir)] == list(range(9, 21))
    assert resumed.env_steps == 640
    assert resumed.trainer.global_step == module.trainer.global_step


@pytest.mark.parametrize(("best_by", "best"), [("return", 8), ("success", 12)])
def test_the_best_checkpoint_can_be_chosen_by_a_score(best_by, best):
    assert saved_round(scripted_run(best_by=best_by).run_dir) == best


def test_choosing_by_a_success_that_is_never_reported_is_refused():
    with pytest.raises(UserError, match="no `success`"):
        fit(small_module(evaluation=EVALUATED | {"best_by": "success"}))


def test_metrics_are_shown_in_the_round_that_measured_them_and_in_no_other():
    shown = []
    note = LambdaCallback(on_train_epoch_end=lambda t, _: shown.append(dict(t.callback_metrics)))
    scripted_run(note)
    assert [int(row["round"]) for row in shown if "eval/return_mean" in row] == [4, 8, 12, 16, 20]
    assert len({float(row["policy/value_loss"]) for row in shown}) == 20
    wanted = {"policy/kl", "policy/clip_fraction", "discriminator/accuracy", "reward/score_mean"}
    assert wanted <= shown[0].keys()


@pytest.mark.parametrize("kind", [RichProgressBar, TQDMProgressBar, ModelCheckpoint])
def test_a_stock_callback_is_kept_even_with_default_arguments(kind):
    own = kind()
    trainer = Trainer(callbacks=[own], **QUIET)
    trainer.fit(small_module(rounds=4, evaluation=EVALUATED | {"times": 2}))
    assert own in trainer.callbacks
    assert isinstance(trainer.progress_bar_callback, StepProgress) == (kind is ModelCheckpoint)


def test_a_stock_logger_gets_each_evaluation_once():
    logger = CSVLogger("logs")
    fit(small_module(rounds=20, evaluation=EVALUATED), Scripted(), logger=logger)
    rows = csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines())
    scored = [(row["step"], row["eval/return_mean"]) for row in rows if row["eval/return_mean"]]
    assert scored == [
        ("128", "1.0"),
        ("256", "3.0"),
        ("384", "2.0"),
        ("512", "2.0"),
        ("640", "0.0"),
    ]


def test_validate_and_test_evaluate_the_policy():
    module = match_module(evaluation=EVALUATED | {"times": 1})
    module.agent.policy.actor[-1].weight.data.zero_()  # Random weights may be right by luck.
    trainer = Trainer(enable_progress_bar=False, **QUIET)
    (before,) = trainer.validate(module, verbose=False)
    assert (before["eval/episodes"], Path("runs").exists()) == (2, False)
    trainer.fit(module)
    (after,) = trainer.test(verbose=False, ckpt_path="best")
    assert after == pytest.approx(module.last_evaluation)
    assert before["eval/return_mean"] < 7 < after["eval/return_mean"]
    fresh = match_module(evaluation=EVALUATED)
    (loaded,) = Trainer(**QUIET).test(fresh, ckpt_path=module.run_dir, verbose=False)
    assert loaded == pytest.approx(after)


@pytest.mark.parametrize(
    ("options", "rounds"),
    [({"check_val_every_n_epoch": 3}, [3, 6, 8]), ({"limit_val_batches": 0}, [])],
)
def test_the_trainers_own_schedule_is_followed(options, rounds):
    rows = read_metrics(fit(small_module(evaluation=EVALUATED), **options).run_dir)
    assert [row["round"] for row in rows if "eval/return_mean" in row] == rounds


def test_steps_see_fresh_weights_when_autocast_caches_them():
    class Caching(MixedPrecision):
        def autocast_context_manager(self):
            return torch.autocast("cpu", torch.bfloat16, cache_enabled=True)

    class Uncached(MixedPrecision):
        def autocast_context_manager(self):
            return torch.autocast("cpu", torch.bfloat16, cache_enabled=False)

    cached, fresh = (
        fit(
            small_module(rounds=2, ppo={"epochs": 8, "lr": 0.03}),
            plugins=[kind("bf16-mixed", "cpu")],
        )
        for kind in (Caching, Uncached)
    )
    assert torch.equal(weights(cached), weights(fresh))


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    """A job, with an scontrol that only notes its arguments."""
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> scontrol.log\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    job = {"JOB_ID": "41", "JOB_NAME": "job", "NTASKS": "1", "NODELIST": "127.0.0.1"}
    for name, value in (job | dict.fromkeys(("PROCID", "LOCALID", "NODEID"), "0")).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    return monkeypatch


class Requeues(LambdaCallback):
    def on_train_batch_start(self, trainer, module, *_):
        if module.round == 3:
            signal.raise_signal(signal.SIGUSR1)

    def __init__(self):
        pass


@pytest.mark.parametrize("run_dir", [None, "run"])
def test_a_requeued_job_goes_on_and_no_other_job_resumes_it(slurm, run_dir):
    with pytest.raises(SystemExit):
        fit(small_module(run_dir=run_dir), Requeues())
    assert Path("scontrol.log").read_text() == "requeue 41\n"
    assert not list(Path().rglob("hpc*"))

    slurm.setenv("SLURM_JOB_ID", "42")
    Path("hpc_ckpt_1.ckpt").write_bytes(
        Path(run_dir or "runs/pendulum", "checkpoints/last.ckpt").read_bytes()
    )
    other = fit(small_module())
    assert [row["round"] for row in read_metrics(other.run_dir)] == list(range(1, 9))

    slurm.setenv("SLURM_JOB_ID", "41")
    slurm.setenv("SLURM_RESTART_COUNT", "1")
    rounds = []
    note = LambdaCallback(on_train_epoch_end=lambda _, module: rounds.append(module.round))
    again = fit(small_module(run_dir=run_dir), note)
    assert (rounds, again.run_dir.name) == ([4, 5, 6, 7, 8], run_dir or "pendulum")
    assert torch.equal(weights(load_policy(again.run_dir).agents[0]), weights(again.agent))


def test_a_requeued_command_goes_on(slurm):
    slurm.setattr(Requeues, "__module__", "toys")
    slurm.setattr("toys.Requeues", Requeues, raising=False)
    command = ["train", "--config=pendulum", *SMALL, "--trainer.callbacks=[toys.Requeues]"]
    with pytest.raises(SystemExit):
        main(command)
    slurm.setenv("SLURM_RESTART_COUNT", "1")
    main(command)
    assert os.listdir("runs") == ["pendulum"]
    assert json.loads(Path("runs/pendulum/summary.json").read_text())["finished"]
