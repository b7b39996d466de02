"""Gymnasium wrappers, given as callables, as names, or as a name with its arguments."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym

from corgail_lightning.core.errors import UserError, did_you_mean
from corgail_lightning.core.naming import import_named
from corgail_lightning.envs.describing import decode, encode, importable_name

WrapperLike = str | Mapping[str, Any] | Callable[..., Any]
_GYMNASIUM = "gymnasium.wrappers."
_FORMS = "a callable, a name, or a name with arguments: {TimeLimit: {max_episode_steps: 100}}"


class Wrapper:
    def __init__(self, given: WrapperLike) -> None:
        maker: Any = given
        arguments: Any = {}
        if isinstance(given, Mapping) and len(given) == 1:
            ((maker, arguments),) = given.items()
        elif isinstance(given, partial) and not given.args:
            maker, arguments = given.func, given.keywords
        if not (callable(maker) or isinstance(maker, str)) or not isinstance(
            arguments, Mapping | None
        ):
            raise UserError(f"wrappers holds {given!r}; use {_FORMS}.")
        if isinstance(maker, str) and ":" not in maker:
            maker = maker.removeprefix(_GYMNASIUM)
        self.maker, self.arguments = maker, decode(dict(arguments or {}))

    @property
    def name(self) -> str:
        return self.maker if isinstance(self.maker, str) else getattr(self.maker, "__name__", "?")

    def _resolve(self, vector: bool) -> Callable[..., Any]:
        """A bare name means Gymnasium's wrapper for this kind of environment."""
        if not isinstance(self.maker, str) or ":" in self.maker:
            return import_named(self.maker, "A wrapper")
        home = gym.wrappers.vector if vector else gym.wrappers
        if self.maker not in home.__all__ or self.maker == "vector":
            raise UserError(
                f"{home.__name__} has no {self.maker!r}.{did_you_mean(self.maker, home.__all__)} "
                "Name a wrapper of your own as module:name."
            )
        return getattr(home, self.maker)

    def __call__(self, env: Any) -> Any:
        wrap = self._resolve(isinstance(env, gym.vector.VectorEnv))
        try:
            return wrap(env, **self.arguments)
        except (TypeError, ValueError, AssertionError, ImportError, gym.error.Error) as error:
            raise UserError(f"The wrapper {self.name} could not be applied: {error}") from error

    @property
    def stored_name(self) -> Any:
        """The name that finds it again, or else the callable itself."""
        if self.name in gym.wrappers.__all__ and vars(gym.wrappers).get(self.name) is self.maker:
            return self.name
        with suppress(TypeError):
            return importable_name(self.maker)
        return self.maker

    def to_plain(self) -> Any:
        """Raises TypeError where that would take code."""
        name = importable_name(self.stored_name)
        return {name: encode(self.arguments)} if self.arguments else name


def read_wrappers(given: Iterable[WrapperLike] | WrapperLike | None) -> list[Wrapper]:
    """Innermost first."""
    if given is None:
        return []
    return [Wrapper(each) for each in (given if isinstance(given, list | tuple) else [given])]  # type: ignore[arg-type]
