"""The off-policy losses, against TorchRL's and against values worked out by hand."""

from copy import deepcopy

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.testing import assert_close
from torchrl.modules import IndependentNormal, ProbabilisticActor
from torchrl.objectives import SACLoss, SoftUpdate
from toys import make_agent

from corgail_lightning.learners import sac_losses
from corgail_lightning.networks.critics import TwinCritics

STATES, ACTIONS = gym.spaces.Box(-9, 9, (3,)), gym.spaces.Box(-1, 1, (2,))


class OneCritic(nn.Sequential):
    """One of the twins, in plain layers."""

    def __init__(self, critics, twin):
        norm = nn.LayerNorm(8, elementwise_affine=False)
        super().__init__(nn.Linear(5, 8), norm, nn.ReLU(), nn.Linear(8, 1))
        for layer, weight, bias in zip((self[0], self[3]), critics.weights, critics.biases):  # noqa: B905
            layer.load_state_dict({"weight": weight[twin].T, "bias": bias[twin, 0]})

    def forward(self, state, action):
        return super().forward(torch.cat([state, action], -1))


class Actor(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.mean, self.distribution = deepcopy((policy.actor, policy.distribution))

    def forward(self, state):
        return self.mean(state), self.distribution.log_std.exp().expand(len(state), -1)


def oracle(policy, critics, entropy):
    parameters = TensorDictModule(Actor(policy), ["observation"], ["loc", "scale"])
    actor = ProbabilisticActor(parameters, ["loc", "scale"], distribution_class=IndependentNormal)
    keys = ["observation", "action"], ["state_action_value"]
    twins = [TensorDictModule(OneCritic(critics, twin), *keys) for twin in range(2)]
    fixed = {"alpha_init": entropy, "fixed_alpha": True, "target_entropy": 0.0}
    loss = SACLoss(actor, twins, loss_function="l2", **fixed)
    loss.make_value_estimator(gamma=0.9)
    SoftUpdate(loss, tau=0.5)
    return loss


@pytest.fixture
def parts():
    policy = make_agent(STATES, ACTIONS, code_size=0).policy
    policy.distribution.log_std.data.fill_(-2)  # Nothing is clipped.
    state, after, ended = torch.randn(32, 3), torch.randn(32, 3), torch.rand(32, 1) < 0.3
    outcome = {"observation": after, "reward": torch.randn(32, 1), "terminated": ended}
    steps = {"observation": state, "action": torch.rand(32, 2), "next": {**outcome, "done": ended}}
    return policy, TwinCritics(3, policy.codec.space, [8]), TensorDict(steps, 32)


def seeded(function, *inputs):
    torch.manual_seed(1)
    return function(*inputs)


def test_the_critics_loss_is_torchrls_without_entropy(parts):
    policy, critics, steps = parts
    after = steps["next"]
    windows = {
        "next_observation": after["observation"],
        "next_state": after["observation"],
        "next_code": torch.zeros(32, 0),
        "return": after["reward"][:, 0],
        "discount": 0.9 * ~after["terminated"][:, 0],
    }
    target = seeded(sac_losses.critic_targets, critics, policy, windows)
    batch = {"state": steps["observation"], "taken": steps["action"]}
    expected, _ = seeded(oracle(policy, critics, 1e-12).qvalue_v2_loss, steps)
    assert_close(sac_losses.critic_loss(critics, batch, target)[0], expected.mean())


def test_the_actors_gradient_is_torchrls_and_spares_the_critics(parts):
    policy, critics, steps = parts
    batch = dict.fromkeys(("observation", "state"), steps["observation"])
    batch["code"] = torch.zeros(32, 0)
    batch["cloned"] = steps["action"]
    seeded(sac_losses.actor_loss, policy, critics, batch, 0.3, 0.0, 0, 0.0)[0].backward()
    theirs = oracle(policy, critics, 0.3)
    seeded(theirs.actor_loss, steps)[0].mean().backward()
    expected = [weight.grad for weight in theirs.actor_network_params.values(True, True)]
    own = [weight.grad for weight in (*policy.actor.parameters(), policy.distribution.log_std)]
    assert_close(*(torch.cat([g.flatten() for g in each]).sort()[0] for each in (own, expected)))
    assert all(weight.grad is None for weight in critics.parameters())


def test_discrete_actions_are_valued_by_their_exact_expectation():
    policy = make_agent(STATES, gym.spaces.MultiDiscrete([2, 2])).policy
    critics = TwinCritics(3, policy.codec.space, [])
    critics.weights[0].data.zero_()
    critics.biases[0].data[:] = torch.tensor([4.0, 8, 10, 20])
    chances = sac_losses.proposal(policy, torch.tensor([[1.0, 3, 1, 1]]).log())
    assert_close(critics(torch.zeros(1, 3), chances), torch.full((2, 1), 1 + 6 + 5 + 10.0))


def test_a_clipped_action_keeps_its_gradient():
    outputs = torch.tensor([[3.0, 0.5]], requires_grad=True)
    action = sac_losses.proposal(make_agent(STATES, ACTIONS).policy, outputs, deterministic=True)
    action.sum().backward()
    assert (action.tolist(), outputs.grad.tolist()) == ([[1, 0.5]], [[1, 1]])


def test_the_anchor_is_the_squared_distance_from_the_clones_action(parts):
    policy, critics, steps = parts
    policy.actor[-1].weight.data.zero_()
    batch = dict.fromkeys(("observation", "state"), steps["observation"])
    batch |= {"code": torch.zeros(32, 0), "cloned": torch.tensor([0.3, -0.4]).expand(32, 2)}
    free, held = (
        seeded(sac_losses.actor_loss, policy, critics, batch, 0.0, 0.0, 0, weight)[0]
        for weight in (0.0, 2.0)
    )
    assert (held - free).item() == pytest.approx(0.5)
