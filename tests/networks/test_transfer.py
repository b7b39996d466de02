"""A policy that is carried over to another agent, or to another environment."""

from dataclasses import replace

import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch.testing import assert_close
from toys import make_blueprint

from corgail_lightning import UserError
from corgail_lightning.core.spaces import Space
from corgail_lightning.inference.trained_policy import check_spaces
from corgail_lightning.networks.agent import Agent, Style
from corgail_lightning.networks.transfer import inherit

VECTOR = Box(-9, 9, (3,))


def random_agent(styles=1, code_size=2, encoder="flat", actions=VECTOR, hidden=(16,)):
    styles = (Style(1 / styles, [], 0, None),) * styles
    blueprint = make_blueprint(VECTOR, actions, code_size, encoder, styles)
    agent = Agent(replace(blueprint, network=replace(blueprint.network, hidden=list(hidden))))
    for name, value in agent.state_dict().items():
        if "normaliser" not in name:
            value.normal_(0, 0.3)
    return agent


def first_actions(agent, seen, style):
    previous = torch.zeros(len(seen), *agent.blueprint.actions.shape)
    first, styles = torch.ones(len(seen), dtype=torch.bool), torch.full((len(seen),), style)
    return agent(seen, previous, first, styles, True)["action"]


@pytest.mark.parametrize("encoder", ["flat", "whitened"])
@pytest.mark.parametrize(("styles", "sources"), [(1, [0, 0]), (3, [2]), (2, [1, 0, 1])])
@pytest.mark.parametrize("code_sizes", [(0, 2), (2, 0), (2, 3)])
def test_each_new_style_acts_as_its_source_did(encoder, styles, sources, code_sizes):
    old = random_agent(styles, code_sizes[0], encoder)
    new, seen = random_agent(len(sources), code_sizes[1], encoder), torch.randn(20, 3)
    inherit(new, old, sources)
    for style, source in enumerate(sources):
        assert_close(first_actions(new, seen, style), first_actions(old, seen, source))


@pytest.mark.parametrize("hidden", [(), (16,)])
@pytest.mark.parametrize(
    ("shown", "real"),
    [(Discrete(2), Discrete(4, start=-1)), (MultiDiscrete([2, 2]), MultiDiscrete([3, 4]))],
)
def test_actions_that_no_demonstration_showed_start_unlikely(shown, real, hidden):
    old, new = (random_agent(actions=each, hidden=hidden) for each in (shown, real))
    inherit(new, old, [0])
    seen = 3 * torch.randn(50, 3)
    assert torch.equal(first_actions(new, seen, 0), first_actions(old, seen, 0))


@pytest.mark.parametrize(
    ("own", "real", "fits_if_inferred"),
    [
        (Box(-0.5, 3), Box(-1, 1), True),
        (Discrete(2), Discrete(3), True),
        (Discrete(3), Discrete(2), False),
        (Discrete(2), Box(0, 1), False),
    ],
)
def test_only_bounds_that_were_inferred_may_differ(own, real, fits_if_inferred):
    blueprint = make_blueprint(VECTOR, own)
    spaces = blueprint.observations, Space.of(real, "action")
    inferred = replace(blueprint, actions=replace(blueprint.actions, inferred=True))
    if fits_if_inferred:
        check_spaces(inferred, *spaces)
    for refused in [blueprint] + [inferred] * (not fits_if_inferred):
        with pytest.raises(UserError, match="other spaces"):
            check_spaces(refused, *spaces)
