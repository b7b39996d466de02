"""What the imitator and the expert share: an agent, its rollouts, and how they fit a Trainer."""

import math
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import WandbLogger
from torch import Tensor, nn
from torch.optim import Optimizer

from corgail_lightning.callbacks import Evaluation, Interruption
from corgail_lightning.core.options import check_number, resolve
from corgail_lightning.core.settings import EvaluationSettings, PPOSettings, RolloutSettings
from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.collector import Rollout, RolloutCollector
from corgail_lightning.inference.distance_meter import DistanceMeter
from corgail_lightning.inference.trained_policy import TrainedPolicy
from corgail_lightning.networks.agent import Agent, Blueprint, Style
from corgail_lightning.networks.settings import NetworkSettings
from corgail_lightning.runtime.compiling import Compiler
from corgail_lightning.runtime.descent import Descent, check_finite, needs_lightning
from corgail_lightning.runtime.hardware import keep_freed_memory
from corgail_lightning.runtime.ranks import seed_round
from corgail_lightning.storage import checkpoints
from corgail_lightning.storage.trust import code_in, sign
from corgail_lightning.training.defaults import Table
from corgail_lightning.training.trainer_setup import OneRound, adapt_strategy, attach_callbacks

ROUNDS_THAT_REPAY_COMPILING = 2000
_SAVED = ("seed", "round", "env_steps", "seconds", "phase_seconds", "last_evaluation")


