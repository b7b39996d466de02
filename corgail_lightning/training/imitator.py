"""CorGAIL, and the other ways to imitate, as a LightningModule."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.naming import import_named, name_of
from corgail_lightning.core.options import check_number, plain
from corgail_lightning.core.settings import (
    Algorithm,
    CloningSettings,
    DiscriminatorSettings,
    EvaluationSettings,
    GameSettings,
    MediatorSettings,
    PlanSettings,
    PPOSettings,
    RolloutSettings,
    SACSettings,
)
from corgail_lightning.demos import Demonstrations
from corgail_lightning.demos.loading import bundled_demos
from corgail_lightning.envs import EnvSource
from corgail_lightning.experience.demo_source import DemoSource
from corgail_lightning.inference.distance_meter import DistanceMeter
from corgail_lightning.inference.evaluation import record
from corgail_lightning.inference.recording import labeller
from corgail_lightning.networks.agent import Blueprint
from corgail_lightning.networks.settings import NetworkSettings
from corgail_lightning.rewards.game import Game
from corgail_lightning.rewards.keeping import keep
from corgail_lightning.storage.checkpoints import ENTRY, weights_under
from corgail_lightning.storage.kept import code_of
from corgail_lightning.storage.trust import sign
from corgail_lightning.training.choices import Choices
from corgail_lightning.training.dataset import Dataset, load_dataset, written_as
from corgail_lightning.training.defaults import (
    VECTORS,
)
from corgail_lightning.training.design import DesignedModule
from corgail_lightning.training.earlier_run import EarlierRun
from corgail_lightning.training.input_scales import fit_inputs, judges_whitening
from corgail_lightning.training.kept_run import KeptRun, check_kept_run
from corgail_lightning.training.motion_prior import judged_part, make_motion
from corgail_lightning.training.recipes import check_groups, recipe_for

RECORDED_EPISODES = 20
_SOURCES = ("start_from", "reward_from")


class CorGAILModule(DesignedModule):
    """Learns to play like the demonstrations. The environment's reward is only reported.

    That is, unless it is given a `task_reward`. Each group of settings may also be given as a dict.

    Args:
        env: A Gymnasium id, a Procgen game, `envpool:Task`, `module:function`, a function that
            returns an environment, or a batched one. Without any, the demonstrations are cloned.
        demos: A path, the name of a bundled set, or anything else that `load_demos` takes.
        num_demos: Train on only the first episodes.
        total_steps: Environment steps to train for, over all devices.
        algorithm: The method: `corgail`, or `bc` if there is no environment.
        env_kwargs: Passed to the environment.
        demo_columns: Which columns of the demonstrations are what, if their names do not say.
        run_dir: Where results go. By default, a new folder under runs/.
        compile: True uses `torch.compile`, and false runs eagerly. Unset, small steps are traced.
        wrappers: Gymnasium wrappers, innermost first.
        learner: `ppo`, `sac`, `plan`, or your own `Learner`, in place of the algorithm's. Unset, it
            follows from the task, or from which of them has options given.
        reward: `game`, or your own `Reward`, in place of the algorithm's.
        demonstrator: A function or a model that can be asked for actions. `dagger` needs one.
            Without `demos`, some of its episodes are recorded.
        start_from: An earlier run or checkpoint, whose weights this one begins with.
        reward_from: An earlier run or checkpoint, whose kept reward trains this one, with no demos.
        task_reward: The environment's share of the reward, from 0 to 1.
        demo_episodes: Which episodes to use, as in "0,3,10-19" or "return>100".
        demo_checks: False lets demonstrations through that only look wrong.
        derived: What an earlier run's config.yaml says that it worked out for itself.
    """

    def __init__(
        self,
        env: Any = None,
        demos: str | list | os.PathLike | Demonstrations | dict | tuple | None = None,
        num_demos: int | float | None = None,
        total_steps: int | float | None = None,
        algorithm: Algorithm | None = None,
        env_kwargs: dict[Any, Any] | None = None,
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
        *,
        wrappers: list[Any] | None = None,
        learner: str | Callable | None = None,
        sac: SACSettings = SACSettings(),
        plan: PlanSettings = PlanSettings(),
        reward: str | Callable | None = None,
        demonstrator: Any = None,
        start_from: str | os.PathLike | None = None,
        reward_from: str | os.PathLike | None = None,
        task_reward: float = 0.0,
        demo_episodes: str | int | list[int | str] | None = None,
        demo_checks: bool = True,
        derived: dict[str, Any] | None = None,
    ) -> None:
        groups = {"rollout": rollout, "network": network, "ppo": ppo, "cloning": cloning}
        groups |= {"discriminator": discriminator, "mediator": mediator, "game": game}
        groups |= {"sac": sac, "plan": plan, "evaluation": evaluation}
        choices = Choices(groups, total_steps, derived)
        super().__init__(choices, run_dir, compile)
        self.algorithm = algorithm or ("bc" if env is None else "corgail")
        plans = choices.chosen["plan"] and choices.chosen["plan"].get("steps") != 0
        implied = "plan" if plans else "sac" if choices.chosen["sac"] else None
        self.recipe = recipe_for(self.algorithm, learner or implied, reward)
        check_groups(self.recipe, choices.chosen)
        self.env = _environment(env, env_kwargs, wrappers, self.algorithm)
        if hasattr(demos, "predict") and demonstrator is None:
            demos, demonstrator = None, demos
        self._task_decides = not (learner or implied or reward or choices.chosen["ppo"])
        self.task_reward = check_number("task_reward", task_reward, 0, 1, whole=False)
        self._options = {
            "algorithm": str(self.algorithm),
            "learner": learner and name_of(learner),
            "reward": reward and name_of(reward),
            "demonstrator": demonstrator if isinstance(demonstrator, str) else None,
            "start_from": plain(start_from),
            "reward_from": plain(reward_from),
            "task_reward": self.task_reward,
            "demos": None,
            "num_demos": None if num_demos is None else check_number("num_demos", num_demos, 1),
            "demo_columns": plain(demo_columns),
            "demo_episodes": plain(demo_episodes),
            "demo_checks": bool(demo_checks),
        }
        self._demonstrator = import_named(demonstrator, "demonstrator")
        self._part = judged_part(self.env, choices.chosen)
        self._kept, self.dataset = None, None
        if reward_from is None:
            self.dataset = self._load_dataset(demos)
        else:
            check_kept_run(choices.chosen, self._options | {"demos": demos}, self.env)
            self._kept = KeptRun(
                reward_from, self._spaces, choices.chosen["network"].get("encoder")
            )
        self._earlier = None
        if start_from is not None:
            self._earlier = EarlierRun(start_from, self._spaces, self._fingerprint, choices)
        blueprint = self._design(derived or {})
        self.seed = int(torch.randint(2**30, ()))
        self.build(blueprint)
        if self._earlier is not None:
            self._earlier.hand_over_reward(self.reward)
            self._earlier = None

    def _load_dataset(self, demos: Any) -> Dataset:
        if self._demonstrator is not None and self.env is None:
            raise UserError("A demonstrator needs an env to play in.")
        if demos is not None and self._demonstrator is not None and self.algorithm != "dagger":
            raise UserError("Only dagger uses both demos and a demonstrator. Give one of them.")
        if demos is None and self.env is not None and self._demonstrator is not None:
            count = self._options["num_demos"] or RECORDED_EPISODES
            demos = Demonstrations.from_episodes(record(self._demonstrator, self.env, count, 0))
        if demos is None:
            raise UserError(f"Give demos: a path, or one of {', '.join(bundled_demos())}.")
        held_out = (VECTORS["evaluation"] | self.choices.chosen["evaluation"])["held_out"]
        part = self._part and self._part[0]
        data = load_dataset(demos, self.env, held_out, self._options, part)
        self._options["demos"] = written_as(demos, self._options["demo_columns"])
        if self.env is not None and not data.partial:
            self.env.typical_length = int(data.demos.lengths.max())
        return data

    def prepare_task(self) -> None:
        agent, task = self.agent, self.task
        if self._part is not None and self.dataset is not None:
            task.motion = make_motion(self.dataset, *self._part, task)
        if self._earlier is not None:
            self._earlier.hand_over(agent)
        elif self._kept is not None:
            self._kept.hand_over(agent)
        if (data := self._whole) is not None:
            self._prepare_demos(data)

    def _prepare_demos(self, data: Dataset) -> None:
        agent, task = self.agent, self.task
        blueprint, settings = agent.blueprint, task.settings
        groups = [style.episodes for style in blueprint.styles]
        task.demos = DemoSource(data.demos, groups, agent, settings.discriminator.goal_share)
        clones = self.recipe.reward is None or bool(settings.cloning.warm_rounds)
        clones |= bool(settings.cloning.weight) and not self.recipe.off_policy  # sac guesses them.
        if clones and not task.demos.has_actions:
            raise UserError("Cloning needs actions, and these demonstrations have none.")
        if self.env is None and settings.evaluation.best_by != "distance":
            raise UserError(
                f"evaluation.best_by is {settings.evaluation.best_by}, which needs an env."
            )
        measured = self.recipe.reward is None and len(data.held_out)
        self.held_out = DemoSource(data.demos, [data.held_out], agent) if measured else None
        if self.env is not None and self._demonstrator is not None:
            task.label = labeller(self._demonstrator, self.env)

        sets = {"training": data.training, "held_out": data.held_out}
        meter = DistanceMeter(blueprint.observations, blueprint.actions, task.demos.has_actions)
        if self._earlier is None and not blueprint.restored:
            fit_inputs(task, data, self.env, self.recipe.off_policy)
        task.whitening = judges_whitening(task, len(data.training), self.recipe.off_policy)
        self.distance_meter = meter.measuring(
            agent.policy.normaliser.state_dict(), data.demos, sets
        )

    def rebuild(self, blueprint: Blueprint, checkpoint: dict[str, Any]) -> None:
        """The split and the styles are the checkpoint's, whatever would be found today."""
        saved, options = checkpoint[ENTRY], checkpoint["hyper_parameters"]
        if (self._kept is None) != (options.get("reward_from") is None):
            raise UserError("The checkpoint is of another run: only one of them has reward_from.")
        same = saved["demos_fingerprint"] in (None, self._fingerprint)
        self.learns_scales = self._whole is None and not any(map(options.get, _SOURCES))
        if self._kept is not None:
            self._kept.read(checkpoint)
        if same and (data := self._whole) is not None:
            same = self._rebuild_with(data, blueprint, checkpoint)
        elif same:
            self.build(blueprint)
        if not same:
            raise UserError(
                "These are not the demonstrations that the run was trained on "
                f"({options['demos'] or 'given in Python'}; num_demos {options['num_demos']}). "
                "Resume with those, or begin a new run from its weights with start_from."
            )
        self._options |= {name: options.get(name) for name in _SOURCES}

    def _rebuild_with(
        self, data: Dataset, blueprint: Blueprint, checkpoint: dict[str, Any]
    ) -> bool:
        """Returns whether the `data` can be the checkpoint's."""
        saved = checkpoint[ENTRY]
        training = np.sort(np.concatenate([style.episodes for style in blueprint.styles]))
        if training[-1] >= len(data.demos):
            return False
        self.dataset = replace(data, training=training)
        self.build(blueprint)
        assert self.distance_meter is not None
        normaliser = weights_under(checkpoint, "agent.policy.normaliser.")
        sets = {"training": training, "held_out": self.dataset.held_out}
        self.distance_meter.measuring(normaliser, data.demos, sets)
        # Version 3 has no fingerprint, but only its mean features.
        known = saved["demos_fingerprint"] is not None
        return known or self.distance_meter.has_means(saved["demo_features"])

    def options(self) -> dict[str, Any]:
        return {**self._options, **super().options()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """With these, evaluation and the learned reward need no demonstrations."""
        super().on_save_checkpoint(checkpoint)
        saved = checkpoint[ENTRY]
        saved["demos_fingerprint"] = self._fingerprint
        if self.distance_meter is not None and self.task.demos is not None:
            saved["demo_features"] = self.distance_meter.means
            saved["demos_have_actions"] = self.task.demos.has_actions
        if isinstance(self.reward, Game):
            saved["reward"] = keep(self.reward, self.game_round)
        elif self._kept is not None:
            saved["reward"] = self._kept.saved
            saved["signatures"] += sign(code_of(self._kept.saved))

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "algorithm": self.algorithm,
            "styles": len(self.agent.blueprint.styles),
        }
        if (data := self.dataset) is not None:
            returns = None if data.partial else data.demos.returns
            mean = None if returns is None else float(returns[data.training].mean())
            facts |= {"demos": len(data.training), "demos_fingerprint": data.fingerprint}
            facts |= {"demo_return_mean": mean}
        return super().describe() | facts


def _environment(env: Any, kwargs: Any, wrappers: Any, algorithm: str) -> EnvSource | None:
    if env is not None:
        return EnvSource(env, kwargs, wrappers)
    if algorithm != "bc" or kwargs or wrappers:
        needs = "env_kwargs and wrappers need" if algorithm == "bc" else f"{algorithm} needs"
        raise UserError(f"{needs} an environment. Give one as env (--model.env).")
    return None
