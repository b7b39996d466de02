"""How far a policy's behaviour is from the demonstrations, without the environment's reward."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from corgail_lightning.core.spaces import Space
from corgail_lightning.demos import Demonstrations
from corgail_lightning.inference.evaluation import Transition
from corgail_lightning.maths.distance import (
    kernel_distance,
    kernel_distance_error,
    network_distance,
)
from corgail_lightning.networks.actions import ActionCodec
from corgail_lightning.networks.features import FourierFeatures, Thumbnail, state_action_features
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.storage.checkpoints import ENTRY, weights_under

MAX_EPISODES = 64
MAX_STEPS = 8192
MAX_NETWORK_STEPS = 2048
CHUNK = 512


def thinned(count: int, limit: int) -> np.ndarray:
    """At most `limit` of `count` places, in order, and the same ones every time."""
    return np.sort(np.random.default_rng(0).permutation(count)[:limit])


class DistanceMeter:
    """R-distances between the transitions added since the last `measure` and the demonstrations."""

    def __init__(self, observations: Space, actions: Space, with_actions: bool) -> None:
        observations = observations.stacked(1)
        self.normaliser, self._codec = Normaliser(observations), ActionCodec(actions)
        self._thumbnail, self._with_actions = Thumbnail(observations), with_actions
        self._fourier = FourierFeatures(self._thumbnail.size + actions.size * with_actions)
        self._references: dict[str, Tensor] = {}
        self.means: dict[str, Tensor] = {}  # All that the kernel distance needs of each set.
        self._features: list[Tensor] = []
        self._episodes: list[np.ndarray] = []

    @classmethod
    def of_demos(
        cls, observations: Space, actions: Space, demos: Demonstrations
    ) -> "DistanceMeter":
        meter = cls(observations, actions, demos.actions is not None)
        meter.normaliser.fit(torch.from_numpy(demos.observations))
        sets = {"training": np.arange(len(demos))}
        return meter.measuring(meter.normaliser.state_dict(), demos, sets)

    def measuring(
        self, normaliser: Mapping[str, Any], demos: Demonstrations, sets: Mapping[str, np.ndarray]
    ) -> "DistanceMeter":
        """Take the state of a `normaliser`, and named `sets` of episodes to measure against."""
        self.normaliser.load_state_dict(normaliser)
        used = {name: demos.rows(episodes) for name, episodes in sets.items() if len(episodes)}
        self._references = {name: self._embed_rows(demos, rows) for name, rows in used.items()}
        self.means = {name: self._fourier(psi).mean(0) for name, psi in self._references.items()}
        return self

    def has_means(self, means: Mapping[str, Tensor]) -> bool:
        """Whether its demonstrations gave these, up to rounding."""
        return means.keys() == self.means.keys() and all(
            torch.allclose(mean, self.means[name], atol=1e-5) for name, mean in means.items()
        )

    @classmethod
    def of_checkpoint(cls, checkpoint: dict[str, Any]) -> "DistanceMeter | None":
        """Measures the kernel distance only. None for a run that had no demonstrations."""
        if "demo_features" not in (saved := checkpoint[ENTRY]):
            return None
        spaces = (Space.from_dict(saved["blueprint"][name]) for name in ("observations", "actions"))
        meter = cls(next(spaces), next(spaces), saved["demos_have_actions"])
        meter.normaliser.load_state_dict(weights_under(checkpoint, "agent.policy.normaliser."))
        meter.means = saved["demo_features"]
        return meter

    def _embed(self, observations: np.ndarray, actions: np.ndarray | None, rows: Any) -> Tensor:
        state = self._thumbnail(self.normaliser(torch.from_numpy(observations[rows])))
        if actions is None or not self._with_actions:
            return state_action_features(state)
        return state_action_features(state, self._codec(torch.from_numpy(actions[rows])))

    def _embed_rows(self, demos: Demonstrations, rows: np.ndarray) -> Tensor:
        rows = rows[thinned(len(rows), MAX_STEPS)]
        chunks = np.split(rows, range(CHUNK, len(rows), CHUNK))
        return torch.cat([self._embed(demos.observations, demos.actions, each) for each in chunks])

    def mean_features(self, demos: Demonstrations) -> Tensor:
        """The mean of g. The kernel distance is the Euclidean one between two of these."""
        return self._fourier(self._embed_rows(demos, np.arange(demos.steps))).mean(0)

    def add(self, transition: Transition) -> None:
        if (kept := transition.episodes < MAX_EPISODES).any():
            self._features.append(self._embed(transition.observation, transition.action, kept))
            self._episodes.append(transition.episodes[kept])

    @torch.autocast("cpu", enabled=False)
    def measure(self, with_network: bool) -> dict[str, float]:
        """The network class takes an optimisation, so it is measured only on request."""
        episodes = np.concatenate(self._episodes)
        rows = thinned(len(episodes), MAX_STEPS)
        agent = torch.cat(self._features)[rows]
        self._features, self._episodes = [], []
        fourier, results = self._fourier(agent), {}
        for name, mean in self.means.items():
            expert = mean[None]
            results[f"kernel_{name}"] = kernel_distance(fourier, expert)
            if name == "training":
                by_episode = torch.from_numpy(episodes[rows])
                results["kernel_error"] = kernel_distance_error(fourier, by_episode, expert)
            if with_network:
                reference = self._references[name]
                pair = (each[thinned(len(each), MAX_NETWORK_STEPS)] for each in (agent, reference))
                results[f"network_{name}"] = network_distance(next(pair), next(pair))
        for kind in ("kernel", "network"):
            if f"{kind}_held_out" in results:
                results[f"{kind}_gap"] = results[f"{kind}_held_out"] - results[f"{kind}_training"]
        return {f"r_distance/{name}": float(value) for name, value in results.items()}
