"""A room with one wall, which can be moved to see what a learned reward carries over."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np

GOAL = np.array([0.0, 0.6])
SPEED, DOOR, THICKNESS = 0.08, 0.4, 0.05
_SIDES = {"left": -1.0, "right": 1.0}


class Maze(gym.Env[np.ndarray, np.ndarray]):
    """A point in the square from -1 to 1. Its action is a velocity, and its observation its place.

    It starts anywhere below a wall along y = 0, and the goal is above.
    The reward is minus the distance to the goal.

    Args:
        door: The side on which the wall stops, 0.4 past the middle.
    """

    def __init__(self, door: Literal["left", "right"] = "right") -> None:
        self._side = _SIDES[door]
        self.observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = self.np_random.uniform([-1, -1], [1, -0.2])
        return self._place.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        for axis in range(2):  # One at a time, so that it slides along a wall.
            place = self._place.copy()
            place[axis] = min(1, max(-1, place[axis] + SPEED * min(1, max(-1, action[axis]))))
            if abs(place[1]) > THICKNESS or place[0] * self._side > DOOR:
                self._place = place
        reward = -float(np.hypot(*(self._place - GOAL)))
        return self._place.astype(np.float32), reward, False, False, {}


def _through(side: float, place: np.ndarray) -> np.ndarray:
    beside, past = place[0] * side > DOOR, place[1] > THICKNESS
    aim = GOAL if past else np.array([side * (DOOR + 0.03), THICKNESS * (2 if beside else -1.2)])
    step = (aim - place) / SPEED
    return (step / max(1, np.abs(step).max())).astype(np.float32)


def by_the_right(place: np.ndarray) -> np.ndarray:
    """The demonstrator."""
    return _through(1, place)


def by_the_left(place: np.ndarray) -> np.ndarray:
    """The expert of the maze whose wall was moved."""
    return _through(-1, place)
