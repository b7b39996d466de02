"""Runs us, or a peer, in a process of its own, as a user would."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from corgail_lightning import load_demos, runs

HERE = Path(__file__).parent

Result = dict[str, Any]


def launch(command: list[Any], folder: Path) -> Result:
    """The summary.json that a process leaves in `folder`, with its start and its peak memory."""
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as cache:
        started = time.time()
        cold = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=cold)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{log.read()[-3000:]}\n{command[1]} failed.")
    summary = json.loads((folder / runs.SUMMARY).read_bytes())
    return {**summary, "started": started, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


def run_ours(folder: Path, seed: int, *options: str) -> Result:
    command = [sys.executable, HERE.parent / "train.py", *options]
    command += [f"--run_dir={folder}", f"--seed_everything={seed}", "--trainer.logger=false"]
    result = launch(command, folder)
    config = folder / runs.CONFIG  # It is written just before the first round.
    model = yaml.safe_load(config.read_bytes())["model"]
    return {**result, "model": model, "first_round_at": config.stat().st_mtime}


def run_peer(environment: Path, script: str, folder: Path, model: Result, **job: Any) -> Result:
    """`model` has the options of our run, which the peer's script mirrors."""
    folder.mkdir()
    demos = load_demos(model["demos"], model["num_demos"])
    np.savez(folder / "demos.npz", observations=demos.observations, actions=demos.actions)
    job |= {"model": model, "demos": f"{folder}/demos.npz", "folder": str(folder)}
    (folder / "job.json").write_text(json.dumps(job))
    return launch([environment / "bin/python", HERE / script, folder / "job.json"], folder)
