"""The module as callbacks see it."""

from corgail_lightning.loop.round_module import RoundModule

__all__ = ["RoundModule"]
