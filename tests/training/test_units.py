"""Training from end to end on observations and actions of any unit, offset and layout."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict
from toys import Match, fit, small_module

from corgail_lightning import evaluate, load_policy
from corgail_lightning.inference.export import export_policy


class Scaled(Match):
    """Match, with a continuous action. The answer is the sign of a reading, in other units."""

    def __init__(self, unit=1.0, offset=0.0, action_unit=1.0, action_offset=0.0, bound=1.0):
        self.images, self.unit, self.offset = False, unit, offset
        self.action_unit, self.action_offset = action_unit, action_offset
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = Box(action_offset - bound, action_offset + bound, (1,), np.float64)

    def _observe(self):
        return super()._observe().astype(float) * self.unit + self.offset

    def wanted(self):
        return np.array([(2 * self.side - 1) * self.action_unit + self.action_offset])

    def step(self, action):
        reward = float(abs(action - self.wanted())[0] < self.action_unit)
        self.time += 1
        return self._observe(), reward, False, self.time == 8, {}


class NestedDepth(Scaled):
    """The side shows only in a depth image, in metres, two levels down."""

    def __init__(self):
        super().__init__()
        camera = Dict(depth=Box(0, np.inf, (36, 36)))
        self.observation_space = Dict(joints=Box(-1, 1, (2,)), camera=camera)

    def _observe(self):
        joints = np.float32([0, Match._observe(self)[1]])
        depth = np.full((36, 36), 40, np.float32)
        depth[:, 18 * self.side :][:, :18] = 39
        return {"joints": joints, "camera": {"depth": depth}}


def demonstrate(env):
    episodes = []
    for seed in range(10):
        observations, actions = [env.reset(seed=seed)[0]], []
        for _ in range(8):
            actions.append(env.wanted())
            observations.append(env.step(actions[-1])[0])
        episodes.append((observations, actions))
    return episodes


@pytest.mark.parametrize(
    "units",
    [
        {"unit": 1e-6, "action_unit": 500, "bound": np.inf},
        {"offset": 1e9, "bound": 1e10},
        {"action_offset": 1e9, "action_unit": 0.1, "bound": 0.1},
    ],
    ids=str,
)
def test_the_game_is_learned_in_any_units(units):
    options = {"ppo": {"lr": 0.01, "gamma": 0.5, "epochs": 2}, "discriminator": {"lr": 0.01}}
    options |= {"cloning": {"weight": 0, "warm_rounds": 0}, "rollout": {"num_envs": 16}}
    demos = demonstrate(Scaled(**units))
    module = small_module(Scaled, demos, 120, num_demos=None, env_kwargs=units, **options)
    policy = load_policy(fit(module).run_dir)
    assert evaluate(policy, Scaled(**units), 10)["return_mean"] > 7.5


def test_a_nested_depth_image_reaches_a_cnn_and_the_export():
    env = NestedDepth()
    module = small_module(
        NestedDepth, demonstrate(env), 40, num_demos=None, algorithm="bc", network={"features": 16}
    )
    policy = load_policy(fit(module).run_dir)
    assert policy.blueprint.network.encoder == "nature"
    assert evaluate(policy, env, 10)["return_mean"] == 8
    export_policy(policy, "depth.onnx")
    seen, _ = env.reset(seed=0)
    inputs = {
        "observation.joints": seen["joints"][None],
        "observation.camera/depth": seen["camera"]["depth"][None],
        "previous_action": np.zeros((1, 1), np.float32),
        "episode_start": np.ones(1, bool),
    }
    (played,) = onnxruntime.InferenceSession("depth.onnx").run(None, inputs)
    assert played[0] == pytest.approx(policy.predict(seen)[0], abs=1e-4)
