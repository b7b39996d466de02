"""Procgen's games, from OpenAI's `procgen` on Python 3.10 and from EnvPool on later versions."""

import contextlib
import io
import platform
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.envs import envpool_import
from corgail_lightning.envs.pool import Pool, Step

TIME_LIMITS = {
    "bigfish": 6000,
    "bossfight": 4000,
    "caveflyer": 1000,
    "chaser": 1000,
    "climber": 1000,
    "coinrun": 1000,
    "dodgeball": 1000,
    "fruitbot": 1000,
    "heist": 1000,
    "jumper": 1000,
    "leaper": 500,
    "maze": 500,
    "miner": 1000,
    "ninja": 1000,
    "plunder": 4000,
    "starpilot": 1000,
}
MODES = ("easy", "hard")
FRAME_SHAPE = (64, 64, 3)
NUM_ACTIONS = 15
FIRST_UNSEEN_LEVEL = 100_000
_NO_KEY, _RESTART = 4, -1  # Actions.


@dataclass(frozen=True)
class Levels:
    """The level seeds [start, start + count) of one game."""

    game: str
    mode: str
    start: int
    count: int


def make_procgen_pool(levels: Levels, size: int, seed: int) -> Pool:
    backend = EnvPoolProcgen if find_spec("envpool") else OpenAIProcgen
    try:
        return backend(levels, size, seed)
    except (OSError, ImportError) as error:
        raise UserError(f"Procgen could not start: {error}. {_remedy()}") from error


def _remedy() -> str:
    """What Procgen needs on this system, beyond what pip installs."""
    arm = platform.machine().lower() in ("arm64", "aarch64")
    if not find_spec("envpool") and not find_spec("procgen"):
        if arm:
            return "On ARM it needs Python 3.11 or later: install this package with one."
        return "Install this package again with its dependencies, which bring it."
    if sys.platform == "darwin":
        return "It needs Homebrew's Qt 5; run: brew install qt@5"
    if sys.platform == "win32":
        return "It needs Microsoft's C++ runtime; run: winget install Microsoft.VCRedist.2015+.x64"
    if arm:
        return "It needs the system's Qt 5; on Debian or Ubuntu, run: apt-get install libqt5gui5"
    return (
        "It needs the system's libGL and glib; on Debian or Ubuntu, run: apt-get install libgl1 "
        "libglib2.0-0"
    )


def _threads(size: int) -> int:
    if size < 16:
        return 1
    import torch

    return min(torch.get_num_threads(), size // 8)


class EnvPoolProcgen(Pool):
    def __init__(self, levels: Levels, size: int, seed: int) -> None:
        super().__init__(size)
        envpool_import.load_qt()
        self._pool = envpool_import.import_envpool().make_gymnasium(
            f"{levels.game.capitalize()}{levels.mode.capitalize()}-v0",
            num_envs=size,
            num_threads=_threads(size),
            # EnvPool seeds environment i with seed + i, so nearby seeds would share levels.
            seed=int(np.random.SeedSequence(seed).generate_state(1)[0] >> 2),
            start_level=levels.start,
            num_levels=levels.count,
            channel_first=False,
        )

    def reset(self) -> np.ndarray:
        self._frames = self._restart(np.arange(self.size))
        return self._frames

    def _restart(self, ids: np.ndarray) -> np.ndarray:
        frames, info = self._pool.reset(ids.astype(np.int32))
        return frames[np.argsort(info["env_id"])]

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        *results, info = self._pool.step(actions.astype(np.int32), ids.astype(np.int32))
        order = np.argsort(info["env_id"])
        self._frames, reward, terminated, truncated = (result[order] for result in results)
        done = terminated | truncated
        finals = self._frames[done]
        if done.any():  # Left alone, EnvPool would spend the next step on the reset.
            self._frames[done] = self._restart(ids[done])
        return Step(self._frames, reward, terminated, truncated & ~terminated, finals)

    def render(self) -> np.ndarray:
        return self._frames[0]

    def close(self) -> None:
        self._pool.close()


@cache
def _openai_procgen() -> Any:
    with contextlib.redirect_stderr(io.StringIO()):  # Importing gym prints a notice.
        import procgen
    return procgen


class OpenAIProcgen(Pool):
    """It drops an episode's final frame, so the frame before stands in for it."""

    def __init__(self, levels: Levels, size: int, seed: int) -> None:
        super().__init__(size)
        threads = _threads(size)
        self._env = _openai_procgen().ProcgenGym3Env(
            size,
            levels.game,
            distribution_mode=levels.mode,
            start_level=levels.start,
            num_levels=levels.count,
            rand_seed=seed % 2**31,
            num_threads=threads if threads > 1 else 0,
        )
        self._time_limit = TIME_LIMITS[levels.game]
        self._elapsed = np.zeros(size, dtype=np.int64)
        self._begun = False

    def reset(self) -> np.ndarray:
        if self._begun:
            self._env.act(np.full(self.size, _RESTART))
        self._begun, self._elapsed[:] = True, 0
        self._frames = self._env.observe()[1]["rgb"]
        return self._frames

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        all_actions = np.full(self.size, _NO_KEY)
        all_actions[ids] = actions
        self._env.act(all_actions)
        reward, observation, done = self._env.observe()
        self._elapsed += 1
        truncated = done & (self._elapsed >= self._time_limit)  # procgen does not flag these.
        self._elapsed[done] = 0
        finals = self._frames[ids[done[ids]]]
        self._frames = observation["rgb"]
        frames = self._frames if len(ids) == self.size else self._frames[ids]
        return Step(frames, reward[ids], (done ^ truncated)[ids], truncated[ids], finals)

    def render(self) -> np.ndarray:
        return self._frames[0]

    def close(self) -> None:
        self._env.close()
