"""Records three flawed LunarLander sets for `experiments/flawed`, from Gymnasium's controller."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic

EPISODES = 20
SLIPS = 0.25  # The share of a noisy player's actions that are random.
PAUSES, PAUSE_STEPS, NOTHING = 0.02, 8, 0
FAILS_EVERY = 3  # In these episodes, every action is random.


def record(flaw: str) -> dict[str, np.ndarray]:
    env, random, steps = gym.make("LunarLander-v3"), np.random.default_rng(0), []
    for episode in range(EPISODES):
        seen, _ = env.reset(seed=10_000 + episode)
        slips = {"noisy": SLIPS, "failed": episode % FAILS_EVERY == 0}.get(flaw, 0)
        done, paused = False, 0
        while not done:
            paused = PAUSE_STEPS if flaw == "paused" and random.random() < PAUSES else paused - 1
            action = random.integers(4) if random.random() < slips else heuristic(env, seen)
            action = NOTHING if paused > 0 else action
            after, reward, terminated, truncated, _ = env.step(action)
            steps.append((seen, action, reward, terminated, truncated))
            seen, done = after, terminated or truncated
    names = "observations", "actions", "rewards", "terminals", "timeouts"
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


if __name__ == "__main__":
    for flaw in ("noisy", "paused", "failed"):
        np.savez(f"lander_{flaw}.npz", **record(flaw))
