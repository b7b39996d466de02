"""Scoring, recording or filming a policy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.options import check_number
from corgail_lightning.demos import Episode
from corgail_lightning.envs import EnvLike, EnvSource, Pool, WrapperLike
from corgail_lightning.envs.source import Purpose
from corgail_lightning.inference.playing import Transition, play
from corgail_lightning.inference.predictors import Controller, Player, Predictor, player_of
from corgail_lightning.inference.trained_policy import TrainedPolicy, check_spaces
from corgail_lightning.runtime.seeding import seeded

if TYPE_CHECKING:
    from corgail_lightning.inference.distance_meter import DistanceMeter

VIDEO_FRAMES = 400
VIDEO_FORMATS = (".gif", ".mp4")
SMALLEST_VIDEO = 256
LARGEST_VIDEO = 400


class Scores:
    """Each episode's return, highest reward, length and success, added up from transitions."""

    def __init__(self, episodes: int) -> None:
        self.returns = np.zeros(episodes)
        self.peaks = np.full(episodes, -np.inf)
        self.lengths = np.zeros(episodes, dtype=np.int64)
        self.successes = np.zeros(episodes, dtype=bool)
        self._reports_success = False

    def add(self, transition: Transition) -> None:
        self.returns[transition.episodes] += transition.outcome.reward
        np.maximum.at(self.peaks, transition.episodes, transition.outcome.reward)
        self.lengths[transition.episodes] += 1
        if (success := transition.outcome.success) is not None:
            self.successes[transition.episodes] |= success
            self._reports_success = True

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
            "peak_reward_mean": float(self.peaks.mean()),
            "length_mean": float(self.lengths.mean()),
        } | ({"success_rate": float(self.successes.mean())} if self._reports_success else {})


def in_words(summary: dict[str, float]) -> str:
    text = "Mean return {return_mean:.2f} over {episodes} episodes"
    text += (
        " (95% interval {return_low:.2f} to {return_high:.2f})." if summary["episodes"] > 1 else "."
    )
    text += " Success rate {success_rate:.0%}." * ("success_rate" in summary)
    for name in ("held_out", "training"):
        if (distance := summary.get(f"r_distance/kernel_{name}")) is not None:
            text += f" R-distance to the {name.replace('_', '-')} demonstrations: {distance:.3f}."
            break
    return text.format(**summary)


@contextmanager
def opened(
    policy: Any,
    env: EnvLike,
    env_kwargs: Mapping[str, Any] | None,
    wrappers: Sequence[WrapperLike] | None,
    num_envs: int | None = None,
) -> Iterator[EnvSource]:
    """A source for `policy` to play in. One that is given is left open, and as it was."""
    source = EnvSource.to_play_in(env, env_kwargs, wrappers)
    bound = source.parallel
    try:
        if source is not env and isinstance(policy, TrainedPolicy):
            check_spaces(policy.blueprint, source.observations, source.actions)
        if num_envs is not None:
            source.parallel = check_number("num_envs", num_envs, 1)
            if source.fixed_size not in (None, num_envs):
                raise UserError(f"The environment holds {source.fixed_size}; leave num_envs unset.")
        yield source
    finally:
        source.parallel = bound
        if source is not env:
            source.close()


def evaluate(
    policy: Predictor | Controller,
    env: EnvLike,
    episodes: int = 100,
    seed: int = 0,
    deterministic: bool | None = None,
    meter: "DistanceMeter | None" = None,
    with_network: bool = False,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperLike] | None = None,
    num_envs: int | None = None,
) -> dict[str, float]:
    """Statistics of the return, and `success_rate` where the environment reports success.

    Args:
        policy: Anything with Stable-Baselines3's `predict`, or a function of one observation.
        env: Whatever training takes, or a single Gymnasium environment.
        deterministic: Unset, our policies play in their own way, and others without noise.
        meter: Adds the R-distances; `with_network`, those of the network class too.
        num_envs: The most simulators to open; 32 if unset.
    """
    episodes, seed = check_number("episodes", episodes, 1), check_number("seed", seed, 0)
    scores = Scores(episodes)
    with seeded(seed), opened(policy, env, env_kwargs, wrappers, num_envs) as source:
        for transition in play(policy, source, episodes, seed, deterministic):
            scores.add(transition)
            if meter:
                meter.add(transition)
    return scores.summary() | (meter.measure(with_network) if meter else {})


def record(
    policy: Predictor | Controller,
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
            reached = outcome.reached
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
    player = player_of(policy, env, deterministic)
    with seeded(seed), closing(env.pool(1, seed, "video")) as pool:
        frames = np.stack(list(islice(_frames(player, pool), VIDEO_FRAMES)))
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".gif":
        imageio.imwrite(path, frames, plugin="pillow", duration=50, loop=0)
    else:
        imageio.imwrite(path, frames, plugin="pyav", codec="libx264", fps=20)


def _frames(player: Player, pool: Pool) -> Iterator[np.ndarray]:
    observation, first, ids = pool.reset(), np.ones(1, bool), np.arange(1)
    while True:
        frame = pool.render()
        zoom, stride = max(1, SMALLEST_VIDEO // len(frame)), math.ceil(len(frame) / LARGEST_VIDEO)
        frame = frame[::stride, ::stride].repeat(zoom, 0).repeat(zoom, 1)
        yield frame[: frame.shape[0] // 2 * 2, : frame.shape[1] // 2 * 2]  # H.264 needs even sizes.
        step = pool.step(player(observation, first, ids), ids)
        observation, first = step.observation, step.first
