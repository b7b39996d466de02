"""Score thresholds on tiny tasks. On Match, random play scores 4 and the expert 8."""

from dataclasses import replace

import pytest
from toys import Match, Switches, fit, match_module, score, small_module, switches_demos

from corgail_lightning import CorGAILModule, ExpertModule, UserError, load_demos

ROUND = {"num_envs": 16, "steps": 8}


def imitate_match(precision="32-true", **options):
    return score(fit(match_module(**options), enable_checkpointing=False, precision=precision))


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("algorithm", ["corgail", "no_regret", "gail", "wgail", "kernel", "bc"])
def test_every_algorithm_learns(algorithm, continuous):
    quick = {} if algorithm == "kernel" else {"lr": 0.01}
    assert imitate_match(continuous=continuous, algorithm=algorithm, discriminator=quick) > 7.4


@pytest.mark.parametrize(
    ("encoder", "precision"),
    [("nature", "bf16-mixed"), *((name, "32-true") for name in ("nature", "compact", "impala"))],
)
def test_it_learns_from_pixels(encoder, precision):
    network = {"encoder": encoder, "hidden": [], "features": 64}
    assert imitate_match(images=True, precision=precision, steps=3000, network=network) > 7.4


def test_the_defaults_learn_not_to_end_episodes_that_the_expert_never_ends():
    module = CorGAILModule("CartPole-v1", "cartpole", 10, 50_000, evaluation={"times": 0})
    assert score(fit(module), 10) > 400


def test_the_expert_learns_from_the_reward():
    options = {"ppo": {"lr": 0.01, "gamma": 0.5}, "evaluation": {"times": 0}}
    assert score(fit(ExpertModule(Match, 4000, rollout=ROUND, **options))) > 7.4


def imitate_switches(kwargs, steps=8000, lr=0.01, **options):
    module = small_module(
        Switches,
        switches_demos(**kwargs),
        num_demos=None,
        env_kwargs=kwargs,
        total_steps=steps,
        rollout=ROUND,
        ppo={"lr": lr, "gamma": 0.5, "epochs": 2, "minibatch": 64},
        discriminator={"lr": lr, "steps": 2},
        **options,
    )
    return score(fit(module, enable_checkpointing=False))


@pytest.mark.parametrize(("layout", "actions"), [("discrete", "binary"), ("dict", "discrete")])
def test_it_learns_in_other_spaces(layout, actions):
    assert imitate_switches({"layout": layout, "actions": actions}) > 7.4


def test_it_learns_from_a_camera_beside_other_readings():
    network = {"features": 64, "hidden": [128]}
    assert imitate_switches({"layout": "camera"}, 12_000, 1e-3, network=network) > 7.2


def test_frame_stacking_gives_memory():
    assert imitate_switches({"delayed": True}, network={"frame_stack": 2}) > 7.2
    assert imitate_switches({"delayed": True}) < 5.5


def test_it_learns_from_states_alone():
    demos = replace(load_demos("pendulum", 10), actions=None)
    module = CorGAILModule("Pendulum-v1", demos, total_steps=100_000, evaluation={"times": 0})
    assert score(fit(module)) > -400  # Random play scores about -1,200.
    with pytest.raises(UserError, match="Cloning needs actions"):
        CorGAILModule("Pendulum-v1", demos, algorithm="bc")
