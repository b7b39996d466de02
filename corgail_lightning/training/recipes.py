"""A method is a recipe: a learner, a reward, and the defaults that go with them."""

from dataclasses import dataclass, field, replace
from typing import Any

from corgail_lightning.core.errors import UserError
from corgail_lightning.core.naming import import_named
from corgail_lightning.core.options import check_part
from corgail_lightning.core.settings import Settings
from corgail_lightning.core.spaces import Space
from corgail_lightning.learners.dagger import DAgger
from corgail_lightning.learners.learner import Cloning
from corgail_lightning.learners.plan_cloning import PlanCloning
from corgail_lightning.learners.planning import Planning
from corgail_lightning.learners.ppo import PPO
from corgail_lightning.learners.sac import SAC
from corgail_lightning.rewards.airl import AIRL
from corgail_lightning.rewards.game import Game
from corgail_lightning.rewards.sqil import SQIL
from corgail_lightning.storage.configs import Table

LEARNERS: dict[str, Any] = {"ppo": PPO, "sac": SAC, "plan": Planning}
REWARDS: dict[str, Any] = {"game": Game}


@dataclass(frozen=True)
class Recipe:
    """`learner` and `reward` each make their part from a `Task`.

    Args:
        on_vectors: Defaults that only hold for PPO, where there are no images.
    """

    learner: Any = PPO
    reward: Any = Game
    defaults: Table = field(default_factory=dict)
    on_vectors: Table = field(default_factory=dict)

    @property
    def off_policy(self) -> bool:
        return isinstance(self.learner, type) and issubclass(self.learner, SAC)

    @property
    def plans(self) -> bool:
        return isinstance(self.learner, type) and issubclass(self.learner, PlanCloning)


_NO_MEDIATOR: Table = {"mediator": {"styles": 1, "code_size": 0}}
TWO_PLAYERS: Table = {
    **_NO_MEDIATOR,
    "game": {"queue_size": 1, "regulariser": "none", "history": 0, "beginners": 0},
}

WITH_PLANS = ("corgail", "no_regret", "wgail", "gail")
ON_ANY_LEARNER = (*WITH_PLANS, "airl")  # The task decides which.

_GAIL = Recipe(
    defaults={**TWO_PLAYERS, "discriminator": {"loss": "cross_entropy", "score_penalty": 0.0}},
    # In tuning, cross-entropy did better with a gradient penalty than with bounded norms.
    on_vectors={"discriminator": {"constraint": "none", "gradient_penalty": 1.0}},
)

RECIPES = {
    "corgail": Recipe(),
    "no_regret": Recipe(defaults=_NO_MEDIATOR),
    "wgail": Recipe(defaults=TWO_PLAYERS),
    "gail": _GAIL,
    "airl": replace(_GAIL, reward=AIRL),
    "kernel": Recipe(
        defaults={
            **TWO_PLAYERS,
            "ppo": {"entropy": 0.001},
            "discriminator": {
                "model": "kernel",
                "lr": 0.5,
                "gradient_penalty": 0.0,
                "score_penalty": 0.0,
                "weight_penalty": 0.1,
                "constraint": "ball",
                "bound": 5.0,
            },
        }
    ),
    "bc": Recipe(Cloning, None, TWO_PLAYERS),
    "dagger": Recipe(DAgger, None, {**TWO_PLAYERS, "run": {"total_steps": 200_000}}),
    "sqil": Recipe(SAC, SQIL, {**TWO_PLAYERS, "sac": {"expert_share": 0.5}}),
}


def recipe_for(algorithm: str, learner: Any = None, reward: Any = None) -> Recipe:
    """The algorithm's recipe, with the `learner` and the `reward` that the user gave, if any."""
    if algorithm not in RECIPES:
        raise UserError(f"algorithm is {algorithm!r}; use one of {', '.join(RECIPES)}.")
    recipe = RECIPES[algorithm]
    if learner == "plan" and algorithm == "bc" and not reward:
        return replace(recipe, learner=PlanCloning)
    if learner == "plan" and algorithm not in (*WITH_PLANS, "kernel"):
        raise UserError(f"{algorithm} cannot train a policy that plans. Choose another algorithm.")
    if recipe.reward is None and (learner or reward):
        raise UserError(
            f"{algorithm} has its own learner and no reward. Leave `learner` and `reward` unset, "
            "or choose another algorithm."
        )
    return Recipe(
        _part("learner", learner, LEARNERS) or recipe.learner,
        _part("reward", reward, REWARDS) or recipe.reward,
        recipe.defaults,
        recipe.on_vectors,
    )


def check_groups(recipe: Recipe, chosen: Table) -> None:
    """One learner's options would do nothing for the other."""
    unused = "ppo" if recipe.off_policy else "sac"
    if not recipe.plans and chosen["plan"] not in ({}, {"steps": 0}):
        unused = "plan"
    game = recipe.defaults.get("game", {}) | chosen["game"]
    if game.get("queue_size") == 1 and (game.get("history") or game.get("beginners")):
        raise UserError("A history needs a queue. Raise game.queue_size, or unset its options.")
    if game.get("beginners") and game.get("history") == 0:
        raise UserError("game.beginners join the history. Raise game.history, or unset them.")
    if option := next(iter(chosen[unused]), None):
        raise UserError(
            f"{unused}.{option} is set, but the learner is not {unused}. Unset it, with any preset "
            f"that sets it, or set `learner` to {unused}."
        )


def check_cloning(recipe: Recipe, chosen: Table, settings: Settings, *spaces: Space) -> None:
    """Options for a kind of cloning that the run does not do would do nothing."""
    observations, actions = spaces
    alone = bool(recipe.learner is Cloning or settings.cloning.warm_rounds)
    term = bool(settings.cloning.weight) and not recipe.off_policy  # sac has a term of its own.
    clones = alone or term or recipe.learner is DAgger
    needs = {
        "lr": (alone, "rounds of cloning alone"),
        "batch": (clones, "cloning"),
        "temperature": (clones and actions.discrete, "cloning of discrete actions"),
        "shift": (clones and observations.has_images, "cloning from images"),
        "recolour": (clones and observations.has_images, "cloning from images"),
    }
    for name, (met, need) in needs.items():
        if not met and chosen["cloning"].get(name) not in (None, int(name == "temperature")):
            raise UserError(f"cloning.{name} is set, but this run has no {need}. Unset it.")


def _part(option: str, given: Any, built_in: dict[str, Any]) -> Any:
    if given is None:
        return None
    check_part(option, given, *built_in)
    return built_in[given] if given in list(built_in) else import_named(given, option)
