from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import Switches, fit, make_agent, small_module, switches_demos, weights

from corgail_lightning import LearnedReward, UserError, load_demos
from corgail_lightning.core.part import part_of
from corgail_lightning.core.spaces import Space
from corgail_lightning.experience.motion import Windows
from corgail_lightning.experience.source import Rollout
from corgail_lightning.inference.evaluation import record
from corgail_lightning.rewards.task_share import TaskShare


class Puppet(gym.Env):
    """Shows a command and its two limbs, which go where the action says. The first must obey."""

    observation_space = gym.spaces.Box(-1, 1, (3,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.command = 0, self.np_random.choice([-0.5, 0.5])
        return np.float32([self.command, 0, 0.5]), {}

    def step(self, action):
        self.time += 1
        reward = -self.scale * abs(action[0] - self.command)
        return np.float32([self.command, *action]), reward, False, self.time == 16, {}


def puppet(rounds=4, **options):
    """The clips show the second limb swinging from side to side, and nothing else."""
    swings = 0.5 * (-1.0) ** np.arange(16)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.05, (4, 16, 1))
    clips = [{"observations": swings + each} for each in noise]
    prior = {"reads": [2], "window": 2, "lr": 0.01, "steps": 2}
    return small_module(Puppet, clips, rounds, **{"discriminator": prior} | options)


def test_it_does_the_task_in_the_demonstrated_way():
    ppo = {"lr": 0.01, "gamma": 0.5, "epochs": 4, "minibatch": 64}
    module = puppet(400, task_reward=0.5, ppo=ppo, rollout={"num_envs": 16, "steps": 16})
    played = np.stack([e.observations[1:] for e in record(fit(module).policy, module.env, 8)])
    assert abs(played[..., 1] - played[..., 0]).mean() < 0.15
    assert abs(np.diff(played[..., 2])).mean() > 0.5  # The clips swing by 1.

    env = LearnedReward(Puppet(), module.run_dir)

    def paid(limb):
        env.reset(seed=0)
        return sum(env.step(np.float32([0, place]))[1] for place in limb)

    assert paid([-0.5, 0.5] * 8) > 1.2 * paid([0.5] * 16)


@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_the_environments_reward_counts_only_if_asked_for_and_has_no_units(learner):
    def trained(scale, share):
        module = puppet(env_kwargs={"scale": scale}, task_reward=share, learner=learner)
        return weights(fit(module))

    assert torch.equal(trained(1, 0), trained(-1, 0))
    assert torch.allclose(trained(1, 0.5), trained(1024, 0.5), atol=1e-5)
    assert not torch.allclose(trained(1, 0.5), trained(-1, 0.5), atol=1e-4)


def test_the_share_by_hand():
    share, turn = TaskShare(0.25, unit=0.1), SimpleNamespace(average=torch.clone)
    for rewards in ([1.0, -1], [7.0, 7]):  # Their root mean square is 5.
        share.calibrate({"env_reward": torch.tensor(rewards)}, turn)
    paid = share(torch.tensor([0.4]), {"env_reward": torch.tensor([-10.0])})
    assert paid.item() == pytest.approx(0.75 * 0.4 + 0.25 * 0.1 * -2)


def test_windows_cross_rounds_but_not_episodes():
    part, columns = part_of(Space.of(Puppet.observation_space, "observation"), [1])
    windows = Windows(part.stacked(3), columns, make_agent())

    def seen(values, first):
        observation = torch.tensor(values)[:, None] * torch.tensor([0, 1, 0])
        rollout = Rollout({"observation": observation, "first": torch.tensor(first)}, 1, None)
        return windows(rollout)[..., 0].tolist()

    assert seen([1, 2], [True, False]) == [[1, 1, 1], [1, 1, 2]]
    assert seen([3, 4, 5], [False, True, False]) == [[1, 2, 3], [4, 4, 4], [4, 4, 5]]


@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_whole_demonstrations_and_their_part_give_the_judge_the_same(learner):
    demos, options = load_demos("pendulum", 2), {"discriminator": {"reads": ["0-1"], "window": 2}}
    clips = [{"observations": each.observations[:, :2]} for each in demos]
    whole, part = (
        fit(small_module(demos=each, learner=learner, task_reward=0.3, **options))
        for each in (demos, clips)
    )
    assert (whole.task.demos.has_actions, part.task.demos) == (True, None)
    seen = (m.reward.demos.decisions(m.reward.demos.rows)["observation"] for m in (whole, part))
    assert torch.equal(*seen)
    again = small_module(demos=clips, rounds=9, learner=learner, task_reward=0.3, **options)
    assert fit(again, ckpt_path=part.run_dir).task_share.rounds == 9


@pytest.mark.parametrize("whole", [True, False])
def test_it_reads_keys_of_a_dict(whole):
    demos = switches_demos()
    if not whole:
        demos = [{"observations": {"b": np.array([o["b"] for o in seen])}} for seen, _ in demos]
    module = fit(small_module(Switches, demos, discriminator={"reads": ["b"]}))
    env = LearnedReward(Switches(), module.run_dir)
    paid = {}
    for seed in range(20):
        bit = int(env.reset(seed=seed)[0]["b"])
        paid.setdefault(bit, set()).add(env.step(np.int32(env.unwrapped.wanted()))[1])
    assert [len(each) for each in paid.values()] == [1, 1]
    assert paid[0] != paid[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discriminator": {"reads": [3]}}, "ranges from 0 to 2"),
        ({"discriminator": {"reads": ["limb"]}}, "ranges from 0 to 2"),
        ({"discriminator": {"reads": [1, 2]}}, r"have shape \(1,\), not \(2,\)"),
        ({"mediator": {"code_size": 2}}, "code_size must be 0"),
        ({"cloning": {"weight": 1}}, "these hold only a part"),
        ({"task_reward": 1.5}, "from 0 to 1"),
        ({"algorithm": "bc"}, "need a method that has a discriminator"),
        ({"algorithm": "airl"}, "airl needs"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        puppet(**options)


@pytest.mark.parametrize("algorithm", ["bc", "sqil"])
def test_methods_that_learn_no_reward_refuse_a_task_reward(algorithm):
    with pytest.raises(UserError, match="task_reward needs"):
        small_module(algorithm=algorithm, task_reward=0.5)
