"""A run survives signals, kills and full disks, and stops clearly on a NaN."""

import errno
import gc
import json
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from toys import ROOT, Counter, fit, small_module, weights

from corgail_lightning import UserError, load_policy
from corgail_lightning.callbacks import GameCallback, RunFolder
from corgail_lightning.runs import read_metrics
from corgail_lightning.storage.checkpoints import read_checkpoint

LAST = "run/checkpoints/last.ckpt"


def in_round(number, act):
    return LambdaCallback(on_train_batch_start=lambda _, m, *__: m.round == number and act())


def saved_round(path=LAST):
    return read_checkpoint(path)["corgail"]["round"]


class Clockwork(Counter):
    """Has no randomness, and ends with each round, so that restarting it changes nothing."""

    def __init__(self):
        super().__init__(limit=8)

    def step(self, action):
        return super().step(0)


def test_a_resumed_run_is_the_uninterrupted_one():
    demos = [(np.arange(8, dtype=np.float32)[:, None], np.arange(8) % 2)] * 2

    def module(**options):
        made = small_module(Clockwork, demos, rounds=30, **options)
        made.env.typical_length = None  # Or the first episodes would be cut at staggered points.
        return made

    whole = fit(module())
    fit(module(run_dir="run"), max_epochs=13)
    resumed = fit(module(seed=5), ckpt_path=LAST)
    assert torch.equal(weights(resumed), weights(whole))
    assert resumed.env_steps == whole.env_steps


def test_two_resumes_agree_and_take_a_new_learning_rate():
    fit(small_module(run_dir="run"), max_epochs=4)
    Path(LAST).rename("copy.ckpt")
    first, second = (fit(small_module(seed=seed), ckpt_path="copy.ckpt") for seed in (1, 2))
    assert torch.equal(weights(first), weights(second))
    frozen = fit(small_module(mediator={"lr": 0.0}), ckpt_path="copy.ckpt")
    saved = load_policy("copy.ckpt").agents[0]
    assert torch.equal(weights(frozen.agent.mediator), weights(saved.mediator))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_finishes_the_round_and_saves(number, status):
    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as stop:
        fit(small_module(run_dir="run"), in_round(3, lambda: signal.raise_signal(number)))
    assert (stop.value.code, saved_round()) == (status, 3)
    assert not json.loads(Path("run/summary.json").read_text())["finished"]
    assert signal.getsignal(number) == handler
    assert fit(small_module(), ckpt_path="run").round == 8


HANGS = """
import ctypes, pathlib, sys, time, gymnasium
from corgail_lightning.callbacks import RunFolder
from toys import fit, small_module

class Hangs(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 20:
            pathlib.Path("hung").touch()
            eval(sys.argv[1])
        return self.env.step(action)

module = small_module(lambda: Hangs(gymnasium.make("Pendulum-v1")), run_dir="run")
fit(module, RunFolder(checkpoint_seconds=0))
"""


@pytest.mark.parametrize(
    ("hang", "status"), [("time.sleep(999)", 143), ("sum(range(10**15))", -signal.SIGKILL)]
)
def test_a_third_sigterm_ends_a_run_whose_simulator_hangs(hang, status):
    """The second kind of hang holds Python's lock, as native simulators can."""
    paths = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-c", HANGS, hang]
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": paths}) as process:
        while process.poll() is None and not Path("hung").exists():
            time.sleep(0.05)
        for _ in range(3):
            time.sleep(0.3)
            assert process.poll() is None
            process.terminate()
        try:
            assert process.wait(20) == status
        finally:
            process.kill()
    assert saved_round() == 2


def test_workers_outlast_a_sigterm_to_the_whole_job():
    def signal_everyone():
        for process in multiprocessing.active_children():
            process.terminate()

    module = small_module(rollout={"workers": 2}, rounds=20)
    assert fit(module, in_round(2, signal_everyone)).round == 20


