"""The off-policy learner in the module. On Match, random play scores 4 and the expert 8."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins import MixedPrecision
from toys import Match, Switches, fit, match_demos, run_script, score, switches_demos, weights

from corgail_lightning import (
    CorGAILModule,
    LearnedReward,
    UserError,
    export_policy,
    load_policy,
)
from corgail_lightning.networks.actions import SquashedGaussian
from corgail_lightning.storage.checkpoints import read_checkpoint

NO_CLONING = {"sac": {"cloning_steps": 0}, "cloning": {"weight": 0}}


def sac_module(env, demos, rounds=12, **options):
    small = {
        "rollout": {"num_envs": 8, "steps": 8},
        "network": {"hidden": [32]},
        "sac": {"hidden": [32], "batch": 64, "lr": 0.01, "gamma": 0.5, "critic_rounds": 1},
        "discriminator": {"steps": 8, "batch": 64, "lr": 0.01, "gradient_penalty": 0.2},
        "evaluation": {"times": 0},
    }
    for name, value in options.items():
        small[name] = small.get(name, {}) | value if isinstance(value, dict) else value
    return CorGAILModule(env, demos, **{"total_steps": 64 * rounds, "learner": "sac", **small})


def on_match(continuous=True, **options):
    demos, kwargs = match_demos(continuous=continuous), {"continuous": continuous}
    return sac_module(Match, demos, env_kwargs=kwargs, **NO_CLONING | options)


class Corridor(gym.Env):
    """Action 1 moves right and 0 left, for at most 20 steps. Both ends terminate."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.place, self.time = self.place + 2 * int(action) - 1, self.time + 1
        ended = self.place in (-2, 4)
        return np.float32([self.place]), float(self.place == 4), ended, self.time == 20, {}


def corridor_demos(places, terminated):
    places = np.float32(places)
    episode = {
        "observations": places[:-1, None],
        "actions": (np.diff(places) > 0).astype(np.int64),
        "terminations": (np.arange(len(places) - 1) == len(places) - 2) & terminated,
    }
    return [episode] * 4


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("algorithm", ["corgail", "gail", "sqil"])
def test_it_learns_from_the_reward_alone(algorithm, continuous):
    assert score(fit(on_match(continuous, algorithm=algorithm))) > 7.4


def test_it_starts_by_cloning_while_the_actor_waits_for_the_critics():
    module = fit(on_match(rounds=1, sac={"cloning_steps": 60}))
    assert score(module) > 7.4
    module = on_match(rounds=1)
    actor, critics = weights(module.agent.policy), weights(module.learner.critics)
    fit(module)
    assert torch.equal(actor, weights(module.agent.policy))
    assert not torch.equal(critics, weights(module.learner.critics))


def test_the_policy_is_a_running_average_of_the_actor():
    module = on_match(rounds=1, sac={"cloning_steps": 0, "critic_rounds": 0, "updates_per_step": 0})
    start = weights(module.agent.policy)
    moved = weights(fit(module).learner.spare) - start  # One block of updates.
    assert moved.abs().max() > 0.01
    torch.testing.assert_close(weights(module.agent.policy), start + 0.02 * moved)


def test_the_anchor_fades_as_the_agent_ends_more_episodes_than_the_expert():
    demos = corridor_demos([0, -1] * 10 + [0], terminated=False)
    module = sac_module(Corridor, demos, 1, sac={"cloning_steps": 0, "anchor": 2})
    endings = int(fit(module).learner.replay.transitions(torch.arange(64))["terminated"].sum())
    assert endings
    assert module.learner.anchor_weight() == pytest.approx(2 * np.exp(-20 * endings / 64))


def test_rounds_of_cloning_are_kept():
    options = {"cloning": {"warm_rounds": 12}, "sac": {"cloning_steps": 0, "critic_rounds": 0}}
    assert score(fit(on_match(rounds=13, **options))) > 7.4


def test_it_learns_several_choices_from_a_dict():
    assert score(fit(sac_module(Switches, switches_demos(), **NO_CLONING))) > 7.4


@pytest.mark.parametrize("actions", [True, False])
def test_it_ends_an_episode_where_the_expert_does(actions):
    demos = corridor_demos(range(5), terminated=True)
    demos = [{k: v for k, v in each.items() if actions or k != "actions"} for each in demos]
    options = NO_CLONING | {"sac": {"cloning_steps": 0, "gamma": 0.9}}
    module = fit(sac_module(Corridor, demos, 20, evaluation={"actions": "likeliest"}, **options))
    assert score(module, 1) == 1


def test_missing_actions_are_guessed_from_the_agents_own_steps():
    demos = corridor_demos([0, 1, 0, -1] * 5 + [0], terminated=False)
    states = [{k: v for k, v in each.items() if k != "actions"} for each in demos]
    module = fit(sac_module(Corridor, states, 20))
    steps = module.task.demos.transitions(torch.arange(8))
    assert module.learner.inverse.guess(module.agent.policy, steps).tolist() == [1, 0, 0, 1] * 2


def test_it_stays_alive_where_the_expert_does():
    demos = corridor_demos([0, -1] * 10 + [0], terminated=False)
    module = fit(sac_module(Corridor, demos, 20, **NO_CLONING))
    assert module.policy.predict(np.float32([[-1]]), deterministic=True)[0] == 1


