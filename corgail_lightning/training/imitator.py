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
from corgail_lightning.storage.checkpoints import ENTRY, weights_under
from corgail_lightning.training.choices import Choices
from corgail_lightning.training.dataset import Dataset, load_dataset, written_as
from corgail_lightning.training.defaults import (
    VECTORS,
    Traits,
    basis_of,
    defaults_for,
    earlier_learner,
    suits_off_policy,
)
from corgail_lightning.training.earlier_run import EarlierRun
from corgail_lightning.training.input_scales import fit_inputs, judges_whitening
from corgail_lightning.training.intent import follows_plans
from corgail_lightning.training.planning import check_plans, fit_to_choices, unread_option
from corgail_lightning.training.recipes import ON_ANY_LEARNER, check_groups, recipe_for
from corgail_lightning.training.stored import StoredModule
from corgail_lightning.training.styles import describe_styles, find_styles

RECORDED_EPISODES = 20


class CorGAILModule(StoredModule):
    """Learns to play like the demonstrations. The environment's reward is only ever reported.

    Each group of settings may also be given as a dict.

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
        compile: Compile acting and the updates. By default, only where the run will repay it.
        wrappers: Gymnasium wrappers, innermost first.
        learner: `ppo`, `sac`, `plan`, or your own `Learner`, in place of the algorithm's. Unset, it
            follows from the task, or from which of them has options given.
        reward: `game`, or your own `Reward`, in place of the algorithm's.
        demonstrator: A function or a model that can be asked for actions. `dagger` needs one.
            Without `demos`, some of its episodes are recorded.
        start_from: An earlier run or checkpoint, whose weights this one begins with.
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
        self._options = {
            "algorithm": str(self.algorithm),
            "learner": learner and name_of(learner),
            "reward": reward and name_of(reward),
            "demonstrator": demonstrator if isinstance(demonstrator, str) else None,
            "start_from": plain(start_from),
            "demos": None,
            "num_demos": None if num_demos is None else check_number("num_demos", num_demos, 1),
            "demo_columns": plain(demo_columns),
            "demo_episodes": plain(demo_episodes),
            "demo_checks": bool(demo_checks),
        }
        self._demonstrator = import_named(demonstrator, "demonstrator")
        self._load_dataset(demos)
        self._earlier = (
            None if start_from is None else EarlierRun(start_from, self.dataset, choices)
        )
        blueprint = self._design(derived or {})
        self.seed = int(torch.randint(2**30, ()))
        self.build(blueprint)
        if self._earlier is not None:
            self._earlier.hand_over_reward(self.reward)
            self._earlier = None

    @property
    def demos(self) -> Demonstrations:
        """Those that are trained on."""
        return self.dataset.demos[self.dataset.training]

    def _load_dataset(self, demos: Any) -> None:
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
        self.dataset: Dataset = load_dataset(demos, self.env, held_out, self._options)
        self._options["demos"] = written_as(demos, self._options["demo_columns"])
        if self.env is not None:
            self.env.typical_length = int(self.dataset.demos.lengths.max())

    def _design(self, derived: dict[str, Any]) -> Blueprint:
        """Derive what the user left unset from the spaces and the data."""
        data, choices = self.dataset, self.choices
        task = {**self._options, **(self.env.to_dict() if self.env else {})}
        self._basis = basis_of(task, data.fingerprint)
        learner = earlier_learner(derived, self._basis)
        if plans := self._plans(learner):
            learner = "plan"
        asked = choices.chosen["mediator"].get("styles", 0)
        searched = not plans and (asked > 1 or not data.observations.has_images)
        training = self.demos if searched else data.outline()
        labels = np.zeros(len(training), np.int64)
        if searched:
            labels = find_styles(training, data.observations, data.actions, asked)
        # A method that uses no styles gets a mixture's defaults too, so that comparisons are fair.
        self._traits = Traits.of(
            data.observations, self.env, choices.chosen, training, bool(labels.any())
        )
        if not plans and learner != "ppo":
            suited = suits_off_policy(self._traits, data.actions, choices.chosen)
            learner = "sac" if suited else "ppo"
        self._derive(str(learner))
        mediator = choices.settings.mediator
        styles = describe_styles(training, labels, mediator, data.training, data.observations)
        blueprint = Blueprint.for_task(
            data.observations,
            data.actions,
            mediator.code_size,
            choices.network,
            styles,
            training.actions,
        )
        blueprint = replace(blueprint, plan_steps=choices.settings.plan.steps or 0)
        return blueprint if self._earlier is None else self._earlier.adapt(blueprint)

    def _plans(self, earlier: str | None) -> bool:
        """Whether the policy makes plans. `earlier` is the learner of a config that is repeated."""
        chosen = self.choices.chosen
        if not self._task_decides or self.algorithm not in (*ON_ANY_LEARNER, "bc"):
            return self.recipe.plans
        if chosen["plan"] or unread_option(chosen):
            return False
        if self._earlier is not None:
            return bool(self._earlier.plan_steps)
        return earlier in (None, "plan") and follows_plans(self.dataset)

    def _derive(self, learner: str) -> None:
        """Take this `learner`, unless the options or the algorithm settle it."""
        options, chosen = self._options, self.choices.chosen
        if self._task_decides and self.algorithm in ON_ANY_LEARNER:
            self.recipe = recipe_for(self.algorithm, learner)
        elif self._task_decides and self.algorithm == "bc":
            self.recipe = recipe_for("bc", "plan" if learner == "plan" else None)
        if self.recipe.plans:
            game, continuous = self.recipe.reward is not None, not self.dataset.actions.discrete
            check_plans(chosen, game, continuous, self._traits.has_actions)
        defaults = defaults_for(self.recipe, self._traits)
        if self.recipe.plans:
            fit_to_choices(defaults, chosen)
        if self.recipe.plans and self._earlier is not None:
            defaults["plan"]["steps"] = self._earlier.plan_steps or defaults["plan"]["steps"]
        if self.recipe.off_policy and options["start_from"]:
            defaults["sac"]["cloning_steps"] = 0  # They would overwrite the earlier run's policy.
        if self.recipe.off_policy and not (defaults["sac"] | chosen["sac"])["cloning_steps"]:
            defaults["sac"]["anchor"] = 0.0
        self.choices.derive(defaults, self._basis)

    def continue_from(self, checkpoint: dict[str, Any], same_task: bool = True) -> None:
        """A run keeps its learner, whichever a new one would be given."""
        plans = checkpoint[ENTRY]["blueprint"].get("plan_steps")
        self._derive(
            "plan" if plans else "sac" if "sac" in checkpoint["hyper_parameters"] else "ppo"
        )
        super().continue_from(checkpoint, same_task)

    def prepare_task(self) -> None:
        data, agent, task = self.dataset, self.agent, self.task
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
        if self._earlier is not None:
            self._earlier.hand_over(agent)
        elif not blueprint.restored:
            fit_inputs(task, data, self.env, self.recipe.off_policy)
        task.whitening = judges_whitening(task, len(data.training), self.recipe.off_policy)
        self.distance_meter = meter.measuring(
            agent.policy.normaliser.state_dict(), data.demos, sets
        )

    def rebuild(self, blueprint: Blueprint, checkpoint: dict[str, Any]) -> None:
        """The split and the styles are the checkpoint's, whatever would be found today."""
        saved, data = checkpoint[ENTRY], self.dataset
        training = np.sort(np.concatenate([style.episodes for style in blueprint.styles]))
        same = saved["demos_fingerprint"] in (None, data.fingerprint)
        if same := same and training[-1] < len(data.demos):
            self.dataset = replace(data, training=training)
            self.build(blueprint)
            assert self.distance_meter is not None
            normaliser = weights_under(checkpoint, "agent.policy.normaliser.")
            sets = {"training": training, "held_out": self.dataset.held_out}
            self.distance_meter.measuring(normaliser, data.demos, sets)
            if saved["demos_fingerprint"] is None:  # Version 3 has only its mean features.
                same = self.distance_meter.has_means(saved["demo_features"])
        if not same:
            options = checkpoint["hyper_parameters"]
            raise UserError(
                "These are not the demonstrations that the run was trained on "
                f"({options['demos'] or 'given in Python'}; num_demos {options['num_demos']}). "
                "Resume with those, or begin a new run from its weights with start_from."
            )
        self._options["start_from"] = checkpoint["hyper_parameters"].get("start_from")

    def options(self) -> dict[str, Any]:
        return {**self._options, **super().options()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """With these, evaluation and the learned reward need no demonstrations."""
        super().on_save_checkpoint(checkpoint)
        assert self.distance_meter is not None
        assert self.task.demos is not None
        checkpoint[ENTRY] |= {
            "demos_fingerprint": self.dataset.fingerprint,
            "demo_features": self.distance_meter.means,
            "demos_have_actions": self.task.demos.has_actions,
            "demos_have_endings": self.task.demos.knows_endings,
            "demo_termination_rate": self.task.demos.termination_rate,
        }

    def describe(self) -> dict[str, Any]:
        returns, training = self.dataset.demos.returns, self.dataset.training
        return {
            **super().describe(),
            "algorithm": self.algorithm,
            "demos": len(training),
            "demos_fingerprint": self.dataset.fingerprint,
            "styles": len(self.agent.blueprint.styles),
            "demo_return_mean": None if returns is None else float(returns[training].mean()),
        }


def _environment(env: Any, kwargs: Any, wrappers: Any, algorithm: str) -> EnvSource | None:
    if env is not None:
        return EnvSource(env, kwargs, wrappers)
    if algorithm != "bc" or kwargs or wrappers:
        needs = "env_kwargs and wrappers need" if algorithm == "bc" else f"{algorithm} needs"
        raise UserError(f"{needs} an environment. Give one as env (--model.env).")
    return None
