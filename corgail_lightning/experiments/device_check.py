"""Short runs that show whether a device trains correctly, and how fast."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer

from corgail_lightning.inference.export import export_policy
from corgail_lightning.inference.trained_policy import load_policy
from corgail_lightning.runs import LAST
from corgail_lightning.runtime.seeding import seeded
from corgail_lightning.training.imitator import CorGAILModule

_PENDULUM = {"env": "Pendulum-v1", "demos": "pendulum", "num_demos": 10}
WORKLOADS: dict[str, dict[str, Any]] = {
    "ppo": {**_PENDULUM, "total_steps": 40_000},
    "sac": {**_PENDULUM, "total_steps": 10_000, "learner": "sac", "sac": {"cloning_steps": 100}},
    "pixels": {"env": "coinrun", "demos": "coinrun_easy", "num_demos": 20, "total_steps": 20_000},
}
COMPARED_STEPS = 256
TOLERANCE = 0.02  # Of the largest output. A GPU's convolutions keep 10 bits by default.


def check_workload(options: Mapping[str, Any], trainer_options: Callable[[], Any]) -> float:
    """Train, resume, evaluate and export. Returns the steps per second, once it is warm."""
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    evaluation: Any = {"times": 1, "final_episodes": 4, "video": False}
    with tempfile.TemporaryDirectory() as folder, seeded(0):
        run, seconds, steps = Path(folder, "run"), [], []
        for resumed, total in ((None, 1), (run, options["total_steps"])):
            settings = {**options, "total_steps": total, "game": {"beginners": 0}}
            module = CorGAILModule(**settings, run_dir=run, evaluation=evaluation)
            trainer = Trainer(**quiet | trainer_options())
            trainer.fit(module, ckpt_path=resumed)
            seconds.append(module.stopwatch.seconds["train"])
            steps.append(module.env_steps)
        saved = load_policy(run / LAST)
        export_policy(saved, Path(folder, "policy.pt2"))
    _compare(module.to(trainer.strategy.root_device), saved.agents[0].policy)
    return (steps[1] - steps[0]) / (seconds[1] - seconds[0])


@torch.no_grad()
def _compare(module: CorGAILModule, on_cpu: Any) -> None:
    seen = torch.from_numpy(np.array(module.demos.observations[:COMPARED_STEPS]))
    code, policy = torch.zeros(len(seen), module.agent.blueprint.code_width), module.agent.policy
    wanted = on_cpu(on_cpu.features(seen), code)
    found = policy(policy.features(seen.to(module.device)), code.to(module.device)).cpu()
    if not (error := float((found - wanted).abs().max() / wanted.abs().max())) <= TOLERANCE:
        raise ArithmeticError(f"its policy differs from the checkpoint's on the CPU by {error:.0%}")
