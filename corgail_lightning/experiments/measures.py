"""What an experiment can measure in a finished run. Each measure gives the rows of one table."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from corgail_lightning import runs
from corgail_lightning.core.errors import UserError
from corgail_lightning.demos import Demonstrations, fit_to_environment, load_demos
from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.circle import circle_distances, circle_report
from corgail_lightning.envs.hanging import arrival_sides
from corgail_lightning.inference.distance_meter import DistanceMeter
from corgail_lightning.inference.evaluation import evaluate, record
from corgail_lightning.inference.trained_policy import TrainedPolicy, policy_from_checkpoint
from corgail_lightning.networks.actions import squashed_log_density
from corgail_lightning.runtime.seeding import seeded
from corgail_lightning.storage.checkpoints import read_checkpoint, require_trusted

Rows = list[dict[str, Any]]

CURVE_POINTS = 25
SAMPLING_DRAWS = 200
MODE_EPISODES, CIRCLE_PATHS = 300, 12
MEDIATOR_EPISODES, MEDIATOR_STEPS = 32, 60


def stored_env(checkpoint: dict[str, Any], **env_kwargs: Any) -> EnvSource:
    """The run's own environment, with its wrappers. The caller closes it."""
    saved = checkpoint["hyper_parameters"]
    if saved["env"] is None:
        raise UserError("A measure needs the run's environment, but the run names none.")
    require_trusted(checkpoint, "env", "env_kwargs", "wrappers")
    env = EnvSource(saved["env"], saved["env_kwargs"] | env_kwargs, saved.get("wrappers"))
    env.parallel = saved["rollout"]["num_envs"]  # As in the run's own evaluations.
    return env


@contextmanager
def _open(checkpoint_path: Path, **env_kwargs: Any) -> Iterator[tuple[TrainedPolicy, EnvSource]]:
    checkpoint = read_checkpoint(checkpoint_path)
    with closing(stored_env(checkpoint, **env_kwargs)) as env:
        yield policy_from_checkpoint(checkpoint), env


def _stored_demos(saved: dict[str, Any]) -> Demonstrations:
    """All that the run could draw on."""
    episodes = saved.get("demo_episodes")
    return load_demos(saved["demos"], None, saved["demo_columns"], episodes=episodes)


def _summary(run_dir: Path) -> dict[str, Any]:
    return json.loads((run_dir / runs.SUMMARY).read_bytes())


def summary(run_dir: Path) -> Rows:
    """The last checkpoint's results."""
    names = ("env_steps", "demo_return_mean", "eval/return_mean", "eval/return_standard_error")
    rates = ("eval/success_rate", "export/success_rate", "export/return_mean")
    starts = (*names, *rates, "finished", "r_distance/", "held_out/")
    return [{key: value for key, value in _summary(run_dir).items() if key.startswith(starts)}]


def selection(run_dir: Path) -> Rows:
    """The true return of best.ckpt beside that of last.ckpt, on the same episodes."""
    found = _summary(run_dir)
    if "eval/return_mean" not in found or found["best_round"] is None:
        return []
    best = last = found["eval/return_mean"]
    if found["best_round"] != found["round"]:
        with _open(run_dir / runs.BEST) as (policy, env):
            best = evaluate(policy, env, found["eval/episodes"])["return_mean"]
    return [{"best_at": found["best_round"] / found["round"], "best": best, "last": last}]


def evaluations(run_dir: Path) -> Rows:
    """Return, success and R-distance at each evaluation."""
    names = ("env_steps", "eval/return_mean", "eval/success_rate", "r_distance/kernel_training")
    rows = [row for row in runs.read_metrics(run_dir) if "eval/return_mean" in row]
    return [{name: row[name] for name in names if name in row} for row in rows]


def _curves(*names: str) -> Callable[[Path], Rows]:
    """Logged metrics, averaged over equal parts of the run."""

    def measure(run_dir: Path) -> Rows:
        rows, table = runs.read_metrics(run_dir), []
        for part in np.array_split(np.arange(len(rows)), min(CURVE_POINTS, len(rows))):
            point = {name: rows[part[-1]][name] for name in ("round", "env_steps")}
            for name in names:
                if values := [rows[index][name] for index in part if name in rows[index]]:
                    point[name] = float(np.mean(values))
            table.append(point)
        return table

    return measure


def sampling(run_dir: Path) -> Rows:
    """The sampling error of as many episodes as the run trained on, in the kernel R-distance.

    It bounds the generalisation gap of every policy, which is how Theorem 1 of Chen et al. is
    proved. A run sees one draw of episodes; this averages over many, with replacement.
    """
    checkpoint = read_checkpoint(run_dir)
    demos = _stored_demos(checkpoint["hyper_parameters"])
    with closing(stored_env(checkpoint)) as env:
        source = fit_to_environment(demos, env, checks=False)
    meter = DistanceMeter.of_demos(env.observations, env.actions, source)
    means = torch.stack([meter.mean_features(source[i : i + 1]) for i in range(len(source))])
    lengths, count = torch.from_numpy(source.lengths).float(), _summary(run_dir)["demos"]
    with seeded(0):
        draws = torch.randint(len(source), (SAMPLING_DRAWS, count))
    shares = lengths[draws] / lengths[draws].sum(1, keepdim=True)
    errors = (shares[..., None] * means[draws]).sum(1) - lengths @ means / lengths.sum()
    return [{"steps": count * float(lengths.mean()), "error": float(errors.norm(dim=1).mean())}]