def test_twenty_kills_leave_twenty_runs_that_resume():
    def train(folder):
        fit(small_module(rounds=1500, run_dir=folder), RunFolder(checkpoint_seconds=0, rows=1500))

    moments, reached = random.Random(0), set()
    for folder in (Path(f"run-{index}") for index in range(20)):
        process = multiprocessing.get_context("fork").Process(target=train, args=[folder])
        process.start()
        while process.is_alive() and not (folder / "checkpoints/last.ckpt").exists():
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.4))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        reached.add(killed := saved_round(folder))
        fit(small_module(rounds=killed + 2), ckpt_path=folder)
        assert [row["round"] for row in read_metrics(folder)] == list(range(1, killed + 3))
    assert len(reached) > 2


def test_a_row_that_was_cut_short_is_dropped():
    fit(small_module(run_dir="run"), max_epochs=4)
    with open("run/metrics.csv", "a") as file:
        file.write("1,32,1.5e")
    assert len(read_metrics(fit(small_module(), ckpt_path="run").run_dir)) == 8


def test_a_full_disk_leaves_the_last_checkpoint_whole():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = in_round(4, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1])))
    try:
        with pytest.raises(UserError, match=f"last.ckpt could not .* {os.strerror(errno.EFBIG)}"):
            fit(small_module(run_dir="run"), fill, RunFolder(checkpoint_seconds=0))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir("run/checkpoints") == ["last.ckpt"]
    assert saved_round() == 3
    assert fit(small_module(), ckpt_path="run").round == 8


@pytest.mark.parametrize("victim", ["discriminator", "policy", "mediator"])
def test_a_nan_loss_names_its_player_and_is_never_saved(victim):
    class Poison(GameCallback):
        def perturb_loss(self, module, player, loss):
            return loss * torch.nan if (module.round, player) == (4, victim) else loss

    with pytest.raises(UserError, match=f"The {victim}'s loss .* in round 4"):
        fit(small_module(run_dir="run"), Poison(), RunFolder(checkpoint_seconds=0))
    assert saved_round() == 3
    assert weights(fit(small_module(), ckpt_path="run")).isfinite().all()


@pytest.mark.parametrize(("field", "name"), [(0, "an observation"), (1, "a reward")])
def test_a_nan_from_the_environment_is_named(field, name):
    class Breaks(gym.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            step = list(self.env.step(action))
            step[field] *= np.nan if self.steps > 20 else 1
            return step

    module = small_module(lambda: Breaks(gym.make("Pendulum-v1")), run_dir="run")
    with pytest.raises(UserError, match=f"environment returned {name}"):
        fit(module, RunFolder(checkpoint_seconds=0))
    assert saved_round() == 2


def test_one_changed_byte_is_noticed_when_loading_and_when_resuming():
    module = fit(small_module(run_dir="run"))
    data = bytearray(Path(LAST).read_bytes())
    data[data.index(module.agent.policy.actor[0].weight.detach().numpy().tobytes())] ^= 1
    Path(LAST).write_bytes(data)
    with pytest.raises(UserError, match="damaged"):
        load_policy(LAST)
    with pytest.raises(UserError, match="damaged"):
        fit(small_module(), ckpt_path=LAST)


def test_a_checkpoint_needs_no_factory_or_demonstrations_and_holds_no_path():
    module = fit(small_module(lambda: gym.make("Pendulum-v1"), run_dir=Path("run").resolve()))
    assert os.getcwd().encode() not in Path(LAST).read_bytes()
    assert torch.load(LAST, weights_only=True)["hyper_parameters"]["env"] is None
    assert torch.equal(weights(load_policy("run").agents[0]), weights(module.agent))


def test_rounds_leave_no_tensors_behind():
    counts = []

    def count(trainer, module):
        if module.round in (100, 300):
            gc.collect()
            counts.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))

    fit(small_module(rounds=300), LambdaCallback(on_train_epoch_end=count))
    assert counts[1] <= counts[0] + 10


def test_repeated_fits_leave_no_threads_or_processes():
    def train():
        fit(small_module(rounds=2, rollout={"workers": 2}))
        fit(small_module("coinrun", "coinrun_easy", rounds=1))
        return threading.active_count(), len(os.listdir("/proc/self/task"))

    first = train()
    assert train() == first
    assert not multiprocessing.active_children()
