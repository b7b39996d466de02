"""Every use of another library's private API. An upgrade that breaks one fails its test here."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from subprocess import Popen
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.trainer.connectors.callback_connector import _CallbackConnector
from torch import Tensor

# PyTorch.


def scale_all(tensors: list[Tensor], factor: Tensor) -> None:
    torch._foreach_mul_(tensors, factor)


def cpu_multiplies_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def has_hooks(optimiser: torch.optim.Optimizer) -> bool:
    """Whether anything is registered on its steps, or on the gradients of its weights."""
    from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

    hooks: list[Any] = [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]
    hooks += [optimiser._optimizer_step_pre_hooks, optimiser._optimizer_step_post_hooks]
    for weight in (weight for group in optimiser.param_groups for weight in group["params"]):
        hooks += [weight._backward_hooks, weight._post_accumulate_grad_hooks]
    return any(hooks)


def compilation_errors() -> tuple[type[Exception], ...]:
    from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

    return TorchDynamoException, FailOnRecompileLimitHit


@contextmanager
def watching_compilation(options: dict[str, Any], on_start: Any, on_end: Any) -> Iterator[None]:
    """Sets Dynamo's `options`, and calls back around the compilation of each graph."""
    dynamo = torch._dynamo
    with dynamo.config.patch(options), ExitStack() as stack:
        hooks = dynamo.callback_handler
        stack.callback(hooks.remove_start_callback, dynamo.on_compile_start(on_start))
        stack.callback(hooks.remove_end_callback, dynamo.on_compile_end(on_end))
        yield


# Lightning.


def count_step(optimiser: Any) -> None:
    """Advance `trainer.global_step` for a step that was taken without Lightning."""
    optimiser._on_before_step()
    optimiser._on_after_step()


def allow_unused_weights(ddp_strategy: Any) -> None:
    ddp_strategy._ddp_kwargs["find_unused_parameters"] = True


def is_forked(trainer: Trainer) -> bool:
    return getattr(trainer.strategy.launcher, "_start_method", None) == "fork"


def cluster_environment(trainer: Trainer) -> Any:
    return trainer._accelerator_connector.cluster_environment


def other_ranks(trainer: Trainer) -> list[Popen[Any]]:
    """The processes that this one launched."""
    processes = getattr(trainer.strategy.launcher, "procs", ())
    return [process for process in processes if isinstance(process, Popen)]


def ignore_hpc_checkpoints(trainer: Trainer) -> None:
    """Under SLURM, Lightning would resume any hpc_ckpt_*.ckpt in its root folder, unasked."""
    if trainer._checkpoint_connector._hpc_resume_path:
        trainer._checkpoint_connector._user_managed = True


def callbacks_given(trainer: Trainer) -> list[Callback]:
    """Those that the user passed. Empty for a Trainer made before this file was imported."""
    return getattr(trainer, "_corgail_callbacks_given", [])


_on_trainer_init = _CallbackConnector.on_trainer_init


@functools.wraps(_on_trainer_init)
def _note_callbacks_given(connector: Any, callbacks: Any, *args: Any, **kwargs: Any) -> None:
    # Lightning keeps no record of which callbacks are its own defaults. This only adds one.
    given = [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())
    connector.trainer._corgail_callbacks_given = given
    _on_trainer_init(connector, callbacks, *args, **kwargs)


_CallbackConnector.on_trainer_init = _note_callbacks_given  # type: ignore[method-assign,assignment]


def wandb_init_options(logger: Any) -> dict[str, Any]:
    """What a `WandbLogger` will pass to `wandb.init`. It can be edited until the run starts."""
    return logger._wandb_init


def started_wandb_run(logger: Any) -> Any:
    """None if the logger has not started one. Its `experiment` would."""
    return logger._experiment


def take_options_from_configs_alone(cli_class: Any) -> None:
    """LightningCLI would parse, and so import, whatever a checkpoint's options name."""
    cli_class._parse_ckpt_path = lambda self: None


def option_names(parser: Any) -> list[str]:
    return [option.lstrip("-") for option in parser._option_string_actions]
