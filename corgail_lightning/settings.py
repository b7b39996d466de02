"""Training options. One left unset follows from the spaces and the algorithm (`defaults.py`)."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, TypeVar, get_args, get_origin

from corgail_lightning.errors import UserError, did_you_mean

Algorithm = Literal["corgail", "no_regret", "gail", "wgail", "kernel", "bc"]


def _auto(low: float = 0, high: float = math.inf) -> Any:
    return field(default=None, metadata={"range": (low, high)})


@dataclass(frozen=True)
class RolloutSettings:
    """The experience of one round.

    Args:
        num_envs: Environments stepped together, on each device.
        steps: Steps in each environment per round.
        workers: Processes that step Gymnasium environments, for slow simulators; 0 uses none.
    """

    num_envs: int = _auto(1)
    steps: int = _auto(2)
    workers: int = _auto()


@dataclass(frozen=True)
class NetworkSettings:
    """The shape of the policy and the discriminator.

    Args:
        encoder: The CNN that reads images; or `flat`, to hand observations straight to the heads;
            or `whitened`, to decorrelate them first.
        features: Width of a CNN's output.
        hidden: Widths of the hidden layers in each head.
        activation: The policy's and the critic's, between those layers.
        log_std: Initial log standard deviation of continuous actions, with bounds at -1 and 1.
        frame_stack: How many of the latest observations the networks see.
    """

    encoder: Literal["flat", "whitened", "nature", "compact", "impala"] = _auto()
    features: int = _auto(1)
    hidden: list[int] = _auto(1)
    log_std: float = _auto(-10, 3)
    frame_stack: int = _auto(1)
    activation: Literal["silu", "tanh"] = _auto()


@dataclass(frozen=True)
class PPOSettings:
    """The policy's update.

    Args:
        lr: Adam's learning rate.
        lr_decay: The last share of the run, over which the learning rate falls to zero.
        epochs: Passes over each rollout.
        minibatch: Transitions per gradient step.
        gamma: Discount.
        gae_lambda: Lambda of generalised advantage estimation.
        clip: Half-width of the clipped probability ratio.
        entropy: Weight of the entropy bonus (lambda in Eq. 1).
        value_weight: Weight of the critic's loss.
        max_grad_norm: Gradients are scaled down to this norm.
    """

    lr: float = _auto()
    lr_decay: float = _auto(0, 1)
    epochs: int = _auto(1)
    minibatch: int = _auto(1)
    gamma: float = _auto(0, 0.9999)
    gae_lambda: float = _auto(0, 1)
    clip: float = _auto()
    entropy: float = _auto()
    value_weight: float = _auto()
    max_grad_norm: float = _auto()


@dataclass(frozen=True)
class CloningSettings:
    """Behavioural cloning beside the game.

    Args:
        weight: Weight of a cloning term in the policy's loss.
        warm_rounds: Rounds of cloning alone before the game starts.
    """

    weight: float = _auto()
    warm_rounds: int = _auto()


@dataclass(frozen=True)
class DiscriminatorSettings:
    """The discriminator's update, and the reward made from its scores.

    Args:
        model: A neural network, or a linear function of random Fourier features.
        loss: The Wasserstein utility of Alg. 3, or the cross-entropy of Eq. 1.
        lr: Learning rate (Adam for a network, plain ascent for a kernel).
        steps: Gradient steps per round.
        batch: Expert transitions per step, and as many of the agent's.
        ending_batch: Expert endings per step, and as many of the agent's.
        gradient_penalty: Weight of a zero-centred gradient penalty on interpolates.
        score_penalty: Weight of the mean squared score.
        weight_penalty: mu in the term mu/2 * |theta|^2.
        constraint: The set that weights are projected on after each step: a box (`clip`), matrices
            of bounded `spectral` norm, or a Euclidean `ball`.
        bound: The size of that set.
        shift: Images are shifted at random by up to this many pixels.
        ending_shift_factor: Endings are shifted this many times as far.
        ending_decoys: Train the ending score against the demonstrations' earlier states too.
        ending_pace: Weight of what any ending earns while the agent's episodes outlast the
            expert's, and loses while they are shorter.
        ending_weight: Weight of the ending score in the reward; 0 leaves endings unscored.
        standardise: Centre and scale the step scores on each round's own statistics.
    """

    model: Literal["network", "kernel"] = _auto()
    loss: Literal["wasserstein", "cross_entropy"] = _auto()
    lr: float = _auto()
    steps: int = _auto(1)
    batch: int = _auto(1)
    ending_batch: int = _auto(1)
    gradient_penalty: float = _auto()
    score_penalty: float = _auto()
    weight_penalty: float = _auto()
    constraint: Literal["none", "clip", "spectral", "ball"] = _auto()
    bound: float = _auto()
    shift: int = _auto()
    ending_shift_factor: int = _auto()
    ending_decoys: bool = _auto()
    ending_pace: float = _auto()
    ending_weight: float = _auto()
    standardise: bool = _auto()


@dataclass(frozen=True)
class MediatorSettings:
    """The mediator and its update.

    Args:
        styles: How many styles to split the demonstrations into. One is held through each episode.
            0 finds the number, which is 1 for images, or unless episodes fall into clear groups.
        shuffle_styles: Deal the styles out at random, as a control.
        code_size: C, the length of the part of a code that is drawn at each step; 0 leaves it out.
        lr: Adam's learning rate.
        batch: Transitions in its one step per round.
        entropy: Weight of its entropy bonus.
    """

    styles: int = _auto()
    shuffle_styles: bool = _auto()
    code_size: int = _auto()
    lr: float = _auto()
    batch: int = _auto(2)
    entropy: float = _auto()


@dataclass(frozen=True)
class GameSettings:
    """The strategy queues.

    Args:
        queue_size: K, the live strategy and K - 1 frozen ones.
        live_share: The weight kept for the live strategy.
        weights: How the remaining weight is shared.
        sample_size: Transitions that a frozen policy keeps from its last rollout.
        regulariser: The default callback that perturbs the losses: Eq. 5, Eq. 4 or neither.
    """

    queue_size: int = _auto(1)
    live_share: float = _auto(0, 1)
    weights: Literal["uniform", "equilibrium"] = _auto()
    sample_size: int = _auto(1)
    regulariser: Literal["ftpl", "ftrl", "none"] = _auto()


@dataclass(frozen=True)
class EvaluationSettings:
    """Evaluation during and after training.

    Args:
        times: Evaluations spread over the run, the last at its end; 0 turns evaluation off.
        episodes: Episodes in each.
        final_episodes: Episodes in the last.
        held_out: Share of the demonstrations kept from training, to measure the R-distance. None
            are if `num_demos` leaves some over, or if there are fewer than five.
        video: Record the final policy.
    """

    times: int = _auto()
    episodes: int = _auto(1)
    final_episodes: int = _auto(1)
    held_out: float = _auto(0, 0.5)
    video: bool = _auto()


Section = TypeVar("Section")


def resolve(kind: type[Section], name: str, given: Any, defaults: Mapping[str, Any]) -> Section:
    """Complete `given`, a settings object or a dict, from `defaults[name]`, and check it."""
    chosen = given if isinstance(given, Mapping) else asdict(given)
    values = dict(defaults[name])
    for key, value in chosen.items():
        if key not in values:
            raise UserError(f"There is no option {name}.{key}.{did_you_mean(key, values)}")
        if value is not None:
            values[key] = value
    for option in fields(kind):  # type: ignore[arg-type]
        _check(f"{name}.{option.name}", values[option.name], option.type, *option.metadata["range"])
    return kind(**values)


def _check(name: str, value: Any, kind: Any, low: float, high: float) -> None:
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise UserError(f"{name} is {value!r}; use one of {', '.join(get_args(kind))}.")
    elif get_origin(kind) is list:
        if not isinstance(value, list | tuple):
            raise UserError(f"{name} is {value!r}; use a list, such as [64, 64].")
        for item in value:
            _check(f"An item of {name}", item, get_args(kind)[0], low, high)
    else:
        check_number(name, value, low, high, whole=kind is not float)


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, whole: bool = True
) -> None:
    if not isinstance(value, int if whole else int | float) or not low <= value <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{name} is {value!r}; use a {'whole ' * whole}number {limits}.")
