"""From a task to its learner, its default options and the blueprint of its agent."""

from dataclasses import replace
from typing import Any

import numpy as np

from corgail_lightning.core.spaces import Space
from corgail_lightning.demos import Demonstrations
from corgail_lightning.networks.agent import Blueprint
from corgail_lightning.storage.checkpoints import ENTRY
from corgail_lightning.training.dataset import Dataset
from corgail_lightning.training.defaults import (
    Traits,
    basis_of,
    defaults_for,
    earlier_learner,
    suits_off_policy,
)
from corgail_lightning.training.earlier_run import EarlierRun
from corgail_lightning.training.from_scratch import check_from_scratch
from corgail_lightning.training.intent import follows_plans
from corgail_lightning.training.kept_run import KeptRun
from corgail_lightning.training.motion_prior import check_shared_reward
from corgail_lightning.training.planning import check_plans, fit_to_choices, unread_option
from corgail_lightning.training.recipes import ON_ANY_LEARNER, WITH_PLANS, check_cloning, recipe_for
from corgail_lightning.training.stored import StoredModule
from corgail_lightning.training.styles import describe_styles, find_styles


class DesignedModule(StoredModule):
    """A subclass sets these from its arguments, and calls `_design`."""

    algorithm: str
    dataset: Dataset | None  # None on a kept reward.
    _options: dict[str, Any]
    _task_decides: bool  # Nothing that the user chose settles the learner.
    _part: tuple[Space, list[int] | None] | None  # That a motion prior reads.
    _kept: KeptRun | None
    _earlier: EarlierRun | None

    @property
    def demos(self) -> Demonstrations:
        """Those that are trained on."""
        if self.dataset is None:
            raise AttributeError("A run on a kept reward has no demonstrations.")
        return self.dataset.demos[self.dataset.training]

    @property
    def _whole(self) -> Dataset | None:
        """The demonstrations, if there are any that the policy can read."""
        return None if self.dataset is None or self.dataset.partial else self.dataset

    @property
    def _spaces(self) -> tuple[Space, Space]:
        source: Any = self.dataset or self.env
        return source.observations, source.actions

    @property
    def _fingerprint(self) -> str | None:
        return None if self.dataset is None else self.dataset.fingerprint

    def _design(self, derived: dict[str, Any]) -> Blueprint:
        """Derive what the user left unset from the spaces and the data."""
        task = {**self._options, **(self.env.to_dict() if self.env else {})}
        self._basis = basis_of(task | {"motion": self._part is not None}, self._fingerprint)
        if (data := self._whole) is None:
            blueprint = self._design_from_scratch()
        else:
            blueprint = self._design_from(data, earlier_learner(derived, self._basis))
        return blueprint if self._earlier is None else self._earlier.adapt(blueprint)

    def _traits_of(self, demos: Demonstrations | None = None, mixed: bool = False) -> Traits:
        traits = Traits.of(self._spaces[0], self.env, self.choices.chosen, demos, mixed)
        more = {"motion": self._part is not None, "tasked": bool(self.task_reward)}
        return replace(traits, from_scratch=demos is None, **more)  # type: ignore[arg-type]

    def _design_from_scratch(self) -> Blueprint:
        check_from_scratch(self.choices.chosen, self.recipe, self._kept is not None)
        self._traits = self._traits_of()
        self._derive("ppo")
        self.learns_scales = self._kept is None and self._earlier is None
        blueprint = Blueprint.for_task(*self._spaces, 0, self.choices.network)
        return blueprint if self._kept is None else self._kept.adapt(blueprint)

    def _design_from(self, data: Dataset, learner: str | None) -> Blueprint:
        choices = self.choices
        if plans := self._plans(data, learner):
            learner = "plan"
        asked = choices.chosen["mediator"].get("styles", 0)
        searched = not (plans or self._part) and (asked > 1 or not data.observations.has_images)
        training = self.demos if searched else data.outline()
        labels = np.zeros(len(training), np.int64)
        if searched:
            labels = find_styles(training, data.observations, data.actions, asked)
        # A method that uses no styles gets a mixture's defaults too, so that comparisons are fair.
        self._traits = self._traits_of(training, bool(labels.any()))
        if not plans and learner != "ppo":
            suited = suits_off_policy(self._traits, data.actions, choices.chosen)
            learner = "sac" if suited else "ppo"
        self._derive(str(learner))
        mediator = choices.settings.mediator
        styles = describe_styles(training, labels, mediator, data.training, data.observations)
        blueprint = Blueprint.for_task(
            *self._spaces, mediator.code_size, choices.network, styles, training.actions
        )
        return replace(blueprint, plan_steps=choices.settings.plan.steps or 0)

    def _plans(self, data: Dataset, earlier: str | None) -> bool:
        """Whether the policy makes plans. `earlier` is the learner of a config that is repeated."""
        chosen = self.choices.chosen
        if not self._task_decides or self.algorithm not in (*WITH_PLANS, "bc"):
            return self.recipe.plans
        if chosen["plan"] or unread_option(chosen) or self.task_reward:
            return False
        if self._earlier is not None:
            return bool(self._earlier.plan_steps)
        return earlier in (None, "plan") and follows_plans(data)

    def _derive(self, learner: str) -> None:
        """Take this `learner`, unless the options or the algorithm settle it."""
        options, chosen = self._options, self.choices.chosen
        if self._task_decides and self.algorithm in ON_ANY_LEARNER:
            self.recipe = recipe_for(self.algorithm, learner)
        elif self._task_decides and self.algorithm == "bc":
            self.recipe = recipe_for("bc", "plan" if learner == "plan" else None)
        if self._kept is not None:
            self.recipe = self._kept.paying(self.recipe)
        check_shared_reward(self.recipe, self.task_reward, self._part is not None)
        if self.recipe.plans:
            game, continuous = self.recipe.reward is not None, not self._spaces[1].discrete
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
        check_cloning(self.recipe, chosen, self.choices.settings, *self._spaces)

    def continue_from(self, checkpoint: dict[str, Any], same_task: bool = True) -> None:
        """A run keeps its learner, whichever a new one would be given."""
        plans = checkpoint[ENTRY]["blueprint"].get("plan_steps")
        self._derive(
            "plan" if plans else "sac" if "sac" in checkpoint["hyper_parameters"] else "ppo"
        )
        super().continue_from(checkpoint, same_task)
