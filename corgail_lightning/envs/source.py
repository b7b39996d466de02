"""From what a user calls an environment to pools of it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Literal, get_args

import gymnasium as gym
import numpy as np

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.options import check_number
from corgail_lightning.core.spaces import Space
from corgail_lightning.envs import pendulum, procgen
from corgail_lightning.envs.describing import decode, encode, fingerprint, importable_name
from corgail_lightning.envs.gymnasium_pool import GymnasiumPool
from corgail_lightning.envs.pool import Pool
from corgail_lightning.envs.workers import WorkerPool
from corgail_lightning.envs.wrapping import WrapperLike, read_wrappers

EnvFactory = Callable[..., Any]
EnvLike = Any  # A name, a function that makes an environment, or a batched environment.
Purpose = Literal["training", "recording", "video", "evaluation"]


def _stream(seed: int, purpose: Purpose) -> int:
    """No two purposes share a stream of seeds."""
    return 4 * seed + get_args(Purpose).index(purpose)


def episode_seeds(seed: int, purpose: Purpose, count: int) -> np.ndarray:
    """What the Gymnasium environments of a pool are first reset with."""
    return np.random.SeedSequence(_stream(seed, purpose)).generate_state(count)


class EnvSource:
    """A Gymnasium id, a Procgen game or a factory, checked and ready to be instantiated."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    time_limit: int | None

    def __init__(
        self,
        env: EnvLike,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[WrapperLike] | None = (),
    ) -> None:
        if not isinstance(env, str) and not callable(env):
            raise UserError(
                "env must be a Gymnasium id, a Procgen game, or a function that returns a new "
                f"environment each time (such as `lambda: MyEnv()`), not {type(env).__name__}."
            )
        self.env = env
        self.kwargs = decode(dict(kwargs or {}))
        self.wrappers = read_wrappers(wrappers)
        self.fixed_size: int | None = None
        self.parallel: int | None = None
        self.typical_length: int | None = None
        self.name = env if isinstance(env, str) else "custom"
        self.workers = 0
        self.levels: procgen.Levels | None = None
        if self.name.lower() in procgen.TIME_LIMITS:
            self.levels = _training_levels(self.name.lower(), self.kwargs)
            self.observation_space = gym.spaces.Box(0, 255, procgen.FRAME_SHAPE, np.uint8)
            self.action_space = gym.spaces.Discrete(procgen.NUM_ACTIONS)
            self.time_limit = procgen.TIME_LIMITS[self.levels.game]
            self.renders = True
        else:
            with closing(self._probe()) as probe:
                if not isinstance(env, str):
                    self._refuse_shared(probe)
                self.observation_space = probe.observation_space
                self.action_space = probe.action_space
                limited = probe.has_wrapper_attr("_max_episode_steps")  # Set by TimeLimit.
                self.time_limit = probe.get_wrapper_attr("_max_episode_steps") if limited else None
                self.renders = probe.render_mode == "rgb_array" or (
                    isinstance(env, str) and "rgb_array" in probe.metadata.get("render_modes", ())
                )
        self.observations = Space.of(self.observation_space, "observation")
        self.actions = Space.of(self.action_space, "action")

    def _make(self, **extra: Any) -> gym.Env[Any, Any]:
        if isinstance(self.env, str):
            env = gym.make(self.env, **{"disable_env_checker": True, **self.kwargs, **extra})
        else:
            env = self.env(**self.kwargs)
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def _probe(self) -> gym.Env[Any, Any]:
        try:
            probe = self._make()
        except gym.error.NameNotFound as error:
            hint = did_you_mean(self.name, [*gym.registry, *procgen.TIME_LIMITS])
            raise UserError(
                f"There is no environment {self.name!r}.{hint} Use a Gymnasium id or the name of "
                "a Procgen game."
            ) from error
        except (gym.error.Error, ImportError, TypeError) as error:
            raise UserError(f"The environment {self.name!r} could not be made: {error}") from error
        if not isinstance(probe, gym.Env):
            raise UserError(f"The env function must return a gymnasium.Env, not {type(probe)}.")
        return probe

    def _refuse_shared(self, probe: gym.Env[Any, Any]) -> None:
        with closing(self._probe()) as second:
            if second.unwrapped is probe.unwrapped:
                raise UserError(
                    "The env function returned the same environment twice. It must make a new one "
                    "on each call."
                )

    def pool(self, size: int, seed: int, purpose: Purpose) -> Pool:
        """Evaluation and video use unseen levels."""
        if (levels := self.levels) is not None:
            if purpose in ("evaluation", "video"):
                levels = procgen.Levels(levels.game, levels.mode, procgen.FIRST_UNSEEN_LEVEL, 2**30)
            return procgen.make_procgen_pool(levels, size, _stream(seed, purpose))
        filmed = purpose == "video" and isinstance(self.env, str)
        make = partial(self._make, render_mode="rgb_array") if filmed else self._make
        seeds = episode_seeds(seed, purpose, size)
        # Episodes of fixed length would run in lockstep, and a round would see only one phase.
        limit = self.time_limit if purpose == "training" and self.time_limit else np.inf
        cuts = limit * np.arange(1, size + 1) / size
        shares = np.array_split(np.arange(size), min(size, self.workers or 1))
        batched = self.env == pendulum.ID and purpose != "video" and self.kwargs.keys() <= {"g"}
        kind = pendulum.PendulumPool if batched and not self.wrappers else GymnasiumPool
        makers = [
            partial(kind, make, self.observations, seeds[i].tolist(), cuts[i].tolist())
            for i in shares
        ]
        return makers[0]() if len(makers) == 1 else WorkerPool(makers, list(map(len, shares)))

    def starts(self) -> np.ndarray:
        """The first observations of some episodes."""
        if self.levels is not None:
            with closing(self.pool(64, 0, "recording")) as pool:
                return pool.reset()
        with closing(self._make()) as env:
            firsts = [self.observations.collate([env.reset(seed=seed)[0]]) for seed in range(16)]
        return np.concatenate(firsts)

    def to_dict(self) -> dict[str, Any]:
        """Plain data to make it again from. `env` is None where that would take code."""
        try:
            return {
                "env": importable_name(self.env),
                "env_kwargs": encode(self.kwargs),
                "wrappers": [wrapper.to_plain() for wrapper in self.wrappers],
            }
        except TypeError:
            return {"env": None, "env_kwargs": {}, "wrappers": []}

    @property
    def identity(self) -> str:
        """The same for two sources of the same task, in any process."""
        wrappers = [(wrapper.maker, wrapper.arguments) for wrapper in self.wrappers]
        return f"{self.name}#{fingerprint(self.env, self.kwargs, wrappers)}"

    def close(self) -> None:
        """Close the simulators that are kept for evaluation. The source stays usable."""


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
