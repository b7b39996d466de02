"""Cloning with no simulator, DAgger, and starting from an earlier run."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import SMALL, Match, fit, match_demos, match_module, score, small_module, weights

from corgail_lightning import CorGAILModule, UserError, evaluate, load_demos, load_policy
from corgail_lightning.cli import main
from corgail_lightning.runs import read_metrics


def match_controller(observation):
    return int(observation[0] > 0)


@pytest.mark.parametrize("continuous", [False, True])
def test_cloning_needs_no_simulator(continuous):
    module = fit(CorGAILModule(demos=match_demos(continuous=continuous), total_steps=10_000))
    rows = [row for row in read_metrics(module.run_dir) if "held_out/cloning_loss" in row]
    assert rows[-1]["held_out/cloning_loss"] < rows[0]["held_out/cloning_loss"]
    assert rows[-1]["held_out/action_error"] < 0.02
    results = evaluate(
        load_policy(module.run_dir), Match, 20, env_kwargs={"continuous": continuous}
    )
    assert results["return_mean"] > 7.6


def test_cloning_with_no_simulator_from_the_command_line(capsys):
    main(["train", "--model.demos=pendulum", "--model.total_steps=4096", "--trainer.logger=false"])
    assert "Held-out demonstrations: cloning loss" in capsys.readouterr().out
    main(["train", "--ckpt_path=runs/cloning", "--model.total_steps=8192"])
    main(["export", "runs/cloning", "policy.pt2"])
    main(["evaluate", "runs/cloning", "--env=Pendulum-v1", "--episodes=2"])
    more = ["--config=pendulum", *SMALL, "--model.start_from=runs/cloning", "--run_dir=run"]
    main(["train", *more])
    shutil.rmtree("runs")
    main(["train", "--ckpt_path=run", "--model.total_steps=512"])
    assert json.loads(Path("run/summary.json").read_text())["env_steps"] == 512
    assert "start_from: runs/cloning" in Path("run/config.yaml").read_text()


def test_dagger_learns_what_the_demonstrations_never_show():
    demos = match_demos()
    one_sided = replace(demos, observations=abs(demos.observations), actions=0 * demos.actions + 1)
    options = {"num_demos": None, "ppo": {"lr": 0.02, "epochs": 4}, "demo_checks": False}
    cloned = fit(small_module(Match, one_sided, 30, algorithm="bc", **options))
    options |= {"algorithm": "dagger", "demonstrator": match_controller}
    fit(small_module(Match, one_sided, 30, run_dir="run", **options), max_epochs=20)
    corrected = fit(small_module(Match, one_sided, 30, **options), ckpt_path="run")
    assert score(cloned) < 5 < 7.6 < score(corrected)
    assert len(corrected.learner.labelled["action"]) == corrected.env_steps == 960


def test_a_stable_baselines_model_demonstrates():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", Match(), seed=0, device="cpu")
    module = small_module(Match, model, algorithm="dagger", num_demos=3)
    shown = module.demos
    assert np.array_equal(shown.actions, model.predict(shown.observations, deterministic=True)[0])
    assert fit(module).round == 8


def test_starting_from_a_run_keeps_its_policy_under_another_method_and_new_data():
    cloned = fit(match_module(algorithm="bc", network={"hidden": [24]}))
    options = {"start_from": cloned.run_dir, "total_steps": 1, "evaluation": {"times": 0}}
    module = CorGAILModule(Match, match_demos()[:4], **options)
    seen = module.demos.observations
    assert np.array_equal(
        *(m.policy.predict(seen, deterministic=True)[0] for m in (module, cloned))
    )
    assert torch.equal(
        module.reward.discriminator.normaliser.mean, cloned.agent.policy.normaliser.mean
    )
    assert (fit(module).round, module.run_dir.name) == (1, "custom-2")
    assert score(module) > 7.4
    with pytest.raises(UserError, match=r"network.hidden is \[8\], but .* has \[24\]"):
        CorGAILModule(Match, match_demos(), network={"hidden": [8]}, **options)
    with pytest.raises(UserError, match="other spaces"):
        CorGAILModule("Pendulum-v1", "pendulum", **options)


def test_starting_from_a_run_on_the_same_data_keeps_its_styles_and_discriminator():
    task = "corgail/CircleWorld-v0", "circle"
    earlier = fit(small_module(*task, 12, num_demos=None))
    module = CorGAILModule(*task, start_from=earlier.run_dir)
    assert torch.equal(weights(module.agent), weights(earlier.agent))
    assert torch.equal(weights(module.reward.discriminator), weights(earlier.reward.discriminator))
    plain = CorGAILModule(*task, algorithm="gail", start_from=earlier.run_dir)
    seen = load_demos("circle")[earlier.policy.styles[0].episodes[0]].observations
    first, second = (m.policy.predict(seen, deterministic=True)[0] for m in (plain, earlier))
    assert first == pytest.approx(second, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": None, "algorithm": "gail"}, "gail needs an environment"),
        ({"env": None, "env_kwargs": {"g": 1}}, "need an environment"),
        ({"env": None, "evaluation": {"best_by": "return"}}, "needs an env"),
        ({"algorithm": "dagger"}, "Give one as `demonstrator`"),
        ({"demonstrator": match_controller}, "Only dagger uses both"),
        ({"algorithm": "bc", "learner": "ppo"}, "bc has its own learner"),
        ({"learner": "a2c"}, "learner is 'a2c'; use one of ppo"),
        ({"reward": "nowhere:Reward"}, "cannot be imported"),
        ({"reward": "builtins:str"}, "must make a corgail_lightning.Reward"),
        ({"start_from": "nowhere"}, "neither a checkpoint"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        small_module(**options)
