"""Any policy or controller, as something that acts on the rows that a pool gives."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.scales import float32_within
from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.restarting import on_host, row_of
from corgail_lightning.inference.trained_policy import TrainedPolicy


class Predictor(Protocol):
    """Stable-Baselines3's `predict`."""

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: Any = False,
    ) -> tuple[np.ndarray, Any]: ...


Controller = Callable[[Any], Any]  # From one observation to one action.


class Player(Protocol):
    """Plays one batch of environments, and keeps the policy's memory of each."""

    def __call__(self, observation: np.ndarray, first: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The actions of the environments `rows`. They are among those of the call before."""


def player_of(policy: Any, env: EnvSource, deterministic: bool | None) -> Player:
    """With `deterministic` unset, our policies play in their own way, and others without noise."""
    if isinstance(policy, TrainedPolicy):
        return _Trained(policy, env, deterministic)
    if hasattr(policy, "predict"):
        return _Foreign(policy, env, deterministic is None or deterministic)
    if callable(policy):
        return _Function(policy, env)
    raise UserError(
        "A policy must have Stable-Baselines3's `predict`, or be a function from one observation "
        f"to one action, not {type(policy).__name__}. A run is opened with load_policy."
    )


class _Trained:
    def __init__(self, policy: TrainedPolicy, env: EnvSource, deterministic: bool | None) -> None:
        self._policy, self._env, self._deterministic = policy, env, deterministic
        actions, self._bounds = env.actions, None
        if policy.blueprint.actions.inferred and not actions.discrete:  # It never met the bounds.
            self._bounds = [end.reshape(actions.shape) for end in float32_within(*actions.bounds)]
        self._state: Any = None
        self._rows = np.empty(0, int)

    def __call__(self, observation: np.ndarray, first: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._state is not None and len(rows) < len(self._rows):
            kept = np.isin(self._rows, rows)
            self._state = tuple(part[kept] for part in self._state)
        self._rows = rows
        seen = self._env.observations.unpack(observation)  # The policy may pack it otherwise.
        action, self._state = self._policy.predict(seen, self._state, first, self._deterministic)
        return action if self._bounds is None else action.clip(*self._bounds)


class _Foreign:
    """Its state may have any layout, so it always sees the whole batch."""

    def __init__(self, policy: Predictor, env: EnvSource, deterministic: bool) -> None:
        self._policy, self._env, self._deterministic = policy, env, deterministic
        self._state: Any = None
        self._batch: np.ndarray | None = None
        self._normalise = _normaliser(policy, env)

    def __call__(self, observation: np.ndarray, first: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._batch is None:
            self._batch, self._rows = observation.copy(), rows
        places, starts = np.searchsorted(self._rows, rows), np.zeros(len(self._batch), bool)
        self._batch[places], starts[places] = observation, first
        seen = self._normalise(self._env.observations.unpack(self._batch.copy()))
        actions, self._state = self._policy.predict(
            seen, state=self._state, episode_start=starts, deterministic=self._deterministic
        )
        return _as_actions(on_host(actions), len(starts), self._env)[places]


def _normaliser(policy: Any, env: EnvSource) -> Callable[[Any], Any]:
    """A Stable-Baselines3 model that learned through VecNormalize expects its units."""
    statistics = getattr(policy, "get_vec_normalize_env", lambda: None)()
    if statistics is None or env.normalised:
        return lambda observation: observation
    return statistics.normalize_obs


class _Function:
    def __init__(self, controller: Controller, env: EnvSource) -> None:
        self._controller, self._env = controller, env

    def __call__(self, observation: np.ndarray, first: np.ndarray, rows: np.ndarray) -> np.ndarray:
        batch = self._env.observations.unpack(observation.copy())
        actions = (on_host(self._controller(row_of(batch, row))) for row in range(len(observation)))
        return np.concatenate([_as_actions(action, 1, self._env) for action in actions])


def _as_actions(given: Any, count: int, env: EnvSource) -> np.ndarray:
    try:
        if given is None:  # NumPy would make NaN of it.
            raise TypeError
        return np.array(given, env.actions.dtype).reshape(count, *env.actions.shape)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"The controller returned {given!r}, not an action of {env.action_space}."
        ) from error
