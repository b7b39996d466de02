"""Demonstrations: one type, a reader for each format, and checks against an environment."""

from corgail_lightning.demos.checks import fit_to_environment, fit_to_spaces
from corgail_lightning.demos.demonstrations import Demonstrations, Episode
from corgail_lightning.demos.loading import load_demos, locate
from corgail_lightning.demos.spaces import spaces_of

__all__ = [
    "Demonstrations",
    "Episode",
    "fit_to_environment",
    "fit_to_spaces",
    "load_demos",
    "locate",
    "spaces_of",
]
