"""Cuts the keyboard MountainCar episodes down to their last 50 steps before the goal.

python examples/keyboard_endings.py keyboard/expert_demo.npy keyboard_endings.npz
"""

import sys

import numpy as np

GOAL, KEPT = 0.5, 50

if __name__ == "__main__":
    rows = np.load(sys.argv[1])  # [episode, step, (x, speed, the action that led there)]
    arrivals = (rows[..., 0] >= GOAL).argmax(1)
    print(f"The player's mean return is {-(arrivals + 1).mean():.1f}.")
    ends = np.stack([each[end - KEPT : end + 1] for each, end in zip(rows, arrivals, strict=True)])
    states, actions = ends[:, :-1, :2], ends[:, 1:, 2].astype(int)
    terminated = np.broadcast_to(np.arange(KEPT) == KEPT - 1, actions.shape)
    np.savez(sys.argv[2], observations=states, actions=actions, terminated=terminated)
