"""Demonstrations: one type, a reader for each format, and checks against an environment."""

from corgail_lightning.demos.checks import fit_to_environment
from corgail_lightning.demos.demonstrations import Demonstrations, Episode
from corgail_lightning.demos.loading import load_demos

__all__ = ["Demonstrations", "Episode", "fit_to_environment", "load_demos"]
