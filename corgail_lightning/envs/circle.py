"""The circle world: three experts leave one origin on three different circles."""

from typing import Any

import gymnasium as gym
import numpy as np

# Centre x, centre y and radius. All three pass through the origin, along the x axis.
CIRCLES = np.array([[0.0, 10.0, 10.0], [0.0, -10.0, 10.0], [0.0, 20.0, 20.0]])
HISTORY = 5
TURN_PER_UNIT = 0.1
MAX_ACTION = 3.0
EXPERT_NOISE = 0.2


def circle_distances(positions: np.ndarray) -> np.ndarray:
    """The distance to each circle: [..., 2] to [..., 3]."""
    radii = np.linalg.norm(positions[..., None, :] - CIRCLES[:, :2], axis=-1)
    return np.abs(radii - CIRCLES[:, 2])


def circle_report(paths: np.ndarray) -> dict[str, float]:
    """Assigns each of [episodes, time, 2] to the circle that is nearest over the whole episode."""
    distances = circle_distances(paths).mean(axis=1)
    shares = np.bincount(distances.argmin(axis=1), minlength=len(CIRCLES)) / len(paths)
    return {
        "circle_distance": float(distances.min(axis=1).mean()),
        **{f"circle_share_{index}": float(share) for index, share in enumerate(shares)},
    }


class CircleWorld(gym.Env[np.ndarray, np.ndarray]):
    """A point at unit speed, whose action turns its heading.

    The observation is its last five positions, oldest first, flattened. The reward, which is only
    for reporting, is minus the distance to the nearest circle.

    Args:
        random_start: Start anywhere on a circle, and not at the origin.
    """

    def __init__(self, random_start: bool = False) -> None:
        self.random_start = random_start
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 * HISTORY,), np.float32)
        self.action_space = gym.spaces.Box(-MAX_ACTION, MAX_ACTION, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._heading, position = 0.0, np.zeros(2)
        if self.random_start:
            centre_y = self.np_random.choice(CIRCLES[:, 1])
            self._heading = self.np_random.uniform(0, 2 * np.pi)
            position = centre_y * np.array([np.sin(self._heading), 1 - np.cos(self._heading)])
        # It arrives in a straight line, so the history shows the heading but not the circle.
        self._positions = position - np.arange(HISTORY)[::-1, None] * self._direction()
        return self._positions.astype(np.float32).ravel(), {}

    def _direction(self) -> np.ndarray:
        return np.array([np.cos(self._heading), np.sin(self._heading)])

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._heading += TURN_PER_UNIT * min(max(float(action[0]), -MAX_ACTION), MAX_ACTION)
        position = self._positions[-1] + self._direction()
        self._positions = np.vstack([self._positions[1:], position])
        reward = -float(circle_distances(position).min())
        return self._positions.astype(np.float32).ravel(), reward, False, False, {}


class CircleExperts:
    """The demonstrators, with the `predict` of a policy. Environment i follows circle i mod 3."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)

    def predict(
        self,
        observation: np.ndarray,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        state = state or (np.arange(len(observation)) % len(CIRCLES),)
        _, centre_y, radius = CIRCLES[state[0]].T
        points = observation[:, 0::2] + 1j * observation[:, 1::2]
        offset = points[:, -1] - 1j * centre_y
        # Along the chord to the circle's next point, bent inwards or outwards to undo any drift.
        bend = np.pi / 2 + 0.5 / radius + np.arctan(0.5 * (np.abs(offset) - radius))
        wanted = offset * np.exp(1j * np.sign(centre_y) * bend)
        action = np.angle(wanted / (points[:, -1] - points[:, -2])) / TURN_PER_UNIT
        if not deterministic:
            action += self._random.normal(0, EXPERT_NOISE, len(action))
        return action.clip(-MAX_ACTION, MAX_ACTION).astype(np.float32)[:, None], state
