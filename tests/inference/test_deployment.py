"""What users leave with: exports, the learned reward, and Stable-Baselines3's evaluation."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import Match, Switches, fit, match_demos, small_module, switches_demos

from corgail_lightning import LearnedReward, UserError, load_demos, load_policy, record_demos
from corgail_lightning.cli import main

# It runs every export on its saved inputs, in a process that cannot import this package.
RUNNER = """
import glob, sys
sys.modules["corgail_lightning"] = None
import numpy as np, onnxruntime, torch

for name in glob.glob("*.npz"):
    inputs = dict(np.load(name))
    expected = inputs.pop("action")
    tensors = {key: torch.from_numpy(value) for key, value in inputs.items()}
    parts = {key.split(".")[1]: value for key, value in tensors.items() if "." in key}
    program = torch.export.load(name[:-3] + "pt2").module()
    others = tensors["previous_action"], tensors["episode_start"]
    arguments = parts or tensors["observation"], *others
    np.testing.assert_allclose(program(*arguments), expected, atol=1e-4)
    session = onnxruntime.InferenceSession(name[:-3] + "onnx")
    np.testing.assert_allclose(session.run(["action"], inputs)[0], expected, atol=1e-4)
    first = {key: value[:1] for key, value in inputs.items()}
    np.testing.assert_allclose(session.run(["action"], first)[0], expected[:1], atol=1e-4)
    print(name)
"""


def test_exports_act_as_the_policy_does():
    kwargs = {"images": True, "continuous": True}
    modules = {
        "vector": small_module(),
        "plain": small_module("CartPole-v1", "cartpole", algorithm="gail"),
        "pixels": small_module(
            Match, match_demos(**kwargs), env_kwargs=kwargs, network={"frame_stack": 2}
        ),
        "dict": small_module(
            Switches, switches_demos(layout="camera"), env_kwargs={"layout": "camera"}
        ),
    }
    for name, module in modules.items():
        module.agent.policy.actor[-1].weight.data.mul_(30)  # So that every input shows.
        if module.agent.mediator:
            module.agent.mediator.network[-1].weight.data.mul_(100)
        run = str(fit(module).run_dir)
        for suffix in ("pt2", "onnx"):
            main(["export", run, f"{name}.{suffix}", "--deterministic"])
        policy, space = load_policy(run), module.env.observations
        before, now = (space.unpack(module.dataset.demos.observations[i : i + 7]) for i in (0, 7))
        previous, state = policy.predict(before, deterministic=True)
        starts = np.arange(7) < 2
        action, state = policy.predict(now, state, starts, deterministic=True)
        inputs = {"observation": state[2] if name == "pixels" else now}
        if space.parts:
            inputs = {f"observation.{key}": value for key, value in now.items()}
        np.savez(name, **inputs, previous_action=previous, episode_start=starts, action=action)
    assert len(subprocess.check_output([sys.executable, "-c", RUNNER]).split()) == len(modules)
    with pytest.raises(SystemExit, match="never overwritten"):
        main(["export", run, "dict.onnx"])


def test_stable_baselines_evaluates_a_loaded_policy():
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    module = small_module(Match, match_demos(), rounds=60, algorithm="bc", ppo={"lr": 0.03})
    policy = load_policy(fit(module).run_dir)
    assert evaluate_policy(policy, make_vec_env(Match, n_envs=3), n_eval_episodes=6) == (8, 0)


def test_the_learned_reward_prefers_the_experts_actions():
    kwargs = {"delayed": True}
    options = {"network": {"frame_stack": 2}, "discriminator": {"lr": 0.01}, "ppo": {"lr": 0.0}}
    module = small_module(
        Switches, switches_demos(**kwargs), 100, num_demos=30, env_kwargs=kwargs, **options
    )
    env = LearnedReward(Switches(**kwargs), fit(module).run_dir)

    def paid(flip, seed):
        env.reset(seed=seed)
        return sum(env.step(np.int32(env.unwrapped.wanted() ^ flip))[1] for _ in range(8))

    gap = np.mean([paid(0, seed) - paid(1, seed) for seed in range(100, 120)])
    assert gap > 8 * 0.01 / 4  # A step like the expert's pays 0.01.
    with pytest.raises(UserError, match="other spaces"):
        LearnedReward(gym.make("CartPole-v1"), module.run_dir)


def test_any_function_can_be_recorded(monkeypatch):
    demos = record_demos(lambda obs: [obs["a"][0] - 5, obs["b"]], Switches, 3, out="dataset")
    assert demos.returns.tolist() == [8, 8, 8]
    assert np.array_equal(load_demos("dataset").observations["a"], demos.observations["a"])
    with pytest.raises(UserError, match="not an action of MultiDiscrete"):
        record_demos(lambda obs: 1, Switches)

    monkeypatch.syspath_prepend(Path.cwd())
    Path("my_controller.py").write_text("def act(obs): return int(obs[2] + obs[3] > 0)")
    main(["record", "my_controller:act", "poles", "--env=CartPole-v1", "--episodes=2"])
    assert load_demos("poles").returns.min() > 100
