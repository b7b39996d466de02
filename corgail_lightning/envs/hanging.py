"""A pendulum that starts at rest at the bottom, and two experts that swing it up opposite sides."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

START_SPREAD = 0.02
EXPERT_NOISE = 0.2
MAX_TORQUE = 2.0
GRAVITY = 15.0  # The angular acceleration when level.
UPRIGHT = 0.9  # A cosine.


class HangingPendulum(PendulumEnv):
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed, options={"x_init": START_SPREAD, "y_init": START_SPREAD})
        angle, speed = self.state = self.state + np.array([np.pi, 0.0])
        return np.array([np.cos(angle), np.sin(angle), speed], np.float32), {}


def arrival_sides(observations: np.ndarray) -> np.ndarray:
    """For [episodes, time, 3], the side that each first comes upright from: 1, -1, or 0 if none."""
    upright = observations[..., 0] > UPRIGHT
    arrival = observations[np.arange(len(observations)), upright.argmax(1)]
    return np.sign(arrival[:, 1]) * upright.any(1)


class SwingExperts:
    """The demonstrators, with the `predict` of a policy. Odd environments mirror even ones."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)

    def predict(
        self,
        observation: np.ndarray,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        cosine, sine, speed = observation.T
        first_push = 1 - 2 * (np.arange(len(observation)) % 2)
        starting = state is None or (episode_start is not None and episode_start)
        direction = np.where(starting, first_push, np.sign(speed))
        missing_energy = GRAVITY * (1 - cosine) - speed**2 / 2
        balancing = -10 * np.arctan2(sine, cosine) - 2 * speed
        torque = np.where(cosine > UPRIGHT, balancing, direction * missing_energy)
        torque = torque.clip(-MAX_TORQUE, MAX_TORQUE)
        if not deterministic:
            torque += self._random.normal(0, EXPERT_NOISE, len(torque))
        return torque.clip(-MAX_TORQUE, MAX_TORQUE).astype(np.float32)[:, None], (first_push,)
