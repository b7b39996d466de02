"""CorGAIL as a LightningModule."""

import os
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback
from pytorch_lightning.utilities import rank_zero_warn
from torch import Tensor, nn
from torch.optim import Optimizer

from corgail_lightning.callbacks import (
    FTPLNoise,
    FTRLPenalty,
    GameCallback,
    GameDiagnostics,
    MediatorReward,
    QueuePruning,
)
from corgail_lightning.core.batch import Batch
from corgail_lightning.core.errors import UserError
from corgail_lightning.core.options import resolve
from corgail_lightning.core.settings import (
    Algorithm,
    CloningSettings,
    DiscriminatorSettings,
    EvaluationSettings,
    GameSettings,
    MediatorSettings,
    PPOSettings,
    RolloutSettings,
)
from corgail_lightning.demos import Demonstrations
from corgail_lightning.demos.loading import bundled_demos, load_and_split
from corgail_lightning.envs import EnvFactory, EnvSource
from corgail_lightning.experience.collector import Rollout
from corgail_lightning.experience.demo_source import ExpertData
from corgail_lightning.inference.distance_meter import DistanceMeter
from corgail_lightning.learners.mediation import mediator_loss
from corgail_lightning.learners.ppo import (
    cloning_loss,
    improve_policy,
    with_advantages,
    with_cloning,
)
from corgail_lightning.maths.utilities import Utilities
from corgail_lightning.networks.settings import NetworkSettings
from corgail_lightning.rewards.game import Game
from corgail_lightning.runtime.descent import Objective
from corgail_lightning.runtime.ranks import average
from corgail_lightning.storage.checkpoints import ENTRY
from corgail_lightning.training.base import OnPolicyModule
from corgail_lightning.training.defaults import defaults_for
from corgail_lightning.training.styles import describe_styles, infer_styles

MOVES = ("discriminator", "policy", "mediator")  # In the order of a round.