def test_each_style_is_played_when_asked_for():
    demos = match_demos(continuous=True)
    demos = replace(demos, actions=np.float32([[1], [9]]).repeat(demos.steps // 2, 0))
    options = {"env_kwargs": {"continuous": True}, "mediator": {"styles": 2}, **NO_CLONING}
    module = fit(sac_module(Match, demos, 40, **options))
    seen = np.float32([[0.5, 0]])
    played = [module.policy.predict(seen, style=n)[0].item() for n in range(2)]
    assert min(played) < 3 < 7 < max(played)


def test_a_policys_utility_is_its_advantage_over_the_action_taken():
    module = on_match(continuous=False, sac={"hidden": [], "cloning_steps": 0})
    module.learner.critics.weights[0].data.zero_()
    module.learner.critics.biases[0].data[:] = torch.tensor([1.0, 5])
    module.agent.policy.actor[-1].weight.data.zero_()  # Either action is as likely: worth 3.
    steps = module.task.demos.sample(16)
    utilities = module.learner.utilities([module.agent], steps)
    assert utilities[0].tolist() == (2 - 4 * steps["action"]).tolist()


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_it_learns_in_mixed_precision(precision):
    scaler = torch.amp.GradScaler("cpu", 2.0**8) if precision == "16-mixed" else None
    assert score(fit(on_match(), plugins=[MixedPrecision(precision, "cpu", scaler)])) > 7.4


def test_a_run_resumes_with_an_empty_replay_and_exports():
    first = fit(on_match(run_dir="run"))
    saved = read_checkpoint("run")["state_dict"]
    assert not [key for key in saved if "replay" in key]
    seen = []
    note = LambdaCallback(
        on_train_epoch_end=lambda _, m: seen.append(
            (len(m.learner.replay), weights(m.agent.policy))
        )
    )
    resumed = fit(on_match(rounds=14, run_dir="run"), note, ckpt_path="run/checkpoints/last.ckpt")
    assert [steps for steps, _ in seen] == [64, 128]
    assert [torch.equal(w, weights(first.agent.policy)) for _, w in seen] == [True, False]
    assert score(resumed) > 7.4

    export_policy(load_policy("run"), "policy.onnx")
    assert onnxruntime.InferenceSession("policy.onnx").get_outputs()[0].name == "action"
    paid = LearnedReward(Match(continuous=True), "run")
    rewards = []
    for action in (1, 9):
        side = paid.reset(seed=0)[0][0] > 0
        rewards.append(paid.step(np.float32([action if side else 10 - action]))[1])
    assert -0.25 <= rewards[0] < rewards[1] <= 0.25  # (1 - gamma) / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ppo": {"lr": 0.1}}, "ppo.lr is set"),
        ({"learner": "ppo"}, "sac.* is set"),
        ({"algorithm": "sqil", "sac": {"expert_share": 0}}, "sqil pays"),
        ({"cloning": {"weight": 1}, "sac": {"expert_share": 0}}, "expert_share is 0"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        on_match(**options)


def test_images_are_refused():
    with pytest.raises(UserError, match="images"):
        sac_module(Match, match_demos(images=True), env_kwargs={"images": True})


def test_two_ranks_stay_identical_and_learn(monkeypatch):
    body = """
from test_sac import *
module = fit(on_match(rounds=20, sac={"cloning_steps": 2}, cloning={"weight": 0.01}), devices=2)
everyones = module.all_gather(weights(module))
assert torch.equal(*everyones) and score(module) > 7.4
assert not torch.equal(*module.all_gather(module.learner.replay.sample(9)["observation"]))
"""
    run_script(body, __file__, monkeypatch)


def test_it_learns_with_squashed_actions():
    network = {"squash": True, "activation": "normed_silu"}
    assert score(fit(on_match(rounds=20, network=network))) > 7.4


def test_a_squashed_action_has_the_density_of_its_draw_over_the_slope_of_tanh():
    distribution, mean = SquashedGaussian(1, 0.0), torch.zeros(1, 1)
    sample = torch.tensor([[0.5]])  # atanh is log(3) / 2, and the slope there is 3 / 4.
    expected = -((np.log(3) / 2) ** 2) / 2 - np.log(2 * np.pi) / 2 - np.log(0.75)
    assert distribution.log_prob(mean, sample).item() == pytest.approx(expected)
    assert distribution.log_prob(mean, torch.ones(1, 1)).isfinite()
    draws = distribution.sample(many := mean.expand(20_000, 1), False)
    entropy = -distribution.log_prob(many, draws).mean().item()
    assert distribution.entropy(many).item() == pytest.approx(entropy, abs=0.03)


def test_scouting_widens_the_scales_to_where_random_play_goes():
    demos = corridor_demos([0, 0.01, 0.02, 0.03], False)
    narrow, wide = (
        sac_module(Corridor, demos, sac={"scouting_steps": steps}, demo_checks=False)
        for steps in (0, 200)
    )
    assert narrow.agent.policy.normaliser.std < 0.01
    assert 1 < wide.agent.policy.normaliser.std == wide.reward.discriminator.normaliser.std < 4
