"""A run's identity: what it was asked for, how it is saved, and what it may be resumed with."""

import hashlib
import os
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from pytorch_lightning.loggers import WandbLogger
from torch import Tensor, nn

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.naming import name_of, with_names
from corgail_lightning.core.options import plain
from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.policy_queue import PolicyQueue
from corgail_lightning.experience.source import Rollout
from corgail_lightning.experience.task import Task
from corgail_lightning.learners.learner import Learner
from corgail_lightning.networks.agent import Blueprint, plays_by_sampling
from corgail_lightning.networks.planning_agent import make_agent
from corgail_lightning.rewards.reward import Reward
from corgail_lightning.rewards.task_share import TaskShare
from corgail_lightning.storage import checkpoints
from corgail_lightning.storage.configs import chosen_part
from corgail_lightning.storage.trust import code_in, sign
from corgail_lightning.training.choices import Choices
from corgail_lightning.training.defaults import derived_in
from corgail_lightning.training.input_scales import follow_scales
from corgail_lightning.training.method import MethodModule
from corgail_lightning.training.recipes import Recipe

Part = TypeVar("Part")

_PROGRESS = ("seed", "round", "steps", "env_steps", "last_evaluation")
_SAME_TASK = ("env", "env_kwargs", "wrappers")
_SAME_METHOD = (
    *("algorithm", "learner", "reward", "game.queue_size", "discriminator.model"),
    *("mediator.styles", "mediator.shuffle_styles", "mediator.code_size", "evaluation.held_out"),
    *(f"network.{name}" for name in ("encoder", "features", "hidden", "activation")),
    *("network.frame_stack", "network.freeze_encoder", "network.squash", "network.resolution"),
    *("plan.steps", "ppo.optimiser", "task_reward", "game.history"),
    *("discriminator.reads", "discriminator.window"),
)
_SAMPLES = {"sampled": True, "likeliest": False}