class CorGAILModule(OnPolicyModule):
    """Learns to play like the demonstrations. The environment's reward is only ever reported.

    Each group of settings may also be given as a dict.

    Args:
        env: A Gymnasium id, a Procgen game, or a function that returns an environment.
        demos: A path, the name of a bundled set, or anything else that `load_demos` takes.
        num_demos: Train on only the first episodes.
        total_steps: Environment steps to train for, over all devices.
        algorithm: Sets the defaults that make the game one of these methods.
        env_kwargs: Passed to the environment.
        demo_columns: Which columns of the demonstrations are what, if their names do not say.
        run_dir: Where results go. By default, a new folder under runs/.
        compile: Compile acting and the updates. By default, only where the run will repay it.
    """

    def __init__(
        self,
        env: str | EnvFactory,
        demos: str | os.PathLike | Demonstrations | dict | list | tuple | None = None,
        num_demos: int | None = None,
        total_steps: int | None = None,
        algorithm: Algorithm = "corgail",
        env_kwargs: dict[str, Any] | None = None,
        demo_columns: dict[str, Any] | None = None,
        run_dir: str | os.PathLike | None = None,
        rollout: RolloutSettings = RolloutSettings(),
        network: NetworkSettings = NetworkSettings(),
        ppo: PPOSettings = PPOSettings(),
        cloning: CloningSettings = CloningSettings(),
        discriminator: DiscriminatorSettings = DiscriminatorSettings(),
        mediator: MediatorSettings = MediatorSettings(),
        game: GameSettings = GameSettings(),
        evaluation: EvaluationSettings = EvaluationSettings(),
        compile: bool | None = None,
    ) -> None:
        started = time.perf_counter()
        source = EnvSource(env, env_kwargs)
        if demos is None:
            raise UserError(f"Give demos: a path, or one of {', '.join(bundled_demos())}.")
        defaults = defaults_for(source.observations, algorithm)
        mediator = resolve(MediatorSettings, "mediator", mediator, defaults)
        share = resolve(EvaluationSettings, "evaluation", evaluation, defaults).held_out
        training, held_out = load_and_split(demos, num_demos, share, source, demo_columns)
        meter = DistanceMeter.of_demos(source.observations, source.actions, training, held_out)
        labels = infer_styles(training, meter, mediator.styles)
        # A method that uses no styles gets a mixture's defaults too, so that comparisons are fair.
        defaults = defaults_for(source.observations, algorithm, training, bool(labels.any()))

        shared = {"rollout": rollout, "network": network, "ppo": ppo, "evaluation": evaluation}
        super().__init__(source, total_steps, shared, defaults, run_dir, compile, started)
        cloning = resolve(CloningSettings, "cloning", cloning, defaults)
        discriminator = resolve(DiscriminatorSettings, "discriminator", discriminator, defaults)
        game = resolve(GameSettings, "game", game, defaults)
        self.algorithm, self.mediator, self.cloning = algorithm, mediator, cloning
        self.demos, self.distance_meter = training, meter
        named = os.fspath(demos) if isinstance(demos, str | os.PathLike) else None
        self._demo_options = {"demos": named, "num_demos": num_demos, "demo_columns": demo_columns}

        self.build_agent(mediator.code_size, describe_styles(training, labels, mediator))
        self.agent.policy.normaliser.load_state_dict(meter.normaliser.state_dict())
        expert = ExpertData(self.demos, self.agent.blueprint)
        if not expert.has_actions and (algorithm == "bc" or cloning.weight or cloning.warm_rounds):
            raise UserError("Cloning needs actions, and these demonstrations have none.")
        if self.demos.terminated is None:
            discriminator = replace(discriminator, ending_weight=0.0)
        self.game = Game(self.agent, expert, discriminator, game, self.ppo.gamma)

    def training_step(self, rollout: Rollout, *_: Any) -> None:
        """One round of Alg. 3. The dataloader has run Alg. 1, and QueuePruning will run Alg. 2."""
        if not self.playing:
            return self._clone()
        agent, game, descents = self.agent, self.game, self.descents
        over_ranks = partial(average, self.trainer)

        with self.phase("discriminator"):  # It steps against the queue of policies.
            game.begin_round(agent, rollout.steps, over_ranks)
            self.metrics |= game.improve_discriminator(agent, descents["discriminator"])

        with self.phase("reward"):  # The queue of discriminators pays the policy.
            scores = game.score(rollout.steps)
            reward = game.reward(rollout.steps, scores, over_ranks)
            steps = with_advantages(rollout, reward, self.ppo)

        with self.phase("policy"):
            improve_policy(agent.policy, steps, self.ppo, self._descend_policy)

        if agent.mediator is not None:
            with self.phase("mediator"):  # Eq. 8, from every queued strategy's utility.
                batch, entropy = self.mediator.batch, self.mediator.entropy
                steps, utilities = game.utilities(agent, steps, scores, batch, self.ppo.clip)
                reward = self._mediator_reward(utilities)
                descents["mediator"](mediator_loss, [(agent, steps, reward, entropy)])
        self.report_moves(player for player in MOVES if player in descents)

    @property
    def game_round(self) -> int:
        """t in Alg. 2 and Eq. 4-5: rounds of cloning alone do not count."""
        return self.round - self.cloning.warm_rounds

    @property
    def playing(self) -> bool:
        """False in a round of cloning alone, which takes no environment steps."""
        return self.algorithm != "bc" and self.game_round > 0

    def collect(self) -> Rollout | tuple[()]:
        return super().collect() if self.playing else ()

    def _clone(self) -> None:
        """As many gradient steps as PPO takes in a round."""
        minibatches = max(1, self.rollout.num_envs * self.rollout.steps // self.ppo.minibatch)
        series = ((self.agent, self._draw_expert()) for _ in range(self.ppo.epochs * minibatches))
        with self.phase("policy"):
            self.descents["policy"](cloning_loss, series)
        self.report_moves(["policy"])

    def _draw_expert(self) -> Batch:
        return self.game.expert.draw(self.ppo.minibatch, self.device)

    def _descend_policy(self, objective: Objective, series: Iterable[tuple[Any, ...]]) -> None:
        if not (weight := self.cloning.weight):
            return self.descents["policy"](objective, series)
        both = ((self.agent, self._draw_expert(), weight, objective, *inputs) for inputs in series)
        self.descents["policy"](with_cloning, both)

    def perturb_loss(self, player: str, loss: Tensor) -> Tensor:
        for callback in self._game_callbacks:
            loss = callback.perturb_loss(self, player, loss)
        return loss

    def _mediator_reward(self, utilities: Utilities) -> Tensor:
        rewards = [callback.reward_mediator(self, utilities) for callback in self._game_callbacks]
        return torch.stack([reward for reward in rewards if reward is not None]).sum(0)

    def players(self) -> dict[str, nn.Module]:
        players = {**super().players(), "discriminator": self.game.discriminator}
        return (
            players if self.agent.mediator is None else {**players, "mediator": self.agent.mediator}
        )

    def learning_rate(self, player: str) -> float:
        others = {"discriminator": self.game.settings.lr, "mediator": self.mediator.lr}
        return others.get(player, super().learning_rate(player))

    def make_optimiser(self, player: str) -> Optimizer:
        if player == "discriminator" and self.game.settings.model == "kernel":
            return torch.optim.SGD(self.player_weights[player], self.game.settings.lr)
        return super().make_optimiser(player)

    def default_callbacks(self) -> list[Callback]:
        settings = self.game.queues.settings
        regularisers: dict[str, list[Callback]] = {"ftpl": [FTPLNoise()], "ftrl": [FTRLPenalty()]}
        return [
            *([GameDiagnostics(), QueuePruning()] if settings.queue_size > 1 else []),
            *regularisers.get(settings.regulariser, []),
            *([MediatorReward()] if self.mediator.code_size else []),
            *super().default_callbacks(),
        ]

    def on_train_start(self) -> None:
        super().on_train_start()
        self._game_callbacks = [c for c in self.trainer.callbacks if isinstance(c, GameCallback)]
        self.game.queues.move_samples(self.device)
        if self.algorithm != "bc" and self.total_rounds <= self.cloning.warm_rounds:
            rank_zero_warn(
                f"This run will only clone: its {self.cloning.warm_rounds} cloning.warm_rounds "
                f"count as {self.cloning.warm_rounds * self.steps_per_round:,} steps, and "
                f"total_steps is {self.total_steps:,}. Raise total_steps for the game to start."
            )

    def options(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm,
            **self._demo_options,
            **super().options(),
            "cloning": asdict(self.cloning),
            "discriminator": asdict(self.game.settings),
            "mediator": asdict(self.mediator),
            "game": asdict(self.game.queues.settings),
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """With these, evaluation and the learned reward need no demonstrations."""
        super().on_save_checkpoint(checkpoint)
        assert self.distance_meter is not None
        checkpoint[ENTRY] |= {
            "demo_features": self.distance_meter.means,
            "demos_have_actions": self.game.expert.has_actions,
            "demo_termination_rate": self.game.expert.termination_rate,
        }

    def describe(self) -> dict[str, Any]:
        returns = self.demos.returns
        return {
            **super().describe(),
            "algorithm": self.algorithm,
            "demos": len(self.demos),
            "styles": len(self.agent.blueprint.styles),
            "demo_return_mean": None if returns is None else float(returns.mean()),
        }
