"""Playing whole episodes, to score, record or film a policy."""

import math
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from scipy.special import stdtrit

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos import Episode
from corgail_lightning.envs import EnvSource, Pool, Step
from corgail_lightning.envs.source import Purpose
from corgail_lightning.runtime.seeding import seeded

if TYPE_CHECKING:
    from corgail_lightning.inference.distance_meter import DistanceMeter

MAX_EPISODE_STEPS = 10_000  # For an environment that has no time limit of its own.
MAX_PARALLEL_EPISODES = 512
VIDEO_FRAMES = 400
VIDEO_FORMATS = (".gif", ".mp4")
SMALLEST_VIDEO = 256
LARGEST_VIDEO = 400


class Predictor(Protocol):
    def predict(
        self,
        observation: np.ndarray,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: Any = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]: ...


class Transition(NamedTuple):
    """One step of the episodes that are still going."""

    episodes: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    outcome: Step


def play(
    policy: Predictor,
    env: EnvSource,
    episodes: int,
    seed: int,
    deterministic: bool | None = None,
    purpose: Purpose = "evaluation",
) -> Iterator[Transition]:
    """One episode in each environment, to its end, so that short episodes count no more."""
    for offset in range(0, episodes, MAX_PARALLEL_EPISODES):
        count = min(episodes - offset, MAX_PARALLEL_EPISODES)
        with closing(env.pool(count, seed + (offset << 20), purpose)) as pool:
            ids, observation, state = np.arange(count), pool.reset(), None
            for _ in range(env.time_limit or MAX_EPISODE_STEPS):
                action, state = policy.predict(observation, state, deterministic=deterministic)
                step = pool.step(action, ids)
                yield Transition(offset + ids, observation, action, step)
                going = ~(step.terminated | step.truncated)
                if not going.any():
                    break
                ids, observation = ids[going], step.observation[going]
                state = tuple(part[going] for part in state)


class Scores:
    """Each episode's return and length, added up from transitions."""

    def __init__(self, episodes: int) -> None:
        self.returns = np.zeros(episodes)
        self.lengths = np.zeros(episodes, dtype=np.int64)

    def add(self, transition: Transition) -> None:
        self.returns[transition.episodes] += transition.outcome.reward
        self.lengths[transition.episodes] += 1

    def summary(self) -> dict[str, float]:
        count = len(self.returns)
        mean, spread = float(self.returns.mean()), float(self.returns.std(ddof=min(1, count - 1)))
        error = spread / math.sqrt(count)
        margin = float(stdtrit(max(1, count - 1), 0.975)) * error
        return {
            "episodes": count,
            "return_mean": mean,
            "return_std": spread,
            "return_standard_error": error,
            "return_low": mean - margin,
            "return_high": mean + margin,
            "length_mean": float(self.lengths.mean()),
        }


def in_words(summary: dict[str, float]) -> str:
    text = "Mean return {return_mean:.2f} over {episodes} episodes"
    text += (
        " (95% interval {return_low:.2f} to {return_high:.2f})." if summary["episodes"] > 1 else "."
    )
    for name in ("held_out", "training"):
        if (distance := summary.get(f"r_distance/kernel_{name}")) is not None:
            text += f" R-distance to the {name.replace('_', '-')} demonstrations: {distance:.3f}."
            break
    return text.format(**summary)


def evaluate(
    policy: Predictor,
    env: EnvSource,
    episodes: int,
    seed: int = 0,
    deterministic: bool | None = None,
    meter: "DistanceMeter | None" = None,
    with_network: bool = False,
) -> dict[str, float]:
    """Statistics of the return and, given a `meter`, the R-distances."""
    scores = Scores(episodes)
    with seeded(seed):
        for transition in play(policy, env, episodes, seed, deterministic):
            scores.add(transition)
            if meter:
                meter.add(transition)
    return scores.summary() | (meter.measure(with_network) if meter else {})


def record(
    policy: Predictor,
    env: EnvSource,
    episodes: int,
    seed: int = 0,
    deterministic: bool | None = None,
    purpose: Purpose = "recording",
) -> list[Episode]:
    """Whole episodes. By default they are played on training levels, as demonstrations must be."""
    steps: list[list[tuple[np.ndarray, ...]]] = [[] for _ in range(episodes)]
    endings: dict[int, tuple[np.ndarray, bool]] = {}
    with seeded(seed):
        for ids, observation, action, outcome in play(
            policy, env, episodes, seed, deterministic, purpose
        ):
            reached = outcome.observation.copy()
            reached[outcome.terminated | outcome.truncated] = outcome.final_observation
            for row, episode in enumerate(ids):
                steps[episode].append((observation[row], action[row], outcome.reward[row]))
                endings[episode] = reached[row].copy(), bool(outcome.terminated[row])
    recorded = []
    for episode, (final, terminated) in sorted(endings.items()):
        observations, actions, rewards = zip(*steps[episode], strict=True)
        recorded.append(
            Episode(
                env.observations.unpack(np.stack([*observations, final])),
                np.stack(actions),
                np.stack(rewards),
                terminated,
            )
        )
    return recorded


def film(
    policy: Predictor, env: EnvSource, path: Path, seed: int = 0, deterministic: bool | None = None
) -> None:
    """Write a GIF or MP4 of consecutive evaluation episodes."""
    import imageio.v3 as imageio

    if path.suffix.lower() not in VIDEO_FORMATS:
        raise UserError(f"A video's name must end in {' or '.join(VIDEO_FORMATS)}: {path}")
    if not env.renders:
        raise UserError(f"{env.name} cannot be filmed: it has no rgb_array render mode.")
    with seeded(seed), closing(env.pool(1, seed, "video")) as pool:
        frames = np.stack(list(islice(_frames(policy, pool, deterministic), VIDEO_FRAMES)))
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".gif":
        imageio.imwrite(path, frames, plugin="pillow", duration=50, loop=0)
    else:
        imageio.imwrite(path, frames, plugin="pyav", codec="libx264", fps=20)


def _frames(policy: Predictor, pool: Pool, deterministic: bool | None) -> Iterator[np.ndarray]:
    observation, state, start = pool.reset(), None, None
    while True:
        frame = pool.render()
        zoom, stride = max(1, SMALLEST_VIDEO // len(frame)), math.ceil(len(frame) / LARGEST_VIDEO)
        frame = frame[::stride, ::stride].repeat(zoom, 0).repeat(zoom, 1)
        yield frame[: frame.shape[0] // 2 * 2, : frame.shape[1] // 2 * 2]  # H.264 needs even sizes.
        action, state = policy.predict(observation, state, start, deterministic)
        step = pool.step(action, np.arange(1))
        observation, start = step.observation, step.terminated | step.truncated
