"""Playing whole episodes in a bounded number of simulators."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from corgail_lightning.envs import EnvSource, Pool, Step
from corgail_lightning.envs.source import Purpose, episode_seeds
from corgail_lightning.inference.predictors import Player, player_of

MAX_EPISODE_STEPS = 10_000  # For an environment that has no time limit of its own.


class Transition(NamedTuple):
    """One step of the episodes that are still going."""

    episodes: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    outcome: Step


def play(
    policy: Any,
    env: EnvSource,
    episodes: int,
    seed: int,
    deterministic: bool | None = None,
    purpose: Purpose = "evaluation",
) -> Iterator[Transition]:
    """Each episode has its seed and its environment before any is played, and is played to its end.

    So short episodes count no more than long ones, however many environments there are.
    """
    seeds, waiting = episode_seeds(seed, purpose, episodes), np.arange(episodes)
    longest = max(MAX_EPISODE_STEPS, env.time_limit or 0)
    # A function may keep state, so its episodes run one after another.
    wanted = episodes if hasattr(policy, "predict") else 1
    with env.lend(wanted, seed, purpose) as pool:
        lanes = min(wanted, pool.size)
        while len(waiting):  # Again only where an episode that never ended held up the next.
            own = [seeds[waiting[lane::lanes]].tolist() for lane in range(lanes)]
            pool.reseed(own + [[]] * (pool.size - lanes))
            begun = np.zeros(episodes, bool)
            player = player_of(policy, env, deterministic)
            for transition in _take_turns(player, pool, waiting, lanes, longest):
                begun[transition.episodes] = True
                yield transition
            waiting = waiting[~begun[waiting]]


def _take_turns(
    player: Player, pool: Pool, episodes: np.ndarray, lanes: int, longest: int
) -> Iterator[Transition]:
    """Environment i plays episodes i, i + lanes, and so on."""
    ids = np.arange(min(lanes, len(episodes)))
    turns, ages = ids.copy(), np.zeros_like(ids)
    observation, first = pool.reset()[ids], np.ones(len(ids), bool)
    while len(ids):
        action = player(observation, first, ids)
        step = pool.step(action, ids)
        ages += 1
        if step.idle is None:
            yield Transition(episodes[turns], observation, action, step)
        elif (real := ~step.idle).any():
            yield Transition(
                episodes[turns[real]], observation[real], action[real], step.rows(real)
            )
        observation, first = step.observation, step.first
        ages[first] = 0
        turns += lanes * (step.terminated | step.truncated)
        going = (turns < len(episodes)) & (ages < longest)
        if not going.all():
            ids, turns, ages = ids[going], turns[going], ages[going]
            observation, first = observation[going], first[going]
