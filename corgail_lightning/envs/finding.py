"""From what a user calls an environment to a supplier of it."""

import importlib
import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.naming import import_named
from corgail_lightning.envs import envpool_tasks, pendulum, procgen, shared
from corgail_lightning.envs.batched_pool import Lease
from corgail_lightning.envs.copies import Borrowed, Copies
from corgail_lightning.envs.describing import fingerprint
from corgail_lightning.envs.gymnasium_pool import GymnasiumPool
from corgail_lightning.envs.procgen_games import ProcgenGame
from corgail_lightning.envs.running_statistics import check_wrappers
from corgail_lightning.envs.supplier import Supplier
from corgail_lightning.envs.wrapping import Wrapper

# Ids that a package registers when it is imported: their pattern, its module, and what pip needs.
FAMILIES = (
    (r"ALE/.*|\w+NoFrameskip-v\d", "ale_py", "ale-py"),
    (
        r"(Fetch|Hand|AdroitHand|PointMaze|AntMaze|FrankaKitchen)[\w-]*",
        "gymnasium_robotics",
        'gymnasium-robotics "mujoco<3.12"',  # Its 1.4.2 fails an assertion with later ones.
    ),
)
KINDS = "a gymnasium.Env or VectorEnv, a Stable-Baselines3 VecEnv or a TorchRL EnvBase"


def resolve(env: Any) -> Any:
    """`module:function` becomes the function. An id, with or without its module, stays a name."""
    if not isinstance(env, str) or env.startswith(envpool_tasks.PREFIX):
        return env
    module, _, name = env.partition(":")
    if not re.fullmatch(r"[\w.]+", name):
        return env
    try:
        found = hasattr(importlib.import_module(module), name.partition(".")[0])
    except (ImportError, ValueError, TypeError) as error:
        raise UserError(f"The environment {env!r} could not be made: {error}") from error
    return import_named(env, "env") if found and name not in gym.registry else env


@dataclass
class Maker:
    """Makes the environment with its wrappers, here or in a worker."""

    env: Any
    kwargs: Mapping[str, Any]
    wrappers: list[Wrapper]

    @property
    def settings(self) -> str:
        """A fingerprint of the arguments and the wrappers."""
        return fingerprint(
            self.kwargs, [(each.stored_name, each.arguments) for each in self.wrappers]
        )

    @property
    def key(self) -> Hashable:
        """Equal only for the same function with the same arguments. Objects count by identity."""
        env = self.env if isinstance(self.env, Hashable) else id(self.env)
        objects = [id(value) for value in self.kwargs.values() if hasattr(value, "__dict__")]
        return env, self.settings, *objects

    def bare(self, **extra: Any) -> Any:
        if isinstance(self.env, str):
            return gym.make(self.env, **{"disable_env_checker": True, **self.kwargs, **extra})
        return self.env(**self.kwargs)

    def wrap(self, env: Any) -> Any:
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def finish(self, env: Any) -> Any:
        if shared.is_a(env, "torchrl.envs", "EnvBase") and not env.batch_size:
            from corgail_lightning.envs.torchrl_pool import as_gymnasium

            env = as_gymnasium(env)
        return self.wrap(env)

    def __call__(self, **extra: Any) -> Any:
        return self.finish(self.bare(**extra))


def find_supplier(maker: Maker, name: str) -> Supplier:
    env = maker.env
    if isinstance(env, str):
        game, pooled = env.lower() in procgen.TIME_LIMITS, env.startswith(envpool_tasks.PREFIX)
        if maker.wrappers and (game or pooled):
            raise UserError(
                f"{name} is not made of Gymnasium environments, so it takes no wrappers. Set its "
                "own options in env_kwargs, and stack frames with network.frame_stack."
            )
        if game:
            return ProcgenGame(env.lower(), maker.kwargs)
        if pooled:
            return envpool_tasks.EnvPoolTask(env, maker.kwargs)
    elif isinstance(env, Borrowed) or shared.pool_for(env):
        return _of_instance(maker)
    elif not callable(env):
        raise UserError(
            "env must be a name, a batched environment, or a function that returns a new "
            f"environment each time (such as `lambda: MyEnv()`), not {type(env).__name__}."
        )
    return _of_function(maker, name)


def _of_instance(maker: Maker) -> Supplier:
    if maker.kwargs:
        raise UserError(
            "env_kwargs cannot reach an environment that is already made. Leave it out."
        )
    env = _usable(maker.wrap(maker.env))
    if isinstance(maker.env, Borrowed):
        check_wrappers(env)
        return Copies(lambda: Borrowed(env), env, filmable=False)
    return shared.Shared(Lease(env))


def _of_function(maker: Maker, name: str) -> Supplier:
    import torch

    key = maker.key
    if (lease := shared.OPEN.get(key)) is not None:
        return shared.Shared(lease)
    with torch.random.fork_rng(devices=[]):  # Some simulators seed torch as they start.
        bare = _explained(maker.bare, name)
    if shared.kept_by(maker.env, bare) and shared.pool_for(bare):
        return shared.Shared(Lease(_usable(maker.wrap(bare))), key)
    probe = _usable(maker.finish(_usable(bare)))
    if shared.pool_for(probe):
        return shared.Shared(shared.lease_of_ours(probe, maker), key)
    with closing(probe):
        check_wrappers(probe)
        by_id = isinstance(maker.env, str)
        if not by_id:
            _refuse_repeated(maker, bare)
        plain = maker.env == pendulum.ID and maker.kwargs.keys() <= {"g"} and not maker.wrappers
        return Copies(maker, probe, by_id, pendulum.PendulumPool if plain else GymnasiumPool)


def _usable(env: Any) -> Any:
    if isinstance(env, gym.Env) or shared.pool_for(env):
        return env
    old = any(kind.__module__.startswith("gym.") for kind in type(env).__mro__)
    raise UserError(
        f"The env function and each wrapper must return {KINDS}, not {type(env)}."
        + " It is old Gym's: derive it from gymnasium.Env, and return five values from step." * old
    )


def _refuse_repeated(maker: Maker, first: Any) -> None:
    with closing(maker.bare()) as second:
        if getattr(second, "unwrapped", second) is getattr(first, "unwrapped", first):
            raise UserError(
                "The env function returned the same environment twice. It must make a new one on "
                "each call."
            )


def _explained(make: Callable[[], Any], name: str) -> Any:
    try:
        return make()
    except (gym.error.Error, ImportError, TypeError, AssertionError) as error:
        if advice := _advice(name, error):
            raise UserError(advice) from error
        if isinstance(error, AssertionError):
            raise
        raise UserError(f"The environment {name!r} could not be made: {error}") from error


def _advice(name: str, error: Exception) -> str | None:
    module, _, bare = name.rpartition(":")
    unknown = isinstance(error, gym.error.NameNotFound | gym.error.NamespaceNotFound)
    for pattern, home, packages in FAMILIES:
        if not re.fullmatch(pattern, bare):
            continue
        install = f"Run `pip install {packages}`."
        if unknown and not module:
            first = "" if find_spec(home) else f" {install}"
            return f"{bare} is registered by {home}.{first} Name it with its module: {home}:{bare}"
        if module == home and isinstance(error, ImportError | AssertionError):
            return f"The environment {name!r} could not be made: {error!r}. {install}"
    if not unknown:
        return None
    hint = did_you_mean(bare, [*gym.registry, *procgen.TIME_LIMITS])
    return (
        f"There is no environment {name!r}.{hint} Use a Gymnasium id, module:Id for one that a "
        "module registers, module:function, envpool:Task, or the name of a Procgen game."
    )
