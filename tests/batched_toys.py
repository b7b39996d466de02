"""One small task, in each library's batched form."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

SIZE, LIMIT = 3, 4


class Walk(gym.Env):
    """Observes its steps and the sum of its actions. A sum of 3 ends it, and 2 is a success."""

    observation_space = gym.spaces.Box(0, 100, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state += [1, int(action)]
        total = self.state[1]
        return self.state.copy(), float(total), bool(total == 3), False, {"success": total == 2}


def walk():
    return gym.wrappers.TimeLimit(Walk(), LIMIT)


def vector(mode, make=walk, kind=SyncVectorEnv, **options):
    return kind([make] * SIZE, autoreset_mode=AutoresetMode[mode], **options)


def wrapped_vector(mode, make=walk):
    """Behind a wrapper, there is no telling whether some environments can be reset alone."""
    return gym.vector.VectorWrapper(vector(mode, make))


def stable_baselines(make=walk):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([make] * SIZE)


def torchrl_single(make=Walk, limit=LIMIT):
    """Its actions are one-hot, and its time limit is a transform."""
    from torchrl.envs import Compose, GymWrapper, RewardSum, StepCounter, TransformedEnv

    return TransformedEnv(GymWrapper(make()), Compose(StepCounter(limit), RewardSum()))


def torchrl_serial(make=Walk, limit=LIMIT):
    from torchrl.envs import SerialEnv

    return SerialEnv(SIZE, partial(torchrl_single, make, limit))


class Simulator:
    """Like Isaac Lab's: one in a process, on device tensors, and reset within the step."""

    running = False

    def __init__(self, device="cpu", finals=True, make=walk, size=SIZE):
        import torch  # Not above, so that worker processes start quickly.

        assert not Simulator.running, "The simulator is already running."
        Simulator.running = True
        self.device, self.finals, self.num_envs = torch.device(device), finals, size
        self.seed_torch, self.on_device = torch.manual_seed, partial(torch.as_tensor, device=device)
        self.inner = SyncVectorEnv([make] * size, autoreset_mode=AutoresetMode.SAME_STEP)
        self.single_action_space = self.inner.single_action_space
        seen = self.inner.single_observation_space
        self.single_observation_space = gym.spaces.Dict(critic=seen, policy=seen)
        self.buffer = torch.zeros(size, *seen.shape, device=self.device)  # Written over.

    def _groups(self, observation):
        self.buffer.copy_(self.on_device(observation))
        return {"critic": -self.buffer, "policy": self.buffer}

    def reset(self, seed=None):
        self.seed_torch(seed)
        return self._groups(self.inner.reset(seed=seed)[0]), {}

    def step(self, action):
        assert action.device.type == self.device.type
        observation, reward, *flags, info = self.inner.step(action.cpu().numpy())
        on_device = self.on_device
        said = [each.get("success", [0]) for each in (info, info.get("final_info", {}))]
        extras = {"success": on_device(np.array(said[0], bool) | np.array(said[1], bool))}
        if self.finals and "final_obs" in info:
            pairs = zip(observation, info["final_obs"], strict=True)
            reached = np.stack([now if final is None else final for now, final in pairs])
            extras["final_obs"] = {"policy": on_device(reached)}
        reward = on_device(reward.astype(np.float32))
        return self._groups(observation), reward, *map(on_device, flags), extras

    def close(self):
        Simulator.running = False


MAKERS = {
    **{mode: partial(vector, mode) for mode in ("NEXT_STEP", "SAME_STEP", "DISABLED")},
    **{f"wrapped {mode}": partial(wrapped_vector, mode) for mode in AutoresetMode.__members__},
    "listed infos": lambda: gym.wrappers.vector.DictInfoToList(vector("SAME_STEP")),
    "processes": partial(vector, "NEXT_STEP", kind=AsyncVectorEnv, shared_memory=False),
    "stable-baselines3": stable_baselines,
    "torchrl": torchrl_serial,
    "torchrl copies": torchrl_single,
    "simulator": Simulator,
}
