"""Carrying a policy over to an agent with other styles, or another size of code."""

from collections.abc import Sequence

import torch
from torch import Tensor

from corgail_lightning.networks.agent import Agent, Blueprint
from corgail_lightning.networks.encoders import Whitening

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
        weight = torch.zeros_like(state[layer + "weight"])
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
    fitting = {k: v for k, v in saved.items() if k in state and v.shape == state[k].shape}
    new.load_state_dict(state | fitting)


def _columns(weight: Tensor, blueprint: Blueprint, agent: Agent) -> Sequence[Tensor]:
    """Views of a first layer's weights on the features, the style and the rest of the code."""
    features = agent.policy.feature_size
    return weight.tensor_split([features, features + blueprint.style_size], dim=1)