class StoredModule(MethodModule):
    """A subclass sets `recipe`, lets its `choices` derive the rest, and calls `build`."""

    recipe: Recipe
    task_reward = 0.0
    learns_scales = False  # With no demonstrations to take them from, inputs' scales follow play.

    def __init__(
        self, choices: Choices, run_dir: str | os.PathLike | None, compile: bool | None
    ) -> None:
        super().__init__(None if run_dir is None else Path(run_dir).expanduser(), compile)
        self.choices = choices
        self.extra_config: dict[str, Any] = {}  # The command line's part of config.yaml.
        self._identity = uuid.uuid4().hex
        self._launch_key: str | None = None
        self._moments: Tensor | None = None  # In float64, and so on the host.

    def build(self, blueprint: Blueprint) -> None:
        """Make every part. Resuming calls it again, with the checkpoint's blueprint."""
        settings = self.choices.settings
        self.total_steps = self.choices.values("run")["total_steps"]
        if self.env is not None:
            _fit_to_rollout(self.env, settings.rollout.num_envs, settings.rollout.workers)
        usual = plays_by_sampling(blueprint.observations, blueprint.actions)
        samples = _SAMPLES.get(settings.evaluation.actions, usual or bool(blueprint.plan_steps))
        candidates = settings.plan.candidates or 1
        self.agent = make_agent(replace(blueprint, samples=samples, candidates=candidates))
        self.policies = PolicyQueue(self.agent, settings.game)
        self.task = Task(self.agent, settings, self.policies)
        self.prepare_task()
        self.learner = _made(Learner, self.recipe.learner, self.task)
        paid = self.learner.needs_reward
        self.reward = _made(Reward, self.recipe.reward, self.task) if paid else None
        self._connect_reward()
        if self.reward and (shared := self.learner.players().keys() & self.reward.players().keys()):
            raise UserError(f"The learner and the reward both have a player {shared.pop()!r}.")

    def _connect_reward(self) -> None:
        reward, task, self.task_share = self.reward, self.task, None
        if reward is None:
            return
        if self.task_reward:
            # A bounded score varies about a quarter as much as a standardised one.
            unit = (1 - task.settings.gamma) / (4 if task.settings.discriminator.bounded else 1)
            self.task_share = TaskShare(self.task_reward, unit)
        from_environment = reward.reads_environment or bool(self.task_reward)
        task.reward_reads = (*reward.reads, *["env_reward"] * from_environment)
        task.pays_demonstrations = reward.pays_demonstrations and not from_environment

    def training_step(self, rollout: Rollout, *_: Any) -> None:
        super().training_step(rollout)
        if self.learns_scales:
            normaliser, seen = self.agent.policy.normaliser, rollout.steps["observation"]
            self._moments = follow_scales(normaliser, seen, self._moments, self.round, self.trainer)

    def prepare_task(self) -> None:
        """Complete `task`, and ready its agent, before the learner and the reward are made."""

    # What it was asked for.

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as plain data, with every default filled in."""
        task = {"env": None} if self.env is None else self.env.to_dict()
        return {**task, **with_names(self.choices.options()), "compile": plain(self.compiles)}

    def config(self) -> dict[str, Any]:
        extra = dict(self.extra_config)
        derived = self.choices.derived() | extra.pop("derived", {})
        return {**extra, "model": self.options(), "derived": derived}

    def launch_key(self) -> str:
        if self._launch_key is None:  # Resuming may change the options.
            asked = repr([self.options(), os.environ.get("PL_GLOBAL_SEED")])
            self._launch_key = hashlib.sha256(asked.encode()).hexdigest()[:16]
        return self._launch_key

    @property
    def name(self) -> str:
        return "cloning" if self.env is None else self.env.name

    def describe(self) -> dict[str, Any]:
        if self.env is None:
            return {"env": None}
        return {"env": self.env.name, "env_identity": self.env.identity}

    # Saving.

    def _stored_names(self) -> dict[str, str]:
        parts: dict[str, nn.Module] = {"agent": self.agent, "policy_queue": self.policies}
        parts["learner"] = self.learner
        if self.reward is not None:
            parts |= {"reward": self.reward, **self.reward.stored_parts()}
        return checkpoints.stored_names(self, parts)

    def get_extra_state(self) -> dict[str, Any]:
        """In the state dict, because that is all that spawned or forked ranks send back."""
        times = {"seconds": self.stopwatch.seconds, "phase_seconds": self.stopwatch.phases}
        where = {"identity": self._identity, "run_dir": self.run_dir and str(self.run_dir)}
        scales = {"moments": self._moments}
        return {name: getattr(self, name) for name in _PROGRESS} | times | where | scales

    def set_extra_state(self, state: Any) -> None:
        for name in _PROGRESS:
            setattr(self, name, state[name])
        self.round_began_at, self._moments = self.steps, state["moments"]
        self.stopwatch.seconds, self.stopwatch.phases = state["seconds"], state["phase_seconds"]
        if state["identity"] == self._identity and state["run_dir"]:
            self.run_dir, self.owns_run_dir = Path(state["run_dir"]), True

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoints.renamed(checkpoint["state_dict"], self._stored_names())
        state["_extra_state"] |= {"identity": None, "run_dir": None}  # It may be moved, or shared.
        wandb = [each for each in self.trainer.loggers if isinstance(each, WandbLogger)]
        checkpoint["state_dict"] = state
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = options = self.options()
        checkpoint[checkpoints.ENTRY] = {
            "format_version": checkpoints.FORMAT_VERSION,
            "blueprint": self.agent.blueprint.to_dict(),
            "derived": self.choices.derived(),
            "signatures": sign(code_in(options)),
            "round": self.round,
            "wandb_id": wandb[0].version if wandb else None,
        }

    # Resuming.

    def continue_from(self, checkpoint: dict[str, Any], same_task: bool = True) -> None:
        """Take over the options and the blueprint of a run, or refuse it as another one's."""
        options, saved = checkpoint["hyper_parameters"], checkpoint[checkpoints.ENTRY]
        self.launch_key()
        _require_same(("algorithm",), options, self.options())
        self.choices.continue_from(options, saved["derived"] or derived_in(options))
        if same_task and options["env"] and self.options()["env"]:  # Code may have no name.
            _require_same(_SAME_TASK, options, self.options())
        _require_same(_SAME_METHOD, options, self.options())
        blueprint = Blueprint.from_dict(saved["blueprint"], self.choices.network.encoder)
        with torch.random.fork_rng(devices=[]):
            self.rebuild(blueprint, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.upgrade(checkpoint, "The checkpoint")
        fitting = self._schedule is not None
        self.continue_from(checkpoint, same_task=fitting)
        if fitting:  # The run's options may call for other callbacks.
            self.configure_callbacks()

        names = {stored: own for own, stored in self._stored_names().items()}
        checkpoint["state_dict"] = checkpoints.renamed(checkpoint["state_dict"], names)
        shapes = [
            {key: getattr(value, "shape", None) for key, value in state.items()}
            for state in (checkpoint["state_dict"], self.state_dict())
        ]
        if different := sorted(key for key, _ in shapes[0].items() ^ shapes[1].items()):
            raise UserError(
                f"The checkpoint holds other networks than these options describe: {different[0]} "
                "differs. Resume with the options and the code that it was trained with."
            )

    def rebuild(self, blueprint: Blueprint, checkpoint: dict[str, Any]) -> None:
        self.build(blueprint)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike,
        map_location: Any = None,
        trust: bool = False,
        **options: Any,
    ) -> Any:
        """Lightning's own would import whatever the checkpoint names. `options` come first."""
        checkpoint = checkpoints.read_checkpoint(checkpoint_path)
        options.pop("weights_only", None)  # Nothing else is ever loaded.
        saved = checkpoint["hyper_parameters"]
        if not trust:
            checkpoints.require_trusted(checkpoint, *(saved.keys() - options.keys()))
        derived = checkpoint[checkpoints.ENTRY]["derived"] or derived_in(saved)
        arguments: Any = chosen_part(saved, derived) | {"derived": derived} | options
        arguments.pop("start_from", None)
        if arguments.get("reward_from"):  # The checkpoint has a copy, and that run may be gone.
            arguments["reward_from"] = checkpoint_path
        module = cls(**arguments)
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
        return module if map_location is None else module.to(map_location)


def _made(kind: type[Part], maker: Any, task: Task) -> Part:
    if not isinstance(part := maker(task), kind):
        raise UserError(
            f"{kind.__name__.lower()} must make a corgail_lightning.{kind.__name__} from a task, "
            f"and {name_of(maker)} does not."
        )
    return part


def _fit_to_rollout(env: EnvSource, num_envs: int, workers: int) -> None:
    if env.fixed_size not in (None, num_envs):
        raise UserError(
            f"rollout.num_envs is {num_envs}, but the environment is a batch of {env.fixed_size}. "
            "Leave it unset."
        )
    env.parallel, env.workers = num_envs, workers


def _require_same(names: tuple[str, ...], saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    def find(options: Mapping[str, Any], name: str) -> Any:
        group, _, key = name.partition(".")
        return (options.get(group, {}).get(key) if key else options.get(name)) or None

    for name in names:
        if (before := find(saved, name)) != (after := find(now, name)):
            networks = "holds other networks" if "network" in name else "is of another run"
            raise UserError(
                f"The checkpoint {networks}: its {name} is {before!r}, not {after!r}. Resume with "
                "that value, or begin a new run from its weights with start_from."
            )
