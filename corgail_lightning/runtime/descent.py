"""A player's optimiser step: through Lightning, from a trace, or as one compiled graph."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.core.optimizer import LightningOptimizer
from pytorch_lightning.plugins import MixedPrecision, Precision
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.optim.adam import Adam, adam

from corgail_lightning.core.batch import Batch
from corgail_lightning.core.errors import UserError
from corgail_lightning.runtime import private
from corgail_lightning.runtime.compiling import Compiler
from corgail_lightning.runtime.muon import Muon
from corgail_lightning.runtime.tracing import Tracer, is_own

# Gives a loss, and metrics to report.
Objective = Callable[..., tuple[Tensor, Batch]]
Gradients = tuple[Tensor | None, ...]
Series = Iterable[tuple[Any, ...]]

STEPS_IN_A_GRAPH = 4  # Entering a graph costs a quarter of a small step. More compile slowly.
_CALLBACK_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step")
_MODULE_HOOKS = (*_CALLBACK_HOOKS, "backward", "manual_backward")
_ADAM_EXTRAS = ("weight_decay", "amsgrad", "maximize")


def clip_gradients(gradients: list[Tensor], limit: float) -> Tensor:
    """Scale them down to a norm of `limit`, unless that is 0. Returns the norm that they had."""
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
    if limit:
        private.scale_all(gradients, (limit / (norm + 1e-6)).clamp(max=1))
    return norm


def takes_plain_steps(module: LightningModule, own_class: type[LightningModule]) -> bool:
    """Whether every optimiser is one that we know, and nothing acts between a loss and its step.

    Only then does a recorded step give the eager one's result. Hooks of `own_class` do not count.
    """
    trainer: Any = module.trainer
    precision = trainer.precision_plugin
    return not (
        trainer.world_size > 1
        or type(precision) not in (Precision, MixedPrecision)
        or getattr(precision, "scaler", None) is not None
        or any(is_overridden(hook, module, own_class) for hook in _MODULE_HOOKS)
        or any(is_overridden(h, c, Callback) for c in trainer.callbacks for h in _CALLBACK_HOOKS)
        or not all(map(_is_plain, trainer.optimizers))
    )


def _is_plain(optimiser: torch.optim.Optimizer) -> bool:
    first, *others = optimiser.param_groups
    extras = others or any(first.get(extra) for extra in _ADAM_EXTRAS)
    return type(optimiser) in (Adam, Muon) and not extras and not private.has_hooks(optimiser)


class Descent:
    """Steps one player's optimiser, and keeps the last step's metrics.

    Args:
        perturb: Maps the objective's loss to the one that is descended.
        graphs: While it is enabled, steps do not go through Lightning.
    """

    def __init__(
        self,
        module: LightningModule,
        optimiser: LightningOptimizer,
        max_grad_norm: float,
        perturb: Callable[[Tensor], Tensor],
        graphs: Compiler | Tracer | None,
    ) -> None:
        self._module, self._optimiser, self._graphs = module, optimiser, graphs
        self._limit, self._perturb = max_grad_norm, perturb
        self._groups = optimiser.param_groups
        self._muon = optimiser.optimizer if isinstance(optimiser.optimizer, Muon) else None
        self.weights: list[Tensor] = [each for group in self._groups for each in group["params"]]
        self.loss = self.gradient_norm = torch.zeros((), device=module.device)
        self.metrics: Batch = {}
        self._lr = torch.zeros((), device=module.device)  # A graph's input.
        self._moments: list[list[Tensor]] = []

    def set_lr(self, lr: float) -> None:
        for group in self._groups:
            group["lr"] = lr
        if isinstance(self._graphs, Compiler):
            self._lr.fill_(lr)

    def __call__(self, objective: Objective, series: Series) -> None:
        series = iter(series)
        if isinstance(self._graphs, Compiler) and self._muon is None:
            self._take_compiled_steps(self._graphs, objective, series)
        elif isinstance(self._graphs, Tracer) and self._graphs.enabled and is_own(objective):
            self._take_traced_steps(self._graphs, objective, series)
        for inputs in series:  # Each step has its own backward pass, as DDP and 16-mixed require.
            self.loss, self.metrics = objective(*inputs)
            self._module.manual_backward(self._perturb(self.loss))
            self._optimiser.step()
            torch.clear_autocast_cache()  # It would go on serving the weights from before the step.
            for weight in self.weights:
                weight.grad = None

    def clip(self) -> None:
        """Call it once the gradients are unscaled."""
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        self.gradient_norm = clip_gradients(gradients, self._limit)

    def _adam_state(self) -> list[list[Tensor]]:
        """The optimiser's own tensors, which it would create on its first step."""
        states = [self._optimiser.state[weight] for weight in self.weights]
        for weight, state in zip(self.weights, states, strict=True):
            state.setdefault("step", torch.zeros((), device=weight.device))
            state.setdefault("exp_avg", torch.zeros_like(weight))
            state.setdefault("exp_avg_sq", torch.zeros_like(weight))
        return [[state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step")]

    def _gradients(self, objective: Objective, *inputs: Any) -> tuple[Tensor, Batch, Gradients]:
        loss, metrics = objective(*inputs)
        found = torch.autograd.grad(self._perturb(loss), self.weights, allow_unused=True)
        return loss.detach(), {name: value.detach() for name, value in metrics.items()}, found

    def _adam_inputs(self, found: Gradients) -> list[list[Any]]:
        """Weights, gradients, both moments and step counts, for each weight with a gradient."""
        return [
            [tensor for tensor, gradient in zip(column, found, strict=True) if gradient is not None]
            for column in (self.weights, found, *self._moments)
        ]

    def _traced_gradients(self, *arguments: Any) -> tuple[Tensor, Batch, Gradients]:
        """Each is laid out as its weight is, which fused Adam takes for granted."""
        loss, metrics, found = self._gradients(*arguments)
        laid_out = tuple(
            g if g is None or g.stride() == w.stride() else torch.empty_like(w).copy_(g)
            for w, g in zip(self.weights, found, strict=True)
        )
        return loss, metrics, laid_out

    def _take_traced_steps(self, tracer: Tracer, objective: Objective, series: Series) -> None:
        gradients: list[Tensor] = []
        for inputs in series:
            self.loss, self.metrics, found = tracer(
                Descent._traced_gradients, self, objective, *inputs
            )
            gradients = [gradient for gradient in found if gradient is not None]
            if self._limit:
                self.gradient_norm = clip_gradients(gradients, self._limit)
            if self._muon is None:
                self._moments = self._moments or self._adam_state()
                private.fused_adam(self._adam_inputs(found), self._groups[0])
            else:
                self._muon.step_along(found, tracer)
            torch.clear_autocast_cache()
            private.count_step(self._optimiser)
        if gradients and not self._limit:
            self.gradient_norm = clip_gradients(gradients, 0)

    def _take_compiled_steps(
        self, compiler: Compiler, objective: Objective, series: Series
    ) -> None:
        while compiler.enabled and (group := list(islice(series, STEPS_IN_A_GRAPH))):
            self._moments = self._moments or self._adam_state()
            last = compiler(Descent._whole_steps, self, objective, group)
            self.loss, self.metrics, self.gradient_norm = last
            torch.clear_autocast_cache()
            for _ in group:
                private.count_step(self._optimiser)

    def _whole_steps(
        self, objective: Objective, group: list[tuple[Any, ...]]
    ) -> tuple[Tensor, Batch, Tensor]:
        return [self._whole_step(objective, *inputs) for inputs in group][-1]

    def _whole_step(self, objective: Objective, *inputs: Any) -> tuple[Tensor, Batch, Tensor]:
        loss, metrics, found = self._gradients(objective, *inputs)
        weights, gradients, means, squares, steps = self._adam_inputs(found)
        beta1, beta2 = self._groups[0]["betas"]
        with torch.no_grad():
            norm = clip_gradients(gradients, self._limit)
            adam(
                *(weights, gradients, means, squares, [], steps),
                **{"foreach": False, "amsgrad": False, "weight_decay": 0, "maximize": False},  # type: ignore[arg-type]
                beta1=beta1,
                beta2=beta2,
                lr=self._lr,
                eps=self._groups[0]["eps"],
            )
        return loss, metrics, norm


@torch.no_grad()
def check_finite(descents: Mapping[str, Descent], round_number: int) -> None:
    """Names the first player that has a NaN, since it spreads to those who move later.

    An infinite gradient alone is no fault: in 16-mixed, the scaler skips that step.
    """
    sizes = [d.loss + nn.utils.get_total_norm(d.weights) for d in descents.values()]
    for player, finite in zip(descents, torch.stack(sizes).isfinite().tolist(), strict=True):
        if not finite:
            raise UserError(
                f"The {player}'s loss or weights became NaN or infinite in round {round_number}. "
                "Lower its learning rate, or use precision 32-true. The checkpoints are from "
                "before that."
            )
