"""Callbacks: the game's own, and those that evaluate and record a run."""

from corgail_lightning.callbacks.base import GameCallback
from corgail_lightning.callbacks.diagnostics import GameDiagnostics
from corgail_lightning.callbacks.evaluation import Evaluation
from corgail_lightning.callbacks.interruption import Interruption
from corgail_lightning.callbacks.mediator_reward import MediatorReward
from corgail_lightning.callbacks.progress import StepProgress
from corgail_lightning.callbacks.pruning import QueuePruning
from corgail_lightning.callbacks.regularisers import FTPLNoise, FTRLPenalty
from corgail_lightning.callbacks.run_folder import RunFolder

__all__ = [
    "Evaluation",
    "FTPLNoise",
    "FTRLPenalty",
    "GameCallback",
    "GameDiagnostics",
    "Interruption",
    "MediatorReward",
    "QueuePruning",
    "RunFolder",
    "StepProgress",
]
