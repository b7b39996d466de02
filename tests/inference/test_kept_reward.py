import math
import shutil
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import (
    ROOT,
    SMALL,
    Match,
    Switches,
    fit,
    match_module,
    score,
    small_module,
    switches_demos,
    weights,
)

from corgail_lightning import CorGAILModule, LearnedReward, UserError, export_reward, load_demos
from corgail_lightning.cli import main
from corgail_lightning.inference.paying import load_kept
from corgail_lightning.networks.kept_reward import KeptReward
from corgail_lightning.storage.kept import reward_checkpoint


def kept(module):
    return load_kept(reward_checkpoint(module.run_dir), 0, False, None)


def test_it_pays_the_mixture_of_the_whole_history():
    module = fit(small_module("CartPole-v1", "cartpole", rounds=30))
    game, env = module.reward, LearnedReward(gym.make("CartPole-v1"), module.run_dir)
    seen, rewards, terminated = [env.reset(seed=0)[0]], [], False
    while not terminated:
        observation, reward, terminated, _, info = env.step(1)
        seen.append(observation)
        rewards.append(reward)
    assert info["env_reward"] == 1

    def scores(observation, action):
        steps = {"observation": observation, "action": action, "code": torch.zeros(len(action), 2)}
        inputs = game.discriminator.inputs(steps)
        mixture = game.history.mixture(game.discriminator, 30)
        z_scores = torch.cat([inputs[0], (inputs[1] - shown.mean(0)) / shown.std(0, False)], 1)
        straying = z_scores.square().mean(1).sqrt().log1p()
        return sum(share * member(*inputs) for member, share in mixture) - 2 * straying

    expert = game.demos.decisions(game.demos.spread_rows(512))
    shown = torch.eye(2)[expert["action"]]
    lead = scores(torch.tensor(np.array(seen[:-1])), torch.ones(len(rewards)).long())
    lead = lead - scores(expert["observation"], expert["action"]).mean()
    expected = (lead + 2).exp().log1p() / math.log(1 + math.e**2) / 100
    assert rewards == pytest.approx(expected.tolist(), abs=1e-6)  # A fall only ends the pay.


@pytest.mark.parametrize(
    ("rate", "usual_ending", "expected"),
    [
        (0, 0, [0.01, 0.01]),
        (None, 0, [0.01, 1]),
        (1, 0.5, [0, 0.5]),
        (0.5, 9, [0.005, -0.495]),
    ],
)
def test_endings(rate, usual_ending, expected, monkeypatch):
    saved = reward_checkpoint(fit(small_module(rounds=1)).run_dir)["corgail"]["reward"]
    for method in ("step_scores", "ending_scores"):
        monkeypatch.setattr(KeptReward, method, lambda *_: torch.zeros(2))
    reward = KeptReward(saved | {"termination_rate": rate, "usual": [[0.0, usual_ending]]})
    assert reward(None, None, torch.tensor([False, True])).tolist() == pytest.approx(
        expected, abs=1e-6
    )


def test_states_far_from_the_demonstrations_pay_little():
    reward, demos = kept(fit(small_module(rounds=20))), load_demos("pendulum", 2)
    seen, taken, _ = map(torch.from_numpy, (demos.observations, demos.actions, demos.lengths))
    far = torch.randn(1000, 3, generator=torch.Generator().manual_seed(0)).sign() * 100
    assert reward(far, torch.zeros(1000, 1), None).max() < reward(seen, taken, None).mean() / 2
    assert torch.equal(*(reward(seen, taken * 0 + torque, None) for torque in (2, 50)))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_is_paid_as_its_members_are(mode):
    module = small_module("CartPole-v1", "cartpole", network={"frame_stack": 3})
    run, make = fit(module).run_dir, partial(gym.make, "CartPole-v1")
    together = LearnedReward(SyncVectorEnv([make] * 3, autoreset_mode=mode), run)
    apart = SyncVectorEnv([lambda: LearnedReward(make(), run)] * 3, autoreset_mode=mode)
    together.reset(seed=0), apart.reset(seed=0)
    endings = 0
    for actions in np.random.default_rng(0).integers(2, size=(80, 3)):
        (_, paid, ended, _, info), (_, wanted, *_) = together.step(actions), apart.step(actions)
        assert paid == pytest.approx(wanted, abs=1e-7)
        endings += ended.sum()
        if mode is AutoresetMode.DISABLED and ended.any():
            for env in (together, apart):
                env.reset(options={"reset_mask": ended})
    assert endings > 3
    assert info["env_reward"].max() == 1


