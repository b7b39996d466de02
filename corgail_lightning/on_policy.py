"""What the imitator and the expert share: an agent, its rollouts, and how they fit a Trainer."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, RichProgressBar, TQDMProgressBar
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from corgail_lightning import checkpoints
from corgail_lightning.callbacks import Evaluation, RunFolder, StepProgress
from corgail_lightning.defaults import Table
from corgail_lightning.distance import DistanceMeter
from corgail_lightning.envs import EnvSource
from corgail_lightning.errors import UserError
from corgail_lightning.hardware import keep_freed_memory
from corgail_lightning.networks.agent import Agent, Blueprint
from corgail_lightning.policy import TrainedPolicy
from corgail_lightning.rollout import Rollout, RolloutCollector
from corgail_lightning.settings import (
    EvaluationSettings,
    NetworkSettings,
    PPOSettings,
    RolloutSettings,
    check_number,
    resolve,
)


class _OneRound:
    """A dataloader of one batch, made on demand. Lightning would prefetch one without a length."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[object]:
        yield self._make()


class OnPolicyModule(LightningModule):
    """One epoch is one round: a rollout, and the updates made from it."""

    def __init__(
        self,
        env: EnvSource,
        total_steps: int | None,
        code_size: int,
        sections: Mapping[str, Any],
        defaults: Table,
        run_dir: str | os.PathLike | None,
        started: float,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.env = env
        self.total_steps = defaults["run"]["total_steps"] if total_steps is None else total_steps
        check_number("total_steps", self.total_steps, 1)
        self.rollout = resolve(RolloutSettings, "rollout", sections["rollout"], defaults)
        self.ppo = resolve(PPOSettings, "ppo", sections["ppo"], defaults)
        self.evaluation = resolve(
            EvaluationSettings, "evaluation", sections["evaluation"], defaults
        )
        network = resolve(NetworkSettings, "network", sections["network"], defaults)
        observations = env.observations.stacked(network.frame_stack)
        env.workers = self.rollout.workers
        self.agent = Agent(Blueprint(observations, env.actions, code_size, network))

        self.run_dir = None if run_dir is None else Path(run_dir)
        self.owns_run_dir = False  # Once it does, a further `fit` continues in the same folder.
        self.extra_config: dict[str, Any] = {}  # Joins the options in config.yaml.
        self.seed = int(torch.randint(2**30, ()))
        self.round = 0  # The round being played, counted from 1.
        self.env_steps = 0
        self.seconds = {"startup": 0.0, "train": 0.0, "evaluation": 0.0}
        self.metrics: dict[str, Tensor | float] = {}  # This round's. Callbacks may add to it.
        self.gradient_norms: dict[str, Tensor] = {}
        self.last_evaluation: dict[str, float] = {}
        self.is_best = False
        self.distance_meter: DistanceMeter | None = None
        self._started = started
        self._collector: RolloutCollector | None = None

    # What a subclass adds to.

    def players(self) -> dict[str, nn.Module]:
        """The networks that are trained, each by its own optimiser."""
        return {"policy": self.agent.policy}

    def make_optimiser(self, player: str) -> Optimizer:
        return self.adam(player, self.ppo.lr)

    def default_callbacks(self) -> list[Callback]:
        return [Evaluation()]

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as plain data, with every default filled in."""
        return {
            **self.env.to_dict(),
            "total_steps": self.total_steps,
            "rollout": asdict(self.rollout),
            "network": asdict(self.agent.blueprint.network),
            "ppo": asdict(self.ppo),
            "evaluation": asdict(self.evaluation),
        }

    def describe(self) -> dict[str, Any]:
        """Facts for summary.json."""
        return {"env": self.env.name}

    # The state of the run.

    @property
    def policy(self) -> TrainedPolicy:
        """The live policy. It shares this module's weights."""
        return TrainedPolicy([self.agent])

    @property
    def steps_per_round(self) -> int:
        return self.rollout.num_envs * self.rollout.steps * self.trainer.world_size

    @property
    def total_rounds(self) -> int:
        return math.ceil(self.total_steps / self.steps_per_round)

    @property
    def finished(self) -> bool:
        return self.round >= self.total_rounds

    def due(self, times: int) -> bool:
        """True in `times` rounds spread evenly over the run, the last round among them."""
        total = self.total_rounds
        return self.round * times // total > (self.round - 1) * times // total

    def progress(self) -> dict[str, float]:
        return {
            "round": self.round,
            "env_steps": self.env_steps,
            "train_seconds": self.seconds["train"],
            "steps_per_second": self.env_steps / self.seconds["train"],
        }

    # A round.

    def collect(self) -> Rollout | tuple[()]:
        assert self._collector is not None
        with self.trainer.precision_plugin.forward_context():  # The dataloader is outside autocast.
            rollout = self._collector.collect()
        self.env_steps += self.steps_per_round
        if returns := self._collector.env.recent_returns:
            self.metrics["train/return_mean"] = fmean(returns)
        return rollout

    def _begin_round(self) -> Rollout | tuple[()]:
        self._round_started = time.perf_counter()
        self.round += 1
        self.metrics = {}
        left = 1 - (self.round - 1) / self.total_rounds
        for group in self._optimisers["policy"].param_groups:
            group["lr"] = self.ppo.lr * min(1.0, left / (self.ppo.lr_decay or left))
        return self.collect()

    def descend(self, player: str, loss: Tensor) -> None:
        """One optimiser step. Each has its own backward pass, as DDP and 16-mixed require."""
        self._stepping = player
        self.manual_backward(loss)
        self._optimisers[player].step()
        self._optimisers[player].zero_grad()

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Gradients are unscaled by now."""
        weights = self.player_weights[self._stepping]
        norm = nn.utils.get_total_norm(
            [w.grad for w in weights if w.grad is not None], foreach=True
        )
        self.gradient_norms[self._stepping] = norm
        self.metrics[f"{self._stepping}/gradient_norm"] = norm
        if self._stepping == "policy" and self.ppo.max_grad_norm:
            nn.utils.clip_grads_with_norm_(weights, self.ppo.max_grad_norm, norm, foreach=True)

    def report(self, metrics: Mapping[str, Tensor]) -> None:
        """Values stay on the device until a row is logged."""
        self.metrics |= {name: value.detach() for name, value in metrics.items()}

    def on_train_epoch_start(self) -> None:
        self._evaluated_before = self.seconds["evaluation"]

    def on_train_batch_end(self, *_: Any) -> None:
        evaluating = self.seconds["evaluation"] - self._evaluated_before
        self.seconds["train"] += time.perf_counter() - self._round_started - evaluating
        self.trainer.should_stop |= self.finished

    # Fitting a Trainer, even a bare one.

    @LightningModule.trainer.setter  # type: ignore[attr-defined,untyped-decorator]
    def trainer(self, trainer: Trainer | None) -> None:
        # No hook comes before Lightning turns an unset max_epochs into 1,000.
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None and trainer.max_epochs is None:
            trainer.fit_loop.max_epochs = -1

    def configure_callbacks(self) -> list[Callback]:
        """Attach each default unless the user gave an instance of its class."""
        trainer = self.trainer
        defaults = [*self.default_callbacks(), RunFolder(bool(trainer.checkpoint_callbacks))]
        kept = [each for each in trainer.callbacks if not _is_lightnings_default(each)]
        if trainer.progress_bar_callback not in (None, *kept):
            defaults.append(StepProgress())
        missing = [each for each in defaults if not any(isinstance(k, type(each)) for k in kept)]
        # Set here, not returned: Lightning drops any callback whose class a returned one extends.
        # Defaults go first, so that the user's see a finished round; checkpoints are written last.
        trainer.callbacks = sorted(
            [*missing, *kept],
            key=lambda each: isinstance(each, ModelCheckpoint) * 2 + isinstance(each, RunFolder),
        )
        return []

    def setup(self, stage: str) -> None:
        strategy = self.trainer.strategy
        if isinstance(strategy, DDPStrategy):  # Each backward pass reaches one player's weights.
            strategy._ddp_kwargs["find_unused_parameters"] = True
        self.seed = strategy.broadcast(self.seed)
        self.trainer.log_every_n_steps = 1  # An epoch has one batch, so self.log needs this.
        self.player_weights = {
            name: list(network.parameters()) for name, network in self.players().items()
        }

    def adam(self, player: str, lr: float) -> Optimizer:
        # Fused Adam unscales gradients itself, which would be too late for clipping.
        fused = getattr(self.trainer.precision_plugin, "scaler", None) is None
        return torch.optim.Adam(self.player_weights[player], lr, eps=1e-5, fused=fused)

    def configure_optimizers(self) -> list[Optimizer]:
        return [self.make_optimiser(player) for player in self.players()]

    def train_dataloader(self) -> _OneRound:
        return _OneRound(self._begin_round)

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch

    def on_fit_start(self) -> None:
        self.trainer.should_stop = self.finished

    def on_train_start(self) -> None:
        optimisers = self.trainer.strategy._lightning_optimizers
        self._optimisers = dict(zip(self.players(), optimisers, strict=True))
        self._threads = torch.get_num_threads()
        if self.env.observations.has_images:
            keep_freed_memory()
        elif max(self.agent.blueprint.network.hidden, default=0) <= 128:
            torch.set_num_threads(1)  # Threads cost small networks more than they save.
        # Each rank, and each resumption, gets streams of its own.
        seed = hash((self.seed, self.round, self.global_rank)) % 2**31
        torch.manual_seed(seed)
        pool = self.env.pool(self.rollout.num_envs, seed, "training")
        self._collector = RolloutCollector(self.agent, pool, self.rollout.steps, self.device)
        self.seconds["startup"] = time.perf_counter() - self._started

    def on_train_end(self) -> None:
        self.close_environments()

    def close_environments(self) -> None:
        if self._collector is not None:
            self._collector.close()
            self._collector = None
            torch.set_num_threads(self._threads)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = self.options()
        checkpoint[checkpoints.ENTRY] = {
            "format_version": checkpoints.FORMAT_VERSION,
            "blueprint": self.agent.blueprint.to_dict(),
            **{name: getattr(self, name) for name in _SAVED},
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.check_format(checkpoint, "The checkpoint")
        shapes = [
            {key: getattr(value, "shape", None) for key, value in weights.items()}
            for weights in (checkpoint["state_dict"], self.state_dict())
        ]
        if shapes[0] != shapes[1]:
            raise UserError(
                "The checkpoint holds other networks than these options describe. Resume with the "
                "config.yaml of its run."
            )
        for name in _SAVED:
            setattr(self, name, checkpoint[checkpoints.ENTRY][name])


_SAVED = ("seed", "round", "env_steps", "seconds", "last_evaluation")


def _is_lightnings_default(callback: Callback) -> bool:
    """Its bar would restart every round, and its checkpoint would be written as often."""
    if isinstance(callback, ModelCheckpoint) and type(callback) is ModelCheckpoint:
        return callback.dirpath is None and callback.state_key == ModelCheckpoint().state_key
    return type(callback) in (TQDMProgressBar, RichProgressBar)
