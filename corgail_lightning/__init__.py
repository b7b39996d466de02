"""Correlated adversarial imitation learning on PyTorch Lightning."""

from typing import TYPE_CHECKING, Any

from corgail_lightning.importing import import_quickly

if TYPE_CHECKING:
    from corgail_lightning.callbacks import FTPLNoise, MediatorReward, QueuePruning
    from corgail_lightning.demos import Demonstrations, load_demos
    from corgail_lightning.errors import UserError
    from corgail_lightning.expert import ExpertModule
    from corgail_lightning.export import export_policy
    from corgail_lightning.learned_reward import LearnedReward
    from corgail_lightning.module import CorGAILModule
    from corgail_lightning.policy import TrainedPolicy, load_policy
    from corgail_lightning.recording import record_demos
    from corgail_lightning.tracking import wandb_logger

__all__ = [
    "CorGAILModule",
    "Demonstrations",
    "ExpertModule",
    "FTPLNoise",
    "LearnedReward",
    "MediatorReward",
    "QueuePruning",
    "TrainedPolicy",
    "UserError",
    "export_policy",
    "load_demos",
    "load_policy",
    "record_demos",
    "wandb_logger",
]

# Exports load on first use: importing the training stack takes seconds.
_HOMES = {
    "CorGAILModule": "module",
    "Demonstrations": "demos",
    "ExpertModule": "expert",
    "FTPLNoise": "callbacks",
    "LearnedReward": "learned_reward",
    "MediatorReward": "callbacks",
    "QueuePruning": "callbacks",
    "TrainedPolicy": "policy",
    "UserError": "errors",
    "export_policy": "export",
    "load_demos": "demos",
    "load_policy": "policy",
    "record_demos": "recording",
    "wandb_logger": "tracking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_quickly(f"{__name__}.{_HOMES[name]}"), name)
