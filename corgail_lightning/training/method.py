"""A method on a Trainer, even a bare one: its rounds, optimisers, callbacks and evaluations."""

import warnings
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_warn
from torch import Tensor
from torch.optim import Optimizer

from corgail_lightning import callbacks
from corgail_lightning.experience.collector import RolloutCollector
from corgail_lightning.experience.source import Rollout
from corgail_lightning.loop import RoundModule
from corgail_lightning.maths.utilities import Utilities
from corgail_lightning.rewards.beginners import face_beginners
from corgail_lightning.rewards.game import Game
from corgail_lightning.rewards.scoring import LOSSES
from corgail_lightning.runtime import private
from corgail_lightning.runtime.compiling import Compiler
from corgail_lightning.runtime.descent import Descent, takes_plain_steps
from corgail_lightning.runtime.ranks import seed_round
from corgail_lightning.runtime.seeding import random_state_kept
from corgail_lightning.runtime.tracing import Tracer, is_own
from corgail_lightning.runtime.turn import Turn
from corgail_lightning.training import trainer_setup
from corgail_lightning.training.trainer_setup import EvaluationSchedule, OneBatch

SMALL_BATCH = 1024


class MethodModule(RoundModule):
    def __init__(self, run_dir: Path | None, compile: bool | None) -> None:
        super().__init__(run_dir)
        self.compiles = compile
        self._collector: RolloutCollector | None = None
        self._schedule: EvaluationSchedule | None = None
        self._undo = ExitStack()
        self._published: list[str] = []

    # Setting up.

    @LightningModule.trainer.setter  # type: ignore[attr-defined,untyped-decorator]
    def trainer(self, trainer: Trainer | None) -> None:
        # No hook comes before Lightning fills in max_epochs, and picks a checkpoint to resume.
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None and trainer.state.fn == "fit":
            trainer_setup.prepare_fit(trainer, self)

    @property
    def accelerator(self) -> str:
        """For a Trainer: "cpu" where a GPU would only add waiting, and otherwise "auto"."""
        settings = self.settings
        batch = settings.sac.batch or settings.ppo.minibatch
        own_batch = self.env is not None and self.env.fixed_size  # It may live on a GPU.
        small = self.agent.blueprint.is_small and batch <= SMALL_BATCH and not own_batch
        return "cpu" if small else "auto"

    def default_callbacks(self) -> list[Callback]:
        game, wanted = self.settings.game, list[Callback]()
        if self.reward is not None:
            queued = [callbacks.GameDiagnostics(), callbacks.QueuePruning()]
            regularisers = {"ftpl": [callbacks.FTPLNoise()], "ftrl": [callbacks.FTRLPenalty()]}
            wanted += queued if game.queue_size > 1 else []
            wanted += regularisers.get(game.regulariser, [])  # type: ignore[arg-type]
            wanted += [callbacks.MediatorReward()] if self.agent.mediator else []
        return [*wanted, callbacks.Evaluation(), callbacks.Interruption()]

    def configure_callbacks(self) -> list[Callback]:
        # Set here, not returned: Lightning drops any callback whose class a returned one extends.
        trainer_setup.attach_callbacks(self.trainer, self.default_callbacks())
        if self.trainer.state.fn == "fit" and self._schedule is None:
            self._schedule = EvaluationSchedule(self.trainer, self.settings.evaluation.times > 0)
        return []

    def setup(self, stage: str) -> None:
        if private.is_forked(self.trainer):  # OpenMP hangs in a forked process.
            torch.set_num_threads(1)
        trainer_setup.adapt_strategy(self.trainer.strategy)
        trainer_setup.check_device(self.trainer.strategy.root_device, self.agent.blueprint)
        self.seed = self.trainer.strategy.broadcast(self.seed)
        self.trainer.log_every_n_steps = 1  # An epoch has one batch, so self.log needs this.
        self._undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")

    def make_optimiser(self, player: str) -> Optimizer:
        """Override it for another optimiser. Its learning rate is set anew in each round."""
        own = self.players()[player]
        if own.optimiser is not None:
            return own.optimiser(self.weights_of(player), lr=own.lr)
        # Fused Adam unscales gradients itself, which would be too late for clipping.
        fused = getattr(self.trainer.precision_plugin, "scaler", None) is None
        return torch.optim.Adam(self.weights_of(player), eps=1e-5, fused=fused)

    def weights_of(self, player: str) -> list[torch.nn.Parameter]:
        return [each for each in self.players()[player].network.parameters() if each.requires_grad]

    def configure_optimizers(self) -> list[Optimizer]:
        return [self.make_optimiser(player) for player in self.players()]

    def on_fit_start(self) -> None:
        self.trainer.should_stop, self.interrupted_by = self.finished, 0

    def on_train_start(self) -> None:
        self._undo.enter_context(random_state_kept(self.device))
        self._undo.callback(torch.set_num_threads, torch.get_num_threads())
        blueprint = self.agent.blueprint
        if blueprint.is_small:
            torch.set_num_threads(1)
        plain = takes_plain_steps(self, MethodModule)
        on_cpu, seconds = self.device.type == "cpu", self.stopwatch.seconds
        self._game_callbacks = [
            each for each in self.trainer.callbacks if isinstance(each, callbacks.GameCallback)
        ]
        self._players, optimisers = self.players(), self.optimizers()
        self.compiler = self._undo.enter_context(closing(Compiler(bool(self.compiles), seconds)))
        gains = on_cpu and blueprint.reads_vectors
        self.tracer = Tracer(self.compiles is None and gains and self._has_only_own_code(), seconds)
        self._graphs = self.compiler if self.compiles else self.tracer

        optimisers = optimisers if isinstance(optimisers, list) else [optimisers]
        graphs = self._graphs if plain and self._graphs.enabled else None
        for (name, player), optimiser in zip(self._players.items(), optimisers, strict=True):
            perturb = partial(self.perturb_loss, name)
            self.descents[name] = Descent(self, optimiser, player.max_grad_norm, perturb, graphs)
        self.policies.move_samples(self.device)
        if self.task.demos is not None:
            self._undo.enter_context(self.task.demos.kept_on(self.device))
        if self.learner.collects and not self.finished:
            self._start_collecting()
        self.stopwatch.start_training()

    def _has_only_own_code(self) -> bool:
        """In the networks, and in all that a loss goes through."""
        code: list[Any] = [type(each) for each in self.modules() if each is not self]
        code += [type(self).perturb_loss, *map(type, self._game_callbacks)]
        named = self.settings.discriminator.loss
        return all(map(is_own, code)) and (named is None or named in list(LOSSES))

    def _is_untouched(self) -> bool:
        """A callback may freeze weights, or hook into a network, at any time."""
        networks = [player.network for player in self._players.values()]
        trained = all(w.requires_grad for each in self.descents.values() for w in each.weights)
        return trained and not any(map(private.has_forward_hooks, networks))

    def _start_collecting(self) -> None:
        assert self.env is not None
        warm_rounds = self.settings.cloning.warm_rounds
        if self.round + self.rounds_left <= warm_rounds:
            rank_zero_warn(
                f"This run will only clone: its {warm_rounds} cloning.warm_rounds count as "
                f"{warm_rounds * self.steps_per_round:,} steps, and total_steps is "
                f"{self.total_steps:,}. Raise total_steps for the game to start."
            )
        envs, steps = self.round_shape
        seed = seed_round(self.seed, self.round, self.global_rank, self.device)
        pool = self.env.pool(envs, seed, "training")
        agent = self.learner.behaviour
        self._collector = RolloutCollector(agent, pool, steps, self.device, self._graphs)
        self._undo.callback(self._collector.close)

    def release(self) -> None:
        if self._schedule is not None:
            self._schedule.restore()
        self._collector = self._schedule = None
        self._undo.close()
        if self.env is not None:
            self.env.close()

    def teardown(self, stage: str) -> None:
        self.release()

    # Each round.

    def train_dataloader(self) -> OneBatch:
        return OneBatch(self._begin_round)

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch

    def _begin_round(self) -> Rollout | tuple[()]:
        self.round += 1
        self.round_began_at, self.steps = self.steps, self.steps + self.steps_per_round
        self.metrics, self.evaluated, self.is_best = {}, False, False
        seed_round(self.seed, self.round, self.global_rank, self.device)
        self.tracer.enabled = self.tracer.enabled and self._is_untouched()
        progress = self.progress
        for name, player in self._players.items():  # The options hold, whatever a checkpoint says.
            self.descents[name].set_lr(player.learning_rate(progress))
        return () if self._collector is None or self.warming_up else self._collect(self._collector)

    def _collect(self, collector: RolloutCollector) -> Rollout:
        # The dataloader runs outside autocast.
        with self.stopwatch.phase("rollout"), self.trainer.precision_plugin.forward_context():
            rollout = collector.collect()
        self.env_steps += self.steps_per_round
        self.metrics |= {f"train/{key}": v for key, v in collector.recent_statistics().items()}
        if "env_reward" in self.task.reward_reads:
            return replace(rollout, steps={**rollout.steps, "env_reward": rollout.env_reward})
        return rollout

    def perturb_loss(self, player: str, loss: Tensor) -> Tensor:
        for callback in self._game_callbacks:
            loss = callback.perturb_loss(self, player, loss)
        return loss

    def reward_mediator(self, utilities: Utilities) -> Tensor:
        rewards = [callback.reward_mediator(self, utilities) for callback in self._game_callbacks]
        return torch.stack([reward for reward in rewards if reward is not None]).sum(0)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Gradients are unscaled by now."""
        for descent in self.descents.values():
            if descent.weights[0] is optimizer.param_groups[0]["params"][0]:
                descent.clip()

    def on_train_batch_end(self, *_: Any) -> None:
        assert self._schedule is not None
        if self.finished and isinstance(self.reward, Game) and self._collector is not None:
            turn = Turn(self.trainer, self.descents, 1.0, {}, self.tracer)
            face_beginners(self.reward, self._collector, self.game_round, turn)
        self.stopwatch.count_round()
        self.trainer.should_stop |= self.finished
        self._schedule.decide(self.round, self.due(self.settings.evaluation.times), self.finished)
        self._publish()

    def _publish(self) -> None:
        """Lightning's callbacks see this round's metrics, and none from an earlier one."""
        shown = self.trainer.callback_metrics
        for name in self._published:
            shown.pop(name, None)
        latest = self.counters() | self.metrics
        shown.update({name: torch.as_tensor(value) for name, value in latest.items()})
        self._published = list(latest)

    # Evaluation is Lightning's validation. The Evaluation callback plays the episodes.

    def val_dataloader(self) -> OneBatch:
        return OneBatch(tuple)

    def test_dataloader(self) -> OneBatch:
        return OneBatch(tuple)

    def validation_step(self, *_: Any) -> None:
        pass

    def test_step(self, *_: Any) -> None:
        pass

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        if self.trainer.state.fn == "fit":
            self._publish()
