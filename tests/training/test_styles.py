"""Mixtures of experts: finding their styles, holding one through an episode, and steering."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close
from toys import Counter, fit, make_agent, small_module

from corgail_lightning import CorGAILModule, LearnedReward, UserError, load_demos, load_policy
from corgail_lightning.cli import main
from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.hanging import arrival_sides
from corgail_lightning.experience.collector import RolloutCollector
from corgail_lightning.experiments.measures import MEASURES
from corgail_lightning.maths.clustering import clear_groupings, silhouette
from corgail_lightning.networks.agent import Style
from corgail_lightning.networks.encoders import Whitening, in_style
from corgail_lightning.runtime.compiling import Compiler
from corgail_lightning.training import styles

CIRCLE = "corgail/CircleWorld-v0"


def test_the_silhouette_of_four_points_on_a_line():
    points, labels = np.array([[0.0], [1], [4], [5]]), np.array([0, 0, 1, 1])
    assert silhouette(points, labels) == pytest.approx((3.5 / 4.5 + 2.5 / 3.5) / 2)


def test_groups_count_only_if_they_are_clear():
    truth, noise = np.repeat([2, 0, 1], [4, 12, 8]), np.random.default_rng(0).normal(size=(24, 5))
    assert np.array_equal(clear_groupings(noise + 20 * np.eye(5)[truth])[0], truth)
    assert not clear_groupings(noise)


@pytest.mark.parametrize(
    ("env", "demos", "count"),
    [
        (CIRCLE, "circle", 3),
        ("corgail/HangingPendulum-v0", "swings", 2),
        ("Pendulum-v1", "pendulum", 1),
        ("MountainCarContinuous-v0", "mountaincar", 1),
    ],
)
def test_the_bundled_sets_styles_are_found(monkeypatch, env, demos, count):
    monkeypatch.setattr(styles, "CLUSTERED_EPISODES", 16)  # The rest must join the nearest.
    module = CorGAILModule(env, demos)
    remainders = [{episode % count for episode in style.episodes} for style in module.policy.styles]
    assert sorted(map(sorted, remainders)) == [[number] for number in range(count)]
    assert (module.agent.blueprint.network.encoder == "whitened") == (count > 1)


def test_other_methods_get_a_mixtures_defaults_but_no_styles():
    module = CorGAILModule(CIRCLE, "circle", algorithm="gail")
    assert (len(module.policy.styles), module.settings.cloning.weight) == (1, 1)
    shuffled = CorGAILModule(CIRCLE, "circle", mediator={"shuffle_styles": True})
    assert len({episode % 3 for episode in shuffled.policy.styles[0].episodes}) > 1
    with pytest.raises(UserError, match="more than the demonstrations"):
        CorGAILModule(CIRCLE, "circle", 2, mediator={"styles": 3})


def test_a_style_is_drawn_in_its_share_and_held_until_the_episode_ends():
    agent = make_agent(styles=(Style(0.75, [], 0, None), Style(0.25, [], 0, None)))
    pool = EnvSource(Counter).pool(200, 0, "training")
    collector = RolloutCollector(agent, pool, 5, torch.device("cpu"), Compiler(False))
    rounds = [collector.collect().steps for _ in range(2)]
    steps = {k: torch.cat([r[k].unflatten(0, (200, 5)) for r in rounds], 1) for k in rounds[0]}
    style, first = steps["code"][..., 1], steps["first"]
    changed = style[:, 1:] != style[:, :-1]
    assert changed.any()
    assert not (changed & ~first[:, 1:]).any()
    assert style[first].mean() == pytest.approx(0.25, abs=0.05)


def test_each_style_sees_its_own_whitening():
    mixing = torch.tensor([[1.0, 0.9], [0.0, 0.1]])
    groups = [torch.randn(5000, 2) @ mixing + 3, torch.randn(5000, 2) @ mixing.T]
    whitening = Whitening(2, 2)
    whitening.fit(groups)
    seen = in_style(whitening, whitening(groups[1]), torch.tensor([[0.0, 1.0]]).expand(5000, -1))
    assert not seen[:, :2].any()
    assert_close(seen[:, 2:].T.cov(), torch.eye(2), atol=0.02, rtol=0)
    assert whitening(groups[0])[:, :2].mean(0).abs().max() < 0.01


class Either(Counter):
    """Shows nothing, so only the mediator's memory can keep the policy to one action."""

    def step(self, action):
        self.time += 1
        return self.buffer, float(action), False, self.time == 8, {}

    def reset(self, **kwargs):
        self.time = 0
        return super().reset(**kwargs)


def test_the_game_alone_teaches_each_style_and_every_interface_steers(capsys):
    demos = [(np.zeros((8, 1), np.float32), np.full(8, int(i >= 6))) for i in range(10)]
    options = {"ppo": {"lr": 0.01, "gamma": 0.5}, "discriminator": {"lr": 0.01}}
    options |= {"cloning": {"weight": 0, "warm_rounds": 0}, "evaluation": {"held_out": 0}}
    gym.register("Either-v0", Either)
    run = str(fit(small_module("Either-v0", demos, 150, num_demos=10, **options)).run_dir)
    policy, blank = load_policy(run), np.zeros((1000, 1), np.float32)
    first, state = policy.predict(blank)
    assert first.mean() == pytest.approx(0.4, abs=0.06)
    assert (policy.predict(blank, state)[0] == first).mean() > 0.95
    main(["styles", run])
    assert "Style 1: 40% of the demonstrations, mean length 8" in capsys.readouterr().out
    for style in (0, 1):
        assert (policy.predict(blank, state, style=style)[0] == style).mean() > 0.95
        main(["evaluate", run, f"--style={style}", "--json"])
        results = json.loads(capsys.readouterr().out)
        assert results["return_mean"] == pytest.approx(8 * style, abs=0.4)
        main(["export", run, f"{style}.onnx", f"--style={style}"])
        capsys.readouterr()
        inputs = {"observation": blank, "previous_action": first, "episode_start": first > 0}
        assert (onnxruntime.InferenceSession(f"{style}.onnx").run(None, inputs)[0] == style).all()
        env = LearnedReward(Either(), run, style)
        env.reset()
        assert env.step(style)[1] > env.step(1 - style)[1]
    with pytest.raises(SystemExit, match="style is 2, but this policy has 2"):
        main(["evaluate", run, "--style=2"])


def test_without_actions_the_discriminator_sees_the_style_alone():
    module = CorGAILModule(CIRCLE, replace(load_demos("circle"), actions=None))
    steps = {"action": torch.ones(1, 1), "code": torch.tensor([[0, 1, 0, 0.5, 0.5]])}
    assert module.reward.discriminator.context(steps)[1].tolist() == [[0, 1, 0, 0, 0]]


def test_the_defaults_follow_all_three_circles():
    module = fit(CorGAILModule(CIRCLE, "circle", total_steps=60_000, evaluation={"times": 0}))
    (row,) = MEASURES["modes"](module.run_dir)
    assert row["circle_distance"] < 0.5
    assert row["rarest"] > 0.2
    assert row["obeyed"] == pytest.approx(1)


def test_the_bundled_swings_come_up_from_alternate_sides():
    observations = load_demos("swings").observations.reshape(20, 128, 3)
    assert arrival_sides(observations).tolist() == [-1, 1] * 10
    assert not arrival_sides(observations[:, :20]).any()