class OnPolicyModule(LightningModule):
    """One epoch is one round: a rollout, and the updates made from it."""

    def __init__(
        self,
        env: EnvSource,
        total_steps: int | None,
        sections: Mapping[str, Any],
        defaults: Table,
        run_dir: str | os.PathLike | None,
        compile: bool | None,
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
        self.network = resolve(NetworkSettings, "network", sections["network"], defaults)
        env.workers = self.rollout.workers

        self.compiles = compile
        self.run_dir = None if run_dir is None else Path(run_dir)
        self.owns_run_dir = False  # Once it does, a further `fit` continues in the same folder.
        self.extra_config: dict[str, Any] = {}  # Joins the options in config.yaml.
        self.seed = int(torch.randint(2**30, ()))
        self.round = 0  # The round being played, counted from 1.
        self.env_steps = 0
        self.seconds = {"startup": 0.0, "train": 0.0, "evaluation": 0.0, "compile": 0.0}
        self.phase_seconds: dict[str, float] = {}
        self.interrupted_by = 0  # A signal's number.
        self.metrics: dict[str, Tensor | float] = {}  # This round's. Callbacks may add to it.
        self.descents: dict[str, Descent] = {}
        self.last_evaluation: dict[str, float] = {}
        self.is_best = False
        self.distance_meter: DistanceMeter | None = None
        self._started = started
        self._collector: RolloutCollector | None = None
        self._compiler = Compiler(False)
        self._counted_until = 0.0
        self._identity = uuid.uuid4().hex

    # What a subclass adds to.

    def build_agent(self, code_size: int = 0, styles: Sequence[Style] = ()) -> None:
        observations = self.env.observations.stacked(self.network.frame_stack)
        blueprint = Blueprint(observations, self.env.actions, code_size, self.network, (*styles,))
        self.agent = Agent(blueprint)

    def players(self) -> dict[str, nn.Module]:
        """The networks that are trained, each by its own optimiser."""
        return {"policy": self.agent.policy}

    def learning_rate(self, player: str) -> float:
        """This round's. It follows the options, even where a checkpoint holds another."""
        left = 1 - max(0, self.round - 1) / self.total_rounds
        return self.ppo.lr * (min(1.0, left / self.ppo.lr_decay) if self.ppo.lr_decay else 1.0)

    def make_optimiser(self, player: str) -> Optimizer:
        # Fused Adam unscales gradients itself, which would be too late for clipping.
        fused = getattr(self.trainer.precision_plugin, "scaler", None) is None
        return torch.optim.Adam(self.player_weights[player], eps=1e-5, fused=fused)

    def perturb_loss(self, player: str, loss: Tensor) -> Tensor:
        return loss

    def default_callbacks(self) -> list[Callback]:
        return [Evaluation(), Interruption()]

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as plain data, with every default filled in."""
        return {
            **self.env.to_dict(),
            "total_steps": self.total_steps,
            "rollout": asdict(self.rollout),
            "network": asdict(self.network),
            "ppo": asdict(self.ppo),
            "evaluation": asdict(self.evaluation),
            "compile": self.compiles,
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
            "steps_per_second": self.env_steps / (self.seconds["train"] or math.inf),
        }

    # A round.

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Counts the time inside, less any spent compiling."""
        started = self._clock()
        yield
        self.phase_seconds[name] = self.phase_seconds.get(name, 0.0) + self._clock() - started

    def _clock(self) -> float:
        return time.perf_counter() - self.seconds["evaluation"] - self._compiler.seconds

    def collect(self) -> Rollout | tuple[()]:
        assert self._collector is not None
        # The dataloader runs outside autocast.
        with self.phase("rollout"), self.trainer.precision_plugin.forward_context():
            rollout = self._collector.collect()
        self.env_steps += self.steps_per_round
        if returns := self._collector.env.recent_returns:
            self.metrics["train/return_mean"] = fmean(returns)
        return rollout

    def _begin_round(self) -> Rollout | tuple[()]:
        self.round += 1
        self.metrics = {}
        seed_round(self.seed, self.round, self.global_rank, self.device)
        for player, descent in self.descents.items():
            descent.set_lr(self.learning_rate(player))
        return self.collect()

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Gradients are unscaled by now."""
        for descent in self.descents.values():
            if descent.weights is optimizer.param_groups[0]["params"]:
                descent.clip()

    def report_moves(self, players: Iterable[str]) -> None:
        """Check and report each player's last step. Values stay on the device until logged."""
        descents = {player: self.descents[player] for player in players}
        check_finite(descents, self.round)
        for player, descent in descents.items():
            self.metrics |= {name: value.detach() for name, value in descent.metrics.items()}
            self.metrics[f"{player}/gradient_norm"] = descent.gradient_norm

    def on_train_batch_end(self, *_: Any) -> None:
        """All the time between rounds counts as training too: callbacks, logs and checkpoints."""
        now = self._clock()
        self.seconds["train"] += now - self._counted_until
        self._counted_until, self.seconds["compile"] = now, self._compiler.seconds
        self.trainer.should_stop |= self.finished

    # Fitting a Trainer, even a bare one.

    @LightningModule.trainer.setter  # type: ignore[attr-defined,untyped-decorator]
    def trainer(self, trainer: Trainer | None) -> None:
        # No hook comes before Lightning turns an unset max_epochs into 1,000.
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None and trainer.max_epochs is None:
            trainer.fit_loop.max_epochs = -1

    def configure_callbacks(self) -> list[Callback]:
        # Set here, not returned: Lightning drops any callback whose class a returned one extends.
        attach_callbacks(self.trainer, self.default_callbacks())
        return []

    def setup(self, stage: str) -> None:
        adapt_strategy(self.trainer.strategy)
        self.seed = self.trainer.strategy.broadcast(self.seed)
        self.trainer.log_every_n_steps = 1  # An epoch has one batch, so self.log needs this.
        self.player_weights = {
            name: list(network.parameters()) for name, network in self.players().items()
        }

    def configure_optimizers(self) -> list[Optimizer]:
        return [self.make_optimiser(player) for player in self.players()]

    def train_dataloader(self) -> OneRound:
        return OneRound(self._begin_round)

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch

    def on_fit_start(self) -> None:
        self.trainer.should_stop, self.interrupted_by = self.finished, 0

    def on_train_start(self) -> None:
        self._threads = torch.get_num_threads()
        small = max(self.network.hidden, default=0) <= 128
        small &= not self.env.observations.has_images
        if self.env.observations.has_images:
            keep_freed_memory()
        # Threads cost small networks more than they save, and OpenMP hangs in a forked process.
        if small or getattr(self.trainer.strategy.launcher, "_start_method", None) == "fork":
            torch.set_num_threads(1)
        repays = small and self.device.type == "cpu" and not needs_lightning(self)
        repays &= self.total_rounds - self.round >= ROUNDS_THAT_REPAY_COMPILING
        self._compiler = Compiler(repays if self.compiles is None else self.compiles)
        self._compiler.seconds = self.seconds["compile"]
        optimisers = self.trainer.strategy._lightning_optimizers
        for player, optimiser in zip(self.players(), optimisers, strict=True):
            limit = self.ppo.max_grad_norm if player == "policy" else 0
            perturb = partial(self.perturb_loss, player)
            self.descents[player] = Descent(self, optimiser, limit, perturb, self._compiler)
        seed = seed_round(self.seed, self.round, self.global_rank, self.device)
        pool = self.env.pool(self.rollout.num_envs, seed, "training")
        self._collector = RolloutCollector(
            self.agent, pool, self.rollout.steps, self.device, self._compiler
        )
        self.seconds["startup"] = time.perf_counter() - self._started
        self._counted_until = self._clock()

    def on_train_end(self) -> None:
        self.close_environments()

    def close_environments(self) -> None:
        if self._collector is not None:
            self._collector.close()
            self._collector = None
            self._compiler.close()
            torch.set_num_threads(self._threads)

    def get_extra_state(self) -> dict[str, Any]:
        """In the state dict, because that is all that spawned or forked ranks send back."""
        where = {"identity": self._identity, "run_dir": self.run_dir and str(self.run_dir)}
        return {name: getattr(self, name) for name in _SAVED} | where

    def set_extra_state(self, state: Any) -> None:
        for name in _SAVED:
            setattr(self, name, state[name])
        if state["identity"] == self._identity and state["run_dir"]:
            self.run_dir = Path(state["run_dir"])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name in ("identity", "run_dir"):  # A checkpoint may be moved, or shared.
            checkpoint["state_dict"]["_extra_state"][name] = None
        wandb = [each for each in self.trainer.loggers if isinstance(each, WandbLogger)]
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = self.options()
        checkpoint[checkpoints.ENTRY] = {
            "format_version": checkpoints.FORMAT_VERSION,
            "blueprint": self.agent.blueprint.to_dict(),
            "signatures": sign(code_in(self.options())),
            "round": self.round,
            "wandb_id": wandb[0].version if wandb else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.check_resumable(checkpoint, asdict(self.network), self.state_dict())
