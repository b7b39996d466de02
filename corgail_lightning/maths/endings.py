"""How an episode's ending is scored, and what the policy is paid for it."""

from torch import Tensor

# Where `ending_loss` drives the score of an ending that no demonstration shows.
WORST_ENDING = -2.0


def ending_loss(scores: Tensor, expert: bool) -> Tensor:
    """One side's part of -(E_expert[e] - E_agent[e]) + (E_expert[e^2] + E_agent[e^2]) / 4.

    The sum is least at e = 2 (p_expert - p_agent) / (p_expert + p_agent), which lies in [-2, 2].
    """
    return (scores.square() / 4 + (-scores if expert else scores)).mean()


def pace_score(expert_rate: float, agent_rate: Tensor) -> Tensor:
    """The best score under `ending_loss` for ending at all, given each side's rate per step."""
    return 2 * (expert_rate - agent_rate) / (expert_rate + agent_rate)


def ending_rewards(ranked: Tensor, expert_termination_rate: float) -> Tensor:
    """The reward for each termination, given its score less a baseline from the agent's endings.

    As far as the expert terminates too, an ending is ranked against the agent's other endings.
    As far as it does not, any ending is the worst.
    """
    return expert_termination_rate * ranked + (1 - expert_termination_rate) * WORST_ENDING


def lasting_rewards(lead: Tensor) -> Tensor:
    """The reward for a termination, where nobody knows how the demonstrations ended.

    The last step is taken to last, and earns its `lead` over the expert's mean step score: a gain
    at the expert's goal, and a loss where the expert never goes. Against the agent's own mean, a
    poor walker would be paid for falling forward.
    """
    return lead.clamp(WORST_ENDING, -WORST_ENDING)
