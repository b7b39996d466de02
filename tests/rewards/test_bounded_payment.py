"""The payment that the off-policy learner uses, against values worked out by hand."""

import pytest
import torch

from corgail_lightning.core.settings import DiscriminatorSettings
from corgail_lightning.rewards.payment import Payment

SETTINGS = DiscriminatorSettings(standardise=False, bounded=True, ending_weight=0.25, ending_pace=1)
SCORES = torch.tensor([0.2, 0.4]).logit()  # Less 1/2, they pay -0.3 and -0.1: -0.2 on average.


@pytest.mark.parametrize(
    ("expert_terminates", "own_endings", "ending"),
    [
        (0.0, [1.0], -2),  # The worst.
        (1.0, [1.0], 0.5),  # At the expert's pace, and 0.5 above the agent's own.
        (1.0, [], 1.5 + 2),  # An agent that never ends earns the most for pace.
    ],
)
def test_an_ending_is_paid_around_the_agents_usual_step(expert_terminates, own_endings, ending):
    pay = Payment(SETTINGS, 0.9, expert_terminates)
    pay.calibrate(SCORES, torch.tensor(own_endings), 0.5 * expert_terminates)
    paid = pay(SCORES, torch.tensor([1.5]), torch.tensor([False, True]))
    assert paid.tolist() == pytest.approx([-0.03, -0.01 + 0.9 * -0.2 + 0.25 * ending])
