"""How far a policy's behaviour is from the demonstrations, without the environment's reward."""

import numpy as np
import torch
from torch import Tensor

from corgail_lightning.demos import Demonstrations
from corgail_lightning.evaluation import Transition
from corgail_lightning.game.distance import (
    kernel_distance,
    kernel_distance_error,
    network_distance,
)
from corgail_lightning.networks.actions import ActionCodec
from corgail_lightning.networks.encoders import Normaliser
from corgail_lightning.networks.features import FourierFeatures, Thumbnail, state_action_features
from corgail_lightning.networks.spaces import Space

MAX_EPISODES = 64
MAX_STEPS = 8192
MAX_NETWORK_STEPS = 2048
CHUNK = 512


def _thin(count: int, limit: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:limit])


class DistanceMeter:
    """R-distances between the transitions added since `reset` and the demonstrations."""

    def __init__(
        self,
        observations: Space,
        actions: Space,
        training: Demonstrations,
        held_out: Demonstrations | None,
    ) -> None:
        self._normaliser, self._codec = Normaliser(observations), ActionCodec(actions)
        self._normaliser.fit(torch.from_numpy(training.observations))
        self._thumbnail = Thumbnail(observations)
        self._fourier = FourierFeatures(self._thumbnail.size + actions.size)
        sets = {"training": training, "held_out": held_out}
        self._references = {name: self._embed_demos(d) for name, d in sets.items() if d is not None}
        self.reset()

    def _embed(self, observation: np.ndarray, action: np.ndarray) -> Tensor:
        state = self._thumbnail(self._normaliser(torch.from_numpy(observation)))
        return state_action_features(state, self._codec(torch.from_numpy(action)))

    def _embed_demos(self, demos: Demonstrations) -> Tensor:
        rows = _thin(len(demos.actions), MAX_STEPS)
        chunks = np.split(rows, range(CHUNK, len(rows), CHUNK))
        return torch.cat([self._embed(demos.observations[c], demos.actions[c]) for c in chunks])

    def mean_features(self, demos: Demonstrations) -> Tensor:
        """The mean of g. The kernel distance is the Euclidean one between two of these."""
        return self._fourier(self._embed_demos(demos)).mean(0)

    def reset(self) -> None:
        self._features: list[Tensor] = []
        self._episodes: list[np.ndarray] = []

    def add(self, transition: Transition) -> None:
        if (kept := transition.episodes < MAX_EPISODES).any():
            self._features.append(
                self._embed(transition.observation[kept], transition.action[kept])
            )
            self._episodes.append(transition.episodes[kept])

    def measure(self, with_network: bool) -> dict[str, float]:
        """The network class takes an optimisation, so it is measured only on request."""
        episodes = np.concatenate(self._episodes)
        rows = _thin(len(episodes), MAX_STEPS)
        agent = torch.cat(self._features)[rows]
        fourier, results = self._fourier(agent), {}
        for name, reference in self._references.items():
            expert = self._fourier(reference)
            results[f"kernel_{name}"] = kernel_distance(fourier, expert)
            if name == "training":
                by_episode = torch.from_numpy(episodes[rows])
                results["kernel_error"] = kernel_distance_error(fourier, by_episode, expert)
            if with_network:
                pair = (each[_thin(len(each), MAX_NETWORK_STEPS)] for each in (agent, reference))
                results[f"network_{name}"] = network_distance(next(pair), next(pair))
        for kind in ("kernel", "network"):
            if f"{kind}_held_out" in results:
                results[f"{kind}_gap"] = results[f"{kind}_held_out"] - results[f"{kind}_training"]
        return {f"r_distance/{name}": float(value) for name, value in results.items()}