@pytest.mark.parametrize("task", ["endings", "kernel", "images", "dict"])
def test_exports_pay_the_same(task):
    module = {
        "endings": lambda: small_module("Acrobot-v1", "acrobot"),
        "kernel": lambda: small_module(learner="sac", algorithm="kernel"),
        "images": lambda: match_module(images=True, steps=256),
        "dict": lambda: small_module(Switches, switches_demos()),
    }[task]()
    run, steps = fit(module).run_dir, module.task.demos.sample(5)
    ended = torch.tensor([True, False, False, True, False])
    expected = kept(module)(steps["observation"], steps["action"], ended)
    seen = module.agent.blueprint.observations.unpack(steps["observation"].numpy())
    parts = {f"observation.{k}": v for k, v in seen.items()} if task == "dict" else None
    main(["export", str(run), "reward.onnx", "--reward"])
    inputs = {"action": steps["action"].numpy(), "terminated": ended.numpy()}
    inputs |= {k: v.copy() for k, v in (parts or {"observation": seen}).items()}
    (paid,) = onnxruntime.InferenceSession("reward.onnx").run(None, inputs)
    assert paid == pytest.approx(expected.numpy(), abs=1e-5)
    if not parts:
        export_reward(run, "reward.pt2")
        paid = torch.export.load("reward.pt2").module()(torch.tensor(seen), steps["action"], ended)
        assert torch.allclose(paid, expected, atol=1e-6)


@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_it_teaches_a_policy_that_sees_no_demonstrations(learner):
    run = fit(match_module(continuous=True)).run_dir
    options = {"ppo": {"lr": 0.01, "epochs": 2, "minibatch": 64}}
    if learner == "sac":
        options = {"sac": {"lr": 0.01, "hidden": [16], "batch": 64}}
    torch.manual_seed(0)
    fresh = CorGAILModule(
        Match,
        env_kwargs={"continuous": True},
        reward_from=run,
        total_steps=8000,
        rollout={"num_envs": 16, "steps": 8},
        network={"hidden": [16]},
        evaluation={"times": 0},
        **{learner: options[learner] | {"gamma": 0.5}},
    )
    assert score(fresh) < 6.5
    assert score(fit(fresh)) > 7


def test_such_a_run_resumes_and_pays_when_its_source_is_gone():
    source = fit(small_module())
    train = ["train", "--model.env=Pendulum-v1", f"--model.reward_from={source.run_dir}", *SMALL]
    main([*train, "--run_dir=fresh"])
    steps, before = source.task.demos.sample(4), kept(source)
    shutil.rmtree(source.run_dir)
    main(["train", "--ckpt_path=fresh", "--model.total_steps=384"])
    module = CorGAILModule.load_from_checkpoint("fresh")
    assert (module.round, module.options()["reward_from"]) == (6, str(source.run_dir))
    inputs = steps["observation"], steps["action"], None
    assert torch.equal(module.reward.network(*inputs), before(*inputs))
    main(["evaluate", "fresh"])
    main(["report", "fresh"])


def test_it_can_go_on_from_the_imitators_policy():
    source = fit(small_module())
    module = CorGAILModule("Pendulum-v1", reward_from=source.run_dir, start_from=source.run_dir)
    assert torch.equal(*(weights(each.agent.policy.critic) for each in (source, module)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"demos": "pendulum"}, "demos is set"),
        ({"algorithm": "gail"}, "algorithm is set"),
        ({"discriminator": {"lr": 1}}, "discriminator.lr is set"),
        ({"cloning": {"weight": 1}}, "cloning.weight needs demonstrations"),
        ({"learner": "plan"}, "plans needs demonstrations"),
        ({"env": "CartPole-v1"}, "other spaces"),
        ({"env": None}, "needs an environment"),
        ({"reward_from": ROOT / "tests/fixtures/released/pendulum_bc"}, "learned no reward"),
    ],
)
def test_mistakes_are_named(options, message):
    run = fit(small_module(rounds=1)).run_dir
    with pytest.raises(UserError, match=message):
        CorGAILModule(**{"env": "Pendulum-v1", "reward_from": run} | options)


def test_code_that_a_kept_reward_names_needs_trust():
    source = fit(small_module(rounds=1)).run_dir
    options = {"env": "Pendulum-v1", "rollout": {"num_envs": 2, "steps": 2}, "total_steps": 4}
    options["evaluation"] = {"times": 0}
    run = fit(CorGAILModule(reward_from=source, **options)).run_dir
    checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    checkpoint["corgail"]["reward"]["blueprint"]["network"]["encoder"] = "a_stranger:Encoder"
    torch.save(checkpoint, "theirs.ckpt")
    for opening in (
        lambda: LearnedReward(gym.make("Pendulum-v1"), "theirs.ckpt"),
        lambda: export_reward("theirs.ckpt", "reward.pt2"),
        lambda: CorGAILModule(reward_from="theirs.ckpt", **options),
        lambda: fit(CorGAILModule(reward_from=source, **options), ckpt_path="theirs.ckpt"),
    ):
        with pytest.raises(UserError, match="Nothing has been run"):
            opening()
