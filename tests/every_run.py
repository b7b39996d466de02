"""A tiny run of each kind, for the tests of devices. Each is made from its number of rounds."""

from dataclasses import replace

from toys import Match, Switches, fit, match_demos, small_module, switches_demos

from corgail_lightning import CorGAILModule, ExpertModule, load_demos
from corgail_lightning.training.recipes import LEARNERS, RECIPES

EVALUATED = {"times": 1, "final_episodes": 2, "video": False}


def on_match(rounds, images=False, continuous=True, **options):
    kwargs = {"images": images, "continuous": continuous}
    task = {"env": Match, "demos": match_demos(**kwargs), "env_kwargs": kwargs}
    return small_module(**task, rounds=rounds, evaluation=EVALUATED, **options)


def method(algorithm):
    asked = {"demonstrator": lambda seen: [1 + 8 * (seen[0] > 0)]} if algorithm == "dagger" else {}
    return lambda rounds: on_match(rounds, algorithm=algorithm, **asked)


def on_a_kept_reward(rounds):
    source = fit(on_match(2))
    options = {"rollout": {"num_envs": 4, "steps": 8}, "evaluation": EVALUATED}
    options |= {"env_kwargs": {"continuous": True}, "total_steps": 32 * rounds}
    return CorGAILModule(Match, reward_from=source.run_dir, **options)


RUNS = {
    **{algorithm: method(algorithm) for algorithm in RECIPES},
    **{
        f"{name}, discrete": lambda rounds, name=name: on_match(rounds, False, False, learner=name)
        for name in LEARNERS
        if name != "plan"  # Plans are continuous.
    },
    **{name: lambda rounds, name=name: on_match(rounds, learner=name) for name in LEARNERS},
    # Enough rounds for the policy to practise.
    "plan": lambda rounds: small_module(rounds=rounds + 12, evaluation=EVALUATED, learner="plan"),
    "pixels": lambda rounds: on_match(rounds, True, network={"frame_stack": 2, "features": 8}),
    "dict": lambda rounds: small_module(
        Switches, switches_demos(), rounds, evaluation=EVALUATED, game={"regulariser": "ftrl"}
    ),
    "styles": lambda rounds: small_module(
        "corgail/CircleWorld-v0",
        "circle",
        rounds,
        num_demos=9,
        cloning={"warm_rounds": 1},
        evaluation=EVALUATED,
    ),
    "endings from states": lambda rounds: small_module(
        "CartPole-v1",
        replace(load_demos("cartpole", 2), actions=None),
        rounds + 2,
        evaluation=EVALUATED,
        game={"weights": "equilibrium"},
    ),
    "sac from states": lambda rounds: small_module(
        "CartPole-v1",
        replace(load_demos("cartpole", 2), actions=None),
        rounds + 2,
        evaluation=EVALUATED,
        learner="sac",
    ),
    "motion prior": lambda rounds: small_module(
        rounds=rounds,
        evaluation=EVALUATED,
        task_reward=0.5,
        discriminator={"reads": [0], "window": 2},
    ),
    "beginners": lambda rounds: on_match(rounds + 10, learner="sac"),
    "kept reward": on_a_kept_reward,
    "no simulator": lambda rounds: small_module(None, match_demos(), rounds, evaluation=EVALUATED),
    "expert": lambda rounds: ExpertModule(
        Match, 32 * rounds, rollout={"num_envs": 4, "steps": 8}, evaluation=EVALUATED
    ),
}
