import re
import subprocess
import sys
from functools import wraps

import pytest
from pytorch_lightning import Trainer
from toys import ROOT, SMALL

from corgail_lightning.cli import main
from corgail_lightning.experiments.device_check import WORKLOADS


def test_every_learner_on_the_simulated_device():
    """It takes PyTorch's one spare backend for good, so it gets a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/on_simulated_device.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:]


@pytest.mark.parametrize(
    ("options", "accelerator"),
    [
        ([], "cpu"),
        (["--model.network.hidden=[512]"], "auto"),
        (["--model.ppo.minibatch=4096"], "auto"),
        (["--trainer.devices=1"], "auto"),
    ],
)
def test_small_networks_stay_on_the_cpu_unless_the_user_says(monkeypatch, options, accelerator):
    asked, start = [], Trainer.__init__

    @wraps(start)
    def noting(trainer, **given):
        asked.append(given["accelerator"])
        start(trainer, **given)

    monkeypatch.setattr(Trainer, "__init__", noting)
    main(["train", "--config=pendulum", *SMALL, *options])
    assert asked == [accelerator]


def test_the_device_command_reports_every_workload_and_fails_if_one_does(monkeypatch, capsys):
    monkeypatch.setitem(WORKLOADS["ppo"], "total_steps", 4096)
    monkeypatch.setitem(WORKLOADS["pixels"], "env", "Missing-v0")
    with pytest.raises(SystemExit, match="1"):
        main(["device", "--accelerator=cpu", "--only", "pixels", "ppo"])
    *_, failed, passed = capsys.readouterr().out.splitlines()
    assert "Missing-v0" in failed
    assert re.search(r"ppo .* 32-true .* [\d,]+ .* passed", passed)
