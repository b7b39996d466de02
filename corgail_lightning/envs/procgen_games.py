"""A Procgen game, with its levels split between training and evaluation."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.options import check_number
from corgail_lightning.envs import procgen
from corgail_lightning.envs.pool import Pool
from corgail_lightning.envs.supplier import Order, Supplier, Traits, stream


class ProcgenGame(Supplier):
    reseeds = costly = False

    def __init__(self, game: str, kwargs: Mapping[str, Any]) -> None:
        self.levels = _training_levels(game, kwargs)
        frames = gym.spaces.Box(0, 255, procgen.FRAME_SHAPE, np.uint8)
        keys = gym.spaces.Discrete(procgen.NUM_ACTIONS)
        super().__init__(Traits(frames, keys, procgen.TIME_LIMITS[game], renders=True))

    def pool(self, order: Order) -> Pool:
        """Evaluation and video use unseen levels."""
        levels = self.levels
        if order.purpose in ("evaluation", "video"):
            levels = procgen.Levels(levels.game, levels.mode, procgen.FIRST_UNSEEN_LEVEL, 2**30)
        return procgen.make_procgen_pool(levels, order.size, stream(order.seed, order.purpose))

    def starts(self) -> np.ndarray:
        with closing(procgen.make_procgen_pool(self.levels, 64, stream(0, "recording"))) as pool:
            return pool.reset()


def _training_levels(game: str, kwargs: Mapping[str, Any]) -> procgen.Levels:
    options = {"distribution_mode": "easy", "start_level": 0, "num_levels": 0}
    for key in kwargs.keys() - options.keys():
        raise UserError(f"Procgen has no option {key!r}; env_kwargs takes {', '.join(options)}.")
    mode, start, count = {**options, **kwargs}.values()
    if mode not in procgen.MODES:
        raise UserError(f"env_kwargs.distribution_mode is {mode!r}; use easy or hard.")
    # Levels from FIRST_UNSEEN_LEVEL up are kept for evaluation.
    check_number("env_kwargs.start_level", start, 0, procgen.FIRST_UNSEEN_LEVEL - 1)
    available = procgen.FIRST_UNSEEN_LEVEL - start
    check_number("env_kwargs.num_levels", count, 0, available)
    return procgen.Levels(game, mode, start, count or available)
