"""Carrying a policy over to an agent with other styles, or another size of code."""

from collections.abc import Sequence

import torch
from torch import Tensor

from corgail_lightning.core.spaces import Space
from corgail_lightning.networks.agent import Agent, Blueprint
from corgail_lightning.networks.encoders import Whitening

UNSEEN_MARGIN = 3.0
_FIRST_LAYERS = ("policy.actor.0.", "policy.critic.0.")


@torch.no_grad()
def inherit(new: Agent, old: Agent, sources: Sequence[int]) -> None:
    """In style j, `new` will act as `old` does in style sources[j]. New inputs start unread."""
    state, saved = new.state_dict(), old.state_dict()
    sources = list(sources) if new.blueprint.style_size else list(sources[:1])
    views = old.blueprint.style_size or 1
    whitened = isinstance(old.policy.encoder, Whitening)

    def in_new_styles(columns: Tensor) -> Tensor:
        return columns.unflatten(-1, (views, -1))[..., sources, :].flatten(-2)

    for layer in _FIRST_LAYERS:
        features, styles, code = _columns(saved[layer + "weight"], old.blueprint, old)
        weight = features.new_zeros(len(features), state[layer + "weight"].shape[1])
        own_features, own_styles, own_code = _columns(weight, new.blueprint, new)
        own_features.copy_(in_new_styles(features) if whitened else features)
        shared = min(code.shape[1], own_code.shape[1])
        own_code[:, :shared] = code[:, :shared]
        if styles.shape[1] and own_styles.shape[1]:
            own_styles.copy_(styles[:, sources])
        elif styles.shape[1]:
            saved[layer + "bias"] = saved[layer + "bias"] + styles[:, sources[0]]
        saved[layer + "weight"] = weight
    for name in ("policy.encoder.matrix", "policy.encoder.offset") if whitened else ():
        saved[name] = in_new_styles(saved[name])
    actions = new.blueprint.actions
    if actions.discrete and _choices(actions) != _choices(old.blueprint.actions):
        _carry_choices(saved, old, new)
    fitting = {k: v for k, v in saved.items() if k in state and v.shape == state[k].shape}
    new.load_state_dict(state | fitting)


def _carry_choices(saved: dict[str, Tensor], old: Agent, new: Agent) -> None:
    """Demonstrations may have shown only some actions. The others start out unlikely."""
    before, after = (_choices(agent.blueprint.actions) for agent in (old, new))
    shares = torch.zeros(len(after), len(before))
    for row, (element, value) in enumerate(after):
        # An unseen action's logit lies below the mean of its rivals', so it is never the likeliest.
        rivals = [i for i, choice in enumerate(before) if choice[0] == element]
        sources = [i for i in rivals if before[i][1] == value] or rivals
        shares[row, sources] = 1 / len(sources)
    unseen = torch.tensor([choice not in before for choice in after])
    layer = f"policy.actor.{len(old.policy.actor) - 1}."
    saved[layer + "weight"] = shares @ saved[layer + "weight"]
    saved[layer + "bias"] = shares @ saved[layer + "bias"] - UNSEEN_MARGIN * unseen


def _choices(space: Space) -> list[tuple[int, int]]:
    """The element and the value that each of the actor's outputs stands for."""
    ends = enumerate(zip(*space.bounds, strict=True))
    return [(i, value) for i, (low, high) in ends for value in range(int(low), int(high) + 1)]


def _columns(weight: Tensor, blueprint: Blueprint, agent: Agent) -> Sequence[Tensor]:
    """Views of a first layer's weights on the features, the style and the rest of the code."""
    features = agent.policy.feature_size
    return weight.tensor_split([features, features + blueprint.style_size], dim=1)
