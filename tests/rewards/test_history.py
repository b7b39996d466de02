import numpy as np
import pytest
import torch
from torch import nn
from toys import Match, fit, make_agent, small_module, weights

from corgail_lightning import UserError
from corgail_lightning.experience.history import History
from corgail_lightning.maths.history import most_redundant
from corgail_lightning.rewards import beginners


def played(rounds, capacity):
    live = nn.Linear(1, 1, bias=False)
    history = History(live, capacity)
    for number in range(1, rounds + 1):
        nn.init.constant_(live.weight, number)
        history.offer(live, number)
    return [(each.weight.item(), share) for each, share in history.mixture(live, rounds)]


def test_the_member_between_the_closest_neighbours_is_evicted():
    assert most_redundant([9, 16, 25, 64]) == 1  # The spans are 3, 1, 1 and 3.
    assert most_redundant([1, 4, 64, 81]) == 0


@pytest.mark.parametrize("rounds", [1, 5, 40, 333, 5000])
def test_a_history_covers_a_run_of_any_length(rounds):
    frozen, shares = np.array(played(rounds, 8)).T
    assert frozen[-1] == rounds
    assert len(frozen) >= min(8, rounds)
    assert shares == pytest.approx(np.diff(frozen**0.5, prepend=0) / rounds**0.5)
    assert shares.max() <= max(0.25, rounds**-0.5)


def test_without_a_history_the_live_strategy_is_all():
    assert played(7, 0) == [(7, 1)]
    with pytest.raises(UserError, match="history needs a queue"):
        small_module(algorithm="gail", game={"history": 4})


def test_a_resumed_run_goes_on_with_its_history():
    whole = fit(small_module(rounds=30)).reward.history
    first = fit(small_module(rounds=30), max_epochs=17)
    resumed = fit(small_module(rounds=30), ckpt_path=first.run_dir).reward.history
    assert resumed.rounds == whole.rounds
    assert torch.equal(weights(resumed.members()[-1]), weights(whole.members()[-1]))


def test_beginners_change_nothing_but_the_kept_reward(monkeypatch):
    monkeypatch.setattr(beginners, "UPDATES", 3)
    with_, without = (
        fit(small_module(rounds=24, learner="sac", game={"beginners": count})) for count in (8, 0)
    )
    assert (len(with_.reward.beginners), with_.env_steps) == (2, without.env_steps)
    assert torch.equal(weights(with_), weights(without))
    saved = torch.load(with_.run_dir / "checkpoints/last.ckpt", weights_only=True)
    shares = saved["corgail"]["reward"]["shares"]
    assert (shares[:2], sum(shares)) == ([0.25, 0.25], pytest.approx(1))


@pytest.mark.parametrize(("continuous", "action"), [(False, [1]), (True, [[9.0]])])
def test_spoiling_goes_from_the_policys_action_to_none_of_it(continuous, action):
    policy = make_agent(actions=Match(continuous=continuous).action_space).policy
    actions = torch.tensor(action * 4000)
    assert torch.allclose(beginners.spoiled(1.0, policy, actions), actions)
    mean = beginners.spoiled(0.0, policy, actions).float().mean()
    assert mean == pytest.approx(5 if continuous else 0.5, rel=0.06)
