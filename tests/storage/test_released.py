"""What the first release stored. It wrote the fixtures, and gave the numbers in expected.json."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from toys import ROOT, fit, weights

from corgail_lightning import CorGAILModule, LearnedReward, UserError, load_demos, load_policy
from corgail_lightning.cli import main
from corgail_lightning.runs import read_metrics
from corgail_lightning.storage.checkpoints import read_checkpoint

RELEASED = ROOT / "tests/fixtures/released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


def config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


@pytest.mark.parametrize("run", EXPECTED)
def test_it_acts_and_pays_as_it_did(run):
    expected, policy = EXPECTED[run], load_policy(RELEASED / run)
    env, style = gym.make(config(RELEASED / run)["model"]["env"]), max(0, len(policy.styles) - 1)
    env = env if run == "expert" else LearnedReward(env, RELEASED / run, style)
    observation, state = env.reset(seed=0)[0], None
    for wanted, paid in zip(expected["actions"], expected["rewards"], strict=True):
        action, state = policy.predict(observation, state, deterministic=True, style=style)
        observation, reward, *_ = env.step(action)
        assert (np.ravel(action)[0], reward) == pytest.approx((wanted, paid), abs=1e-5)
    queue = load_policy(RELEASED / run, mixture=True).agents
    sums = [weights(agent).sum().item() for agent in queue]
    assert sums == pytest.approx(expected["weight_sums"], abs=1e-4)
    assert [style.episodes for style in policy.styles] == expected["styles"]


@pytest.mark.parametrize("run", [*EXPECTED, "pendulum_bc"])
def test_it_resumes_whole_and_exports(run):
    shutil.copytree(RELEASED / run, "run")
    before, styles = config("run")["model"], load_policy("run").styles
    stored = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    command = "expert" if run == "expert" else "train"
    main([command, "--ckpt_path=run", "--model.total_steps=640", "--trainer.max_epochs=-1"])

    assert [row["round"] for row in read_metrics(Path("run"))] == list(range(1, 11))
    assert json.loads(Path("run/summary.json").read_text())["finished"]
    assert load_policy("run").styles == styles
    after = config("run")["model"]
    for name, value in (before | {"total_steps": 640}).items():
        assert value.items() <= after[name].items() if type(value) is dict else value == after[name]
    resumed = read_checkpoint("run/checkpoints/last.ckpt")
    steps = [each["optimizer_states"][0]["state"][0]["step"] for each in (stored, resumed)]
    assert steps[1] / steps[0] == pytest.approx(10 / stored["corgail"]["round"])
    main(["export", "run", "policy.pt2"])


def test_it_does_not_resume_on_other_demonstrations():
    shutil.copytree(RELEASED / "cartpole", "run")
    demos = load_demos("cartpole")
    module = CorGAILModule("CartPole-v1", replace(demos, actions=1 - demos.actions))
    with pytest.raises(UserError, match="not the demonstrations"):
        fit(module, ckpt_path="run")
    assert fit(CorGAILModule("CartPole-v1", demos, total_steps=576), ckpt_path="run").round == 9


def test_its_config_takes_another_algorithm():
    saved = RELEASED / "cartpole/config.yaml"
    main(["train", f"--config={saved}", "--model.algorithm=gail", "--run_dir=run"])
    model = config("run")["model"]
    assert (model["discriminator"]["loss"], model["mediator"]["code_size"]) == ("cross_entropy", 0)
    assert (model["game"]["queue_size"], model["discriminator"]["batch"]) == (3, 32)  # Chosen.


def test_a_recorded_dataset_opens():
    demos = load_demos(RELEASED / "recorded")
    assert (demos.lengths.tolist(), demos.observations.shape) == ([200, 200], (400, 3))


def test_stored_names_do_not_follow_the_modules_attributes():
    module = fit(CorGAILModule("CartPole-v1", "cartpole", 2, 1, evaluation={"times": 0}))
    parts = {key.split(".")[0] for key in read_checkpoint(module.run_dir)["state_dict"]}
    migrated = {key.split(".")[0] for key in read_checkpoint(RELEASED / "cartpole")["state_dict"]}
    roles = {"agent", "policy_queue", "discriminator", "discriminator_queue", "payment"}
    assert parts == migrated == {*roles, "discriminator_history", "_extra_state"}
