"""Training options. One left unset follows from the task (`training/defaults.py`)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from corgail_lightning.core.options import Whole, choice, number

Algorithm = Literal[
    "corgail", "no_regret", "gail", "wgail", "kernel", "bc", "dagger", "sqil", "airl"
]


@dataclass(frozen=True)
class RolloutSettings:
    """The experience of one round.

    Args:
        num_envs: Environments stepped together. Several devices share them out.
        steps: Steps in each environment per round.
        workers: Processes that step Gymnasium environments, for slow simulators; 0 uses none.
    """

    num_envs: Whole = number(1)
    steps: Whole = number(2)
    workers: Whole = number()


@dataclass(frozen=True)
class PPOSettings:
    """The policy's update.

    Args:
        lr: The learning rate.
        lr_decay: The last share of the run, over which the learning rate falls to zero.
        epochs: Passes over each rollout.
        minibatch: Transitions per gradient step.
        gamma: Discount.
        gae_lambda: Lambda of generalised advantage estimation.
        clip: Half-width of the clipped probability ratio.
        entropy: Weight of the entropy bonus (lambda in Eq. 1).
        value_weight: Weight of the critic's loss.
        max_grad_norm: Gradients are scaled down to this norm.
        optimiser: `muon` trains a CNN in far fewer steps, but each costs more.
        critic_rounds: The game's first rounds, in which the reward trains only the critic. An
            untrained discriminator would spoil a good clone.
    """

    lr: float = number()
    lr_decay: float = number(0, 1)
    epochs: Whole = number(1)
    minibatch: Whole = number(1)
    gamma: float = number(0, 0.9999)
    gae_lambda: float = number(0, 1)
    clip: float = number()
    entropy: float = number()
    value_weight: float = number()
    max_grad_norm: float = number()
    optimiser: Literal["adam", "muon"] = choice()
    critic_rounds: Whole = number()


@dataclass(frozen=True)
class SACSettings:
    """The off-policy learner's update.

    Args:
        lr: Adam's learning rate, for the actor and the critics.
        lr_decay: The last share of the run, over which the actor's learning rate falls to zero.
        updates_per_step: Gradient steps of the critics for each environment step.
        batch: Transitions per gradient step.
        expert_share: The share of each batch that comes from the demonstrations.
        gamma: Discount.
        return_steps: Rewards that are summed before the critics' own estimate takes over.
        entropy: Weight of the entropy bonus (lambda in Eq. 1).
        target_rate: How far the target critics follow the critics at each step.
        cloning_steps: Gradient steps of cloning that the actor takes in the first round.
        anchor: Weight of a pull, in every state, towards the policy as the game began.
        critic_rounds: Rounds in which only the critics learn, while an empty replay fills.
        hidden: Widths of the critics' hidden layers.
        capacity: The latest steps that each device keeps for replay.
        scouting_steps: Steps of random play before training. No input's scale is then smaller than
            how far that play strays from the demonstrations.
    """

    lr: float = number()
    lr_decay: float = number(0, 1)
    updates_per_step: float = number()
    batch: Whole = number(2)
    expert_share: float = number(0, 0.9)
    gamma: float = number(0, 0.9999)
    return_steps: Whole = number(1)
    entropy: float = number()
    target_rate: float = number(0, 1)
    cloning_steps: Whole = number()
    anchor: float = number()
    critic_rounds: Whole = number()
    hidden: list[Whole] = number(1)
    capacity: Whole = number(1)
    scouting_steps: Whole = number()


@dataclass(frozen=True)
class PlanSettings:
    """A policy that commits to several actions, and the mediator that chooses among its plans.

    Args:
        steps: Actions in a plan; 0 turns plans off.
        candidates: Random codes that the mediator chooses from; 1 leaves it no choice.
        lr: The policy's learning rate while it clones.
        batch: Plans per gradient step.
        input_noise: Added to normalised vectors while cloning.
        gamma: Discount, for each step.
        updates: Gradient steps of the mediator per round.
        practice: Gradient steps of the policy per round, on its own best plans and the expert's.
        practice_lr: The learning rate of those steps.
        exploration: The size of a random offset to each plan in training, as a share of a typical
            plan's.
        capacity: The latest plans that each device keeps for replay.
    """

    steps: Whole = number()
    candidates: Whole = number(1)
    lr: float = number()
    batch: Whole = number(2)
    input_noise: float = number()
    gamma: float = number(0, 0.9999)
    updates: Whole = number(1)
    practice: Whole = number()
    practice_lr: float = number()
    exploration: float = number()
    capacity: Whole = number(1)


@dataclass(frozen=True)
class CloningSettings:
    """Behavioural cloning beside the game.

    Args:
        weight: Weight of a cloning term in the policy's loss.
        warm_rounds: Rounds of cloning alone before the game starts.
        lr: The peak learning rate of those rounds, which falls to zero by their end; 0 leaves them
            the policy's own.
        batch: Demonstrated steps in each gradient step; 0 takes as many as `ppo.minibatch`.
        temperature: Below 1, a clone of discrete actions favours the likelier ones: their
            probabilities are raised to the power of its inverse.
        shift: Cloned images are shifted at random by up to this many pixels.
        recolour: Their channels are mixed at random, by about this much.
    """

    weight: float = number()
    warm_rounds: Whole = number()
    lr: float = number()
    batch: Whole = number()
    temperature: float = number(0.01)
    shift: Whole = number()
    recolour: float = number()


@dataclass(frozen=True)
class DiscriminatorSettings:
    """The discriminator's update, and the reward made from its scores.

    Args:
        model: A neural network, or a linear function of random Fourier features.
        loss: `wasserstein` (Alg. 3), `cross_entropy` (Eq. 1), or your own function from the
            expert's scores and the agent's to a loss.
        lr: Learning rate (Adam for a network, plain ascent for a kernel).
        steps: Gradient steps per round.
        batch: Expert transitions per step, and as many of the agent's.
        ending_batch: Expert endings per step, and as many of the agent's.
        gradient_penalty: Weight of a zero-centred gradient penalty on interpolates.
        penalise_features: Take that gradient at the encoder's output, not at its input.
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
        bounded: Pay sigmoid(score) - 1/2 for a step, which keeps one scale from round to round.
        states_only: Score states, and leave the actions out.
        goal_share: This share of the expert's batch is its last steps, as if it had stayed there.
        reads: The part of the observation that it sees: entries such as [0, 3, 5-9], or a Dict's
            keys. Demonstrations may then hold only that part. Empty, it sees all.
        window: It sees this many of the latest observations; 0 sees what the policy does.
    """

    model: Literal["network", "kernel"] = choice()
    loss: str | Callable = choice("wasserstein", "cross_entropy")
    lr: float = number()
    steps: Whole = number(1)
    batch: Whole = number(1)
    ending_batch: Whole = number(1)
    gradient_penalty: float = number()
    penalise_features: bool = choice()
    score_penalty: float = number()
    weight_penalty: float = number()
    constraint: Literal["none", "clip", "spectral", "ball"] = choice()
    bound: float = number()
    shift: Whole = number()
    ending_shift_factor: Whole = number()
    ending_decoys: bool = choice()
    ending_pace: float = number()
    ending_weight: float = number()
    standardise: bool = choice()
    bounded: bool = choice()
    states_only: bool = choice()
    goal_share: float = number(0, 1)
    reads: list[int | str] = choice()
    window: Whole = number()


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

    styles: Whole = number()
    shuffle_styles: bool = choice()
    code_size: Whole = number()
    lr: float = number()
    batch: Whole = number(2)
    entropy: float = number()


@dataclass(frozen=True)
class GameSettings:
    """The strategy queues.

    Args:
        queue_size: K, the live strategy and K - 1 frozen ones.
        live_share: The weight kept for the live strategy.
        weights: How the remaining weight is shared.
        sample_size: Transitions that a frozen policy keeps from its last rollout.
        regulariser: The default callback that perturbs the losses: Eq. 5, Eq. 4 or neither.
        history: Discriminators from all through the run, which the kept reward mixes.
        beginners: Discriminators that join the history at the end, each trained against the policy
            with its actions spoiled. Their rollouts train nothing else, and are not counted.
    """

    queue_size: Whole = number(1)
    live_share: float = number(0, 1)
    weights: Literal["uniform", "equilibrium"] = choice()
    sample_size: Whole = number(1)
    regulariser: Literal["ftpl", "ftrl", "none"] = choice()
    history: Whole = number()
    beginners: Whole = number()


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
        actions: How the policy plays, in evaluations and in its export.
        best_by: What chooses best.ckpt. Only `distance` needs no reward.
    """

    times: Whole = number()
    episodes: Whole = number(1)
    final_episodes: Whole = number(1)
    held_out: float = number(0, 0.5)
    video: bool = choice()
    actions: Literal["auto", "sampled", "likeliest"] = choice()
    best_by: Literal["distance", "return", "success"] = choice()


@dataclass(frozen=True)
class Settings:
    """Every group, complete. The networks' settings are in the agent's blueprint."""

    rollout: RolloutSettings
    ppo: PPOSettings
    cloning: CloningSettings
    discriminator: DiscriminatorSettings
    mediator: MediatorSettings
    game: GameSettings
    evaluation: EvaluationSettings
    sac: SACSettings = SACSettings()  # Unset, unless it is the learner.
    plan: PlanSettings = PlanSettings()  # Likewise.

    @property
    def gamma(self) -> float:
        """The learner's discount."""
        return next(g for g in (self.plan.gamma, self.sac.gamma, self.ppo.gamma) if g is not None)