def _played(run_dir: Path, episodes: int, style: int | None = None) -> np.ndarray:
    """Observations, [episodes, time, size], in a task whose episodes have one length."""
    with _open(run_dir / runs.LAST) as (policy, env):
        policy.style = style
        played = record(policy, env, episodes, purpose="evaluation")
    return np.stack([episode.observations[1:] for episode in played])


def _circle_paths(run_dir: Path, episodes: int) -> np.ndarray:
    return _played(run_dir, episodes)[..., -2:]


def circles(run_dir: Path) -> Rows:
    return [circle_report(_circle_paths(run_dir, MODE_EPISODES))]


def _nearest_circles(observations: np.ndarray) -> np.ndarray:
    return circle_distances(observations[..., -2:]).mean(1).argmin(1)


# For scoring only: each mixture task's true mode of an episode, and the modes that there are.
_MODES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], list[int]]] = {
    "corgail/CircleWorld-v0": (_nearest_circles, [0, 1, 2]),
    "corgail/HangingPendulum-v0": (arrival_sides, [-1, 1]),
}


def modes(run_dir: Path) -> Rows:
    """The rarest mode's share, and how often a pinned style gives its demonstrations' mode."""
    checkpoint = read_checkpoint(run_dir / runs.LAST)
    saved, styles = checkpoint["hyper_parameters"], policy_from_checkpoint(checkpoint).styles
    if saved["env"] not in _MODES:
        return []
    mode_of, known = _MODES[saved["env"]]
    demos, free = _stored_demos(saved), _played(run_dir, MODE_EPISODES)
    shown = mode_of(demos.observations.reshape(len(demos), -1, demos.observations.shape[-1]))
    obeyed = 0.0
    for number, style in enumerate(styles):
        pinned = _played(run_dir, MODE_EPISODES // 3, number) if len(styles) > 1 else free
        obeyed += style.share * np.mean(mode_of(pinned)[:, None] == shown[style.episodes])
    row = {"rarest": min(np.mean(mode_of(free) == mode) for mode in known), "obeyed": obeyed}
    return [row | (circle_report(free[..., -2:]) if mode_of is _nearest_circles else {})]


def paths(run_dir: Path) -> Rows:
    return [
        {"episode": episode, "x": float(x), "y": float(y)}
        for episode, path in enumerate(_circle_paths(run_dir, CIRCLE_PATHS))
        for x, y in path[::4]
    ]


@torch.no_grad()
def mediator(run_dir: Path) -> Rows:
    """Fig. 3: the mediator's expected log-likelihood along easy and hard episodes, and its change.

    The expectation over codes shows how the mediator responds to the state; the log-likelihood of
    one sampled code would mostly show sampling noise.
    """
    rows = []
    for mode in ("easy", "hard"):
        with _open(run_dir / runs.LAST, distribution_mode=mode) as (policy, env):
            agent = policy.agents[0]
            if agent.mediator is None:
                return []
            played = record(policy, env, MEDIATOR_EPISODES, purpose="evaluation")
        table = np.full((MEDIATOR_EPISODES, MEDIATOR_STEPS + 1), np.nan)
        with seeded(0):
            noise = torch.randn(1024, 1, agent.blueprint.code_size)
        for index, episode in enumerate(played):
            steps = min(len(episode.actions) - 1, table.shape[1])
            features = agent.policy.features(torch.from_numpy(episode.observations[1 : steps + 1]))
            previous = agent.policy.codec(torch.from_numpy(episode.actions[:steps]))
            mean, log_std = agent.mediator(features, previous)
            densities = squashed_log_density(mean + noise * log_std.exp(), mean, log_std)
            table[index, :steps] = densities.mean(0).numpy()
        changes = np.diff(table)
        rows += [
            {
                "mode": mode,
                "step": int(step) + 1,
                "log_likelihood": np.nanmean(table[:, step]),
                "change": np.nanmean(changes[:, step]),
                "absolute_change": np.nanmean(np.abs(changes[:, step])),
            }
            for step in np.flatnonzero(np.isfinite(changes).any(axis=0))
        ]
    return rows


MEASURES: dict[str, Callable[[Path], Rows]] = {
    "summary": summary,
    "selection": selection,
    "evaluations": evaluations,
    "curves": _curves("train/return_mean"),
    "equilibrium": _curves(
        "game/equilibrium_gap", "game/discriminator_regret", "game/policy_regret"
    ),
    "gradients": _curves("discriminator/projected_gradient_norm", "policy/gradient_norm"),
    "sampling": sampling,
    "circles": circles,
    "modes": modes,
    "paths": paths,
    "mediator": mediator,
}
