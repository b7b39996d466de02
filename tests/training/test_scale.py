"""Several real processes, and each precision."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins import MixedPrecision
from toys import ROOT, fit, match_module, score, weights

from corgail_lightning import CorGAILModule, load_policy
from corgail_lightning.storage.checkpoints import read_checkpoint

SCRIPT = """
import sys, torch
from pytorch_lightning import Trainer
from corgail_lightning import FTPLNoise
from toys import match_module, score

evaluation = {"times": 2, "episodes": 2, "final_episodes": 2}
options = {"steps": 8192, "game": {"weights": "equilibrium"}, "evaluation": evaluation}
module, noise = match_module(**options), FTPLNoise()
trainer = Trainer(accelerator="cpu", callbacks=[noise], **eval(sys.argv[1]))
trainer.fit(module)
state = {key: value for key, value in module.state_dict().items() if torch.is_tensor(value)}
seen = module.policies.frozen_samples[0]["steps"]["observation"]
shared = {**state, **noise.noise, "weights": torch.tensor(module.policies.weights)}
facts = module.round, module.env_steps, module.run_dir.name, score(module) > 7.4
torch.save([shared, seen, facts], f"rank{trainer.global_rank}.pt")
"""
FACTS = 64, 8192, "custom", True  # As many rounds as one device plays.


@pytest.fixture(autouse=True)
def script(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MASTER_PORT", str(probe.getsockname()[1]))
    Path("script.py").write_text(SCRIPT)


def start(options, **variables):
    command = [sys.executable, "script.py", repr(options)]
    return subprocess.Popen(command, env={**os.environ, **variables})


@pytest.mark.parametrize("nodes", [1, 2])
def test_two_ranks_play_their_own_episodes_stay_identical_and_learn(nodes):
    options = {
        "num_nodes": nodes,
        "devices": 2 // nodes,
        "strategy": "ddp" if nodes > 1 else "auto",
    }
    launched = [start(options, NODE_RANK=str(node)) for node in range(nodes)]
    assert [process.wait(200) for process in launched] == [0] * nodes
    while not Path("rank1.pt").exists():
        time.sleep(0.1)
    time.sleep(0.2)
    first, second = torch.load("rank0.pt"), torch.load("rank1.pt")
    assert {"policy", "reward.pay.step_spread", "agent.policy.normaliser.mean"} <= first[0].keys()
    assert [key for key in first[0] if not torch.equal(first[0][key], second[0][key])] == []
    assert not torch.equal(first[1], second[1])
    assert first[2] == second[2] == FACTS
    assert os.listdir("runs") == ["custom"]


def test_a_module_can_be_pickled_for_spawned_ranks():
    for options in ({}, {"learner": "sac"}, {"algorithm": "dagger", "demonstrator": len}):
        module = CorGAILModule("Pendulum-v1", "pendulum", 2, **options)
        assert torch.equal(weights(pickle.loads(pickle.dumps(module))), weights(module))


def test_a_notebooks_forked_ranks_hand_back_the_trained_run():
    assert start({"devices": 2, "strategy": "ddp_notebook"}, OMP_NUM_THREADS="2").wait(200) == 0
    state, _, facts = torch.load("rank0.pt")
    assert facts == FACTS
    saved = load_policy("runs/custom").agents[0].policy.actor[0].weight
    assert torch.equal(state["agent.policy.actor.0.weight"], saved)


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_to_one_rank_or_to_all_saves_and_ends_them_all(send, number):
    options = "--config=pendulum --model.total_steps=9000000 --run_dir=run --trainer.logger=false"
    command = [sys.executable, ROOT / "train.py", *options.split()]
    command += ["--trainer.devices=2", "--trainer.accelerator=cpu"]
    process = subprocess.Popen(command, start_new_session=True, stdout=subprocess.PIPE)
    while process.poll() is None and not Path("run/metrics.csv").exists():
        time.sleep(0.1)
    send(process.pid, number)
    process.communicate(timeout=60)  # The pipe closes only once both ranks have gone.
    assert process.returncode == 128 + number
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["round"] == read_checkpoint("run")["corgail"]["round"] > 0
    assert summary["env_steps"] == 1024 * summary["round"]


def test_a_nan_on_one_rank_ends_them_all_with_its_message():
    poison = """
def poison(trainer, module):
    if trainer.global_rank == 1 and module.round == 3:
        module._collector.env.pool._envs[0].step = lambda _: ([float("nan")] * 2, 0, 0, 0, {})

FTPLNoise.on_train_epoch_start = staticmethod(poison)
module, noise ="""
    Path("script.py").write_text(SCRIPT.replace("module, noise =", poison))
    command = [sys.executable, "script.py", "{'devices': 2}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert "The environment returned an observation that holds NaN" in done.stderr


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_it_learns_in_each_precision(precision):
    assert score(fit(match_module(continuous=True), precision=precision)) > 7.4


def test_16_mixed_skips_an_overflow_and_learns():
    scaler, seen = torch.amp.GradScaler("cpu", init_scale=2.0**40), []
    module = match_module(continuous=True, steps=8000)
    before = weights(module.agent)
    note = LambdaCallback(on_train_epoch_end=lambda _, m: seen.append(weights(m.agent)))
    fit(module, note, plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    assert torch.equal(seen[0], before)
    assert 1 < scaler.get_scale() < 2.0**20
    assert score(module) > 7.4
