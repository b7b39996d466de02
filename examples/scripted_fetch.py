"""A scripted demonstrator for FetchPickAndPlace. docs/data.md has the command that records it."""

import numpy as np

OPEN, CLOSED = 1, -1
GAIN = 10


def act(seen: dict[str, np.ndarray]) -> np.ndarray:
    state = seen["observation"]
    hand, block, holding = state[:3], state[3:6], state[9:11].sum() <= 0.06
    gap = block - hand
    if np.linalg.norm(gap[:2]) > 0.015:
        move, grip = np.add(gap, [0, 0, 0.05]), OPEN
    elif holding:
        move, grip = seen["desired_goal"] - block, CLOSED
    else:
        move, grip = gap, OPEN if abs(gap[2]) > 0.012 else CLOSED
    return np.append(GAIN * move, grip).clip(-1, 1).astype(np.float32)
