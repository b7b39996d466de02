"""Every use of another library's private API. An upgrade that breaks one fails its test here."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from subprocess import Popen
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.trainer.connectors.callback_connector import _CallbackConnector
from torch import Tensor, fx, nn

# PyTorch.


def scale_all(tensors: list[Tensor], factor: Tensor) -> None:
    torch._foreach_mul_(tensors, factor)


def fused_adam(tensors: list[list[Tensor]], group: dict[str, Any]) -> None:
    """The kernel of `Adam(fused=True)`, whose Python takes longer than a small network's step."""
    weights, gradients, means, squares, steps = tensors
    (beta1, beta2), lr, eps = group["betas"], group["lr"], group["eps"]
    plain: Any = {"weight_decay": 0.0, "amsgrad": False, "maximize": False}
    with torch.no_grad():
        torch._foreach_add_(steps, 1)
        torch._fused_adam_(
            *(weights, gradients, means, squares, [], steps),
            **{"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps} | plain,
        )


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


def has_forward_hooks(network: nn.Module) -> bool:
    return any(each._forward_hooks or each._forward_pre_hooks for each in network.modules())


def record_operations(function: Callable[..., Any], inputs: list[Tensor]) -> fx.GraphModule:
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, _error_on_data_dependent_ops=False)(*inputs)


def replayer(traced: fx.GraphModule) -> Callable[[list[Tensor]], tuple[Tensor, ...]]:
    """Runs the graph in TorchScript's interpreter, as recorded: no fusion, casts or gradients.

    It drops operations that only change a list of tensors, such as an optimiser's.
    """
    for node in traced.graph.nodes:
        node.target = getattr(node.target, "overloadpacket", node.target)
        node.kwargs = {k: str(v) if k == "device" else v for k, v in node.kwargs.items()}
    traced.recompile()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is deprecated for a compiler that takes half a minute.
        forward = torch.jit.script(traced).forward
    keys = torch._C.DispatchKey
    skipped = torch._C.DispatchKeySet(keys.AutocastCPU).add(keys.ADInplaceOrView)
    skipped = skipped.add(keys.AutogradCPU)

    def replay(inputs: list[Tensor]) -> tuple[Tensor, ...]:
        optimising = torch._C._get_graph_executor_optimize(False)
        try:
            with torch._C._ExcludeDispatchKeyGuard(skipped):
                return forward(*inputs)
        finally:
            torch._C._set_graph_executor_optimize(optimising)

    return replay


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
