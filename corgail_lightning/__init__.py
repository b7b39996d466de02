"""Correlated adversarial imitation learning on PyTorch Lightning."""

from typing import TYPE_CHECKING, Any

from corgail_lightning.core.importing import import_quickly

if TYPE_CHECKING:
    from corgail_lightning.callbacks import FTPLNoise, MediatorReward, QueuePruning
    from corgail_lightning.core.errors import UserError
    from corgail_lightning.demos import Demonstrations, load_demos
    from corgail_lightning.inference.evaluation import evaluate
    from corgail_lightning.inference.export import export_policy, export_reward
    from corgail_lightning.inference.learned_reward import LearnedReward
    from corgail_lightning.inference.recording import record_demos
    from corgail_lightning.inference.trained_policy import TrainedPolicy, load_policy
    from corgail_lightning.learners.learner import Learner
    from corgail_lightning.rewards.reward import Reward
    from corgail_lightning.runtime.turn import Player
    from corgail_lightning.training.expert import ExpertModule
    from corgail_lightning.training.imitator import CorGAILModule
    from corgail_lightning.training.tracking import wandb_logger

__all__ = [
    "CorGAILModule",
    "Demonstrations",
    "ExpertModule",
    "FTPLNoise",
    "LearnedReward",
    "Learner",
    "MediatorReward",
    "Player",
    "QueuePruning",
    "Reward",
    "TrainedPolicy",
    "UserError",
    "evaluate",
    "export_policy",
    "export_reward",
    "load_demos",
    "load_policy",
    "record_demos",
    "wandb_logger",
]

# Exports load on first use: importing the training stack takes seconds.
_HOMES = {
    "CorGAILModule": "training.imitator",
    "Demonstrations": "demos",
    "ExpertModule": "training.expert",
    "FTPLNoise": "callbacks",
    "LearnedReward": "inference.learned_reward",
    "MediatorReward": "callbacks",
    "QueuePruning": "callbacks",
    "TrainedPolicy": "inference.trained_policy",
    "UserError": "core.errors",
    "export_policy": "inference.export",
    "export_reward": "inference.export",
    "Learner": "learners.learner",
    "Reward": "rewards.reward",
    "Player": "runtime.turn",
    "evaluate": "inference.evaluation",
    "load_demos": "demos",
    "load_policy": "inference.trained_policy",
    "record_demos": "inference.recording",
    "wandb_logger": "training.tracking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_quickly(f"{__name__}.{_HOMES[name]}"), name)
