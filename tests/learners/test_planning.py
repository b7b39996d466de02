"""Plans, on a pusher that is told where to go, and a demonstrator who keeps changing its mind."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from toys import fit, run_script, weights

from corgail_lightning import (
    CorGAILModule,
    LearnedReward,
    UserError,
    evaluate,
    export_policy,
    load_policy,
)
from corgail_lightning.core.spaces import Space
from corgail_lightning.experience.augmentation import shift_randomly
from corgail_lightning.learners import plan_cloning
from corgail_lightning.maths.regression import kernel_predictions, linear_fit
from corgail_lightning.maths.returns import plan_returns

LIMIT, GOAL, STRIDE = 48, 130.0, 2.0


class Slider(gym.Env):
    """An action is the place to be at next. It pays 1 for each step near the goal."""

    action_space = gym.spaces.Box(0, 200, (1,))

    def __init__(self, camera=False):
        place, frame = gym.spaces.Box(0, 200, (1,)), gym.spaces.Box(0, 255, (36, 36, 3), np.uint8)
        self.camera = camera
        self.observation_space = gym.spaces.Dict(place=place, frame=frame) if camera else place

    def _observe(self):
        if not self.camera:
            return self.place.copy()
        frame = np.full((36, 36, 3), self.place[0], np.uint8)
        return {"place": self.place.copy(), "frame": frame}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(90, 110, 1).astype(np.float32)
        return self._observe(), {}

    def step(self, action):
        self.place = np.float32(action)
        return self._observe(), float(abs(self.place[0] - GOAL) < 10), False, False, {}


gym.register("Slider-v0", Slider, max_episode_steps=LIMIT)


def wanderings(count=40, camera=False, keeps=12, ends_at_goal=False):
    """It moves a stride left or right, and chooses anew once in `keeps` steps, on average."""
    env, random, episodes = Slider(camera), np.random.default_rng(0), []
    while len(episodes) < count:
        seen, actions = [env.reset(seed=int(random.integers(10**6)))[0]], []
        way = random.choice([-1, 1])
        while len(actions) < LIMIT - 8 and not (ends_at_goal and env.place[0] > GOAL):
            way = random.choice([-1, 1]) if random.random() < 1 / keeps else way
            actions.append(env.place + np.float32(way * STRIDE))
            seen.append(env.step(actions[-1])[0])
        if camera:
            seen = {key: np.stack([each[key] for each in seen]) for key in seen[0]}
        if env.place[0] > GOAL or not ends_at_goal:
            episodes.append({"observations": seen if camera else np.stack(seen)})
            episodes[-1] |= {"actions": np.stack(actions), "terminations": [False] * len(actions)}
    return episodes


def planner(demos=None, cloning=1, game=2, **options):
    small = {
        "rollout": {"num_envs": 16, "steps": 16},
        "network": {"hidden": [32, 32]},
        "plan": {"steps": 4, "batch": 64, "lr": 0.01},
        "evaluation": {"times": 0},
        "total_steps": 256 * (cloning + game),
        "demo_checks": False,
    }
    if options.get("algorithm") != "bc":
        small |= {"cloning": {"warm_rounds": cloning}, "discriminator": {"steps": 4}}
        small["plan"] |= {"updates": 8, "practice": 2, "gamma": 0.9, "candidates": 8}
        small["plan"]["practice_lr"] = 1e-3
    for name, value in options.items():
        small[name] = small.get(name, {}) | value if isinstance(value, dict) else value
    return CorGAILModule(small.pop("env", "Slider-v0"), demos or wanderings(), **small)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(plan_cloning, "STEPS_PER_ROUND", 2)
    monkeypatch.setattr("corgail_lightning.learners.planning.MEDIATOR_ROUNDS", 0)


def moves(policy, steps, count=200):
    """[steps, count], from the middle of the track."""
    place, state, found = np.full((count, 1), 100, np.float32), None, []
    for _ in range(steps):
        action, state = policy.predict(place, state)
        found.append((action - place)[:, 0])
        place = action
    return np.array(found)


def test_a_plans_return():
    reward, length, after = torch.tensor([0.5, 0.5]), torch.tensor([2, 1]), torch.tensor([8.0, 8.0])
    found = plan_returns(reward, length, torch.tensor([False, True]), after, gamma=0.5)
    assert found.tolist() == [0.5 + 0.25 + 0.25 * 8, 0.5 / (1 - 0.5)]


def test_the_closed_form_fits():
    inputs = torch.tensor([[-1.0], [1.0]])
    assert linear_fit(inputs, 2 * inputs + 3)[:, 0].tolist() == pytest.approx([2, 3], abs=1e-3)
    # The mean distance is 1, so the kernel between the two is exp(-2).
    expected = (1 - np.exp(-2)) / (1.03 - np.exp(-2))
    assert float(kernel_predictions(inputs, inputs, inputs[1:])) == pytest.approx(
        expected, abs=1e-5
    )


def test_a_clone_goes_either_way_and_keeps_to_it():
    found = moves(fit(planner(algorithm="bc", cloning=6, game=0)).policy, 4)
    assert 0.3 < np.mean(found[0] > 0) < 0.7
    assert np.median(abs(found)) == pytest.approx(STRIDE, abs=0.4)  # An average would be 0.
    assert np.mean(np.sign(found[0]) == np.sign(found[3])) > 0.75


def test_the_mediator_learns_which_codes_to_send():
    demos = wanderings(ends_at_goal=True)
    options = {"cloning": 3, "game": 30, "plan": {"practice": 0}}
    module = fit(planner(demos, **options))
    chosen = evaluate(module.policy, "Slider-v0", 64)["return_mean"]
    clone = fit(planner(demos, algorithm="bc", cloning=3, game=0)).policy
    assert chosen > evaluate(clone, "Slider-v0", 64)["return_mean"] + 5


def test_with_random_codes_the_policy_learns_from_its_best_plans():
    options = {"cloning": 3, "game": 45, "plan": {"candidates": 1, "practice": 8}}
    demos = wanderings(ends_at_goal=True)
    scores = [
        evaluate(fit(module).policy, "Slider-v0", 128)["return_mean"]
        for module in (planner(demos, **options), planner(demos, algorithm="bc", cloning=3, game=0))
    ]
    assert scores[0] > scores[1] + 2


@pytest.mark.parametrize(("keeps", "plans"), [(12, True), (1, False)])
@pytest.mark.parametrize("options", [{}, {"algorithm": "bc"}, {"env": None}])
def test_plans_are_the_default_only_where_choices_persist(keeps, plans, options):
    module = CorGAILModule(**{"env": "Slider-v0", "demos": wanderings(keeps=keeps), **options})
    assert module.agent.blueprint.plan_steps == 8 * plans


@pytest.mark.parametrize(
    ("env", "demos"),
    [
        ("Pendulum-v1", "pendulum"),
        ("MountainCarContinuous-v0", "mountaincar"),
        *((None, name) for name in ("hopper", "circle", "swings", "fetch_pick_place")),
        *((None, f"metaworld_{name}") for name in ("push", "pick_place", "peg_insert_side")),
    ],
)
@pytest.mark.parametrize("count", [5, 10, None])
def test_machines_get_no_plans(env, demos, count):
    assert not CorGAILModule(env, demos, count, algorithm="bc").recipe.plans


@pytest.mark.parametrize(
    "options", [{"plan": {"steps": 0}}, {"ppo": {"lr": 1e-3}}, {"network": {"log_std": -1}}]
)
def test_options_of_another_kind_of_policy_turn_plans_off(options):
    assert not CorGAILModule("Slider-v0", wanderings(), **options).agent.memory_size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ppo": {"lr": 0.1}}, "ppo.lr is set"),
        ({"mediator": {"styles": 2}}, "mediator.styles is set"),
        ({"algorithm": "bc", "plan": {"candidates": 4}}, "plan.candidates is set"),
        ({"algorithm": "sqil"}, "cannot train a policy that plans"),
        ({"rollout": {"steps": 2}}, "a round has only 2 steps"),
        ({"learner": "ppo"}, "plan.steps is set"),
        ({"env": "CartPole-v1", "demos": "cartpole"}, "continuous actions"),
        ({"learner": "plan", "plan": {"steps": 0}}, "plan.steps is 0"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        planner(**options)


def test_a_plan_is_held_until_it_runs_out_or_its_episode_does():
    policy, place = planner().policy, np.full((2, 1), 100, np.float32)
    _, state = policy.predict(place)
    plans = [state[-1][:, 1:5]]
    for starts in ([0, 1], [0, 0], [0, 0], [0, 0], [0, 0]):
        _, state = policy.predict(place, state, starts)
        plans.append(state[-1][:, 1:5])
    changed = (np.diff(plans, axis=0) != 0).any(-1).T
    assert changed.tolist() == [[0, 0, 0, 1, 0], [1, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("camera", "name"), [(False, "p.pt2"), (False, "p.onnx"), (True, "p.onnx")]
)
def test_an_export_plays_step_by_step_as_predict_does(camera, name, brief):
    options = {"env_kwargs": {"camera": camera}, "plan": {"batch": 8}}
    policy = fit(planner(wanderings(6, camera), **options)).policy
    export_policy(policy, name, deterministic=True)
    if name == "p.onnx":
        session = onnxruntime.InferenceSession(name)
        names = [each.name for each in session.get_inputs()]
        assert names[-3:] == ["previous_action", "episode_start", "memory"]
        play = lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))  # noqa: E731
    else:
        program = torch.export.load(name).module()
        play = lambda *inputs: [x.numpy() for x in program(*map(torch.tensor, inputs))]  # noqa: E731
    env, state = Slider(camera), None
    seen, _ = env.reset(seed=0)
    action, memory = np.zeros((1, 1), "f"), np.zeros((1, policy.agents[0].memory_size), "f")
    for step in range(10):
        first = np.array([step in (0, 6)])
        parts = [seen[key][None] for key in sorted(seen)] if camera else [seen[None]]
        action, memory = play(*parts, action, first, memory)
        expected, state = policy.predict(seen, state, first, deterministic=True)
        assert action[0] == pytest.approx(expected, abs=0.01)
        seen, *_ = env.step(expected)


def test_an_export_draws_its_codes_by_default():
    export_policy(planner().policy, "p.onnx")
    session = onnxruntime.InferenceSession("p.onnx")
    inputs = {each.name: np.zeros((50, *each.shape[1:]), "f") for each in session.get_inputs()}
    inputs |= {"episode_start": np.ones(50, bool), "observation": np.full((50, 1), 100, "f")}
    assert len(np.unique(session.run(["action"], inputs)[0])) > 25


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_run_resumes_and_is_started_from(precision, brief):
    first = fit(
        planner(run_dir="run", evaluation={"times": 1, "video": False}), precision=precision
    )
    assert torch.equal(weights(load_policy("run").agents[0]), weights(first.agent))
    assert load_policy("run", mixture=True).predict(np.full((9, 1), 100))[0].shape == (9, 1)
    later = fit(planner(game=3, run_dir="run"), ckpt_path="run/checkpoints/last.ckpt")
    assert (later.round, later.env_steps) == (4, 3 * 256)
    assert not torch.equal(weights(later.agent.plan_mediator), weights(first.agent.plan_mediator))

    new = CorGAILModule("Slider-v0", wanderings(keeps=1), start_from="run")
    assert torch.equal(weights(new.agent), weights(load_policy("run").agents[0]))
    with pytest.raises(UserError, match="the run to start from has 4"):
        CorGAILModule("Slider-v0", wanderings(), start_from="run", learner="ppo")

    paying = LearnedReward(gym.make("Slider-v0"), "run")
    paid = [(paying.reset(seed=0), paying.step(np.float32([a]))[1])[1] for a in (0, 200)]
    assert paid[0] == paid[1] != 0  # It judges the state alone.


def test_cloning_needs_no_environment(brief):
    module = fit(planner(env=None, algorithm="bc", evaluation={"times": 1}))
    assert 0 < module.last_evaluation["held_out/action_error"] < 1


def test_the_discriminator_sees_the_expert_stay_where_it_stopped():
    module = planner(discriminator={"goal_share": 0.5})
    assert module.task.demos.sample(4000)["truncated"].float().mean() == pytest.approx(
        0.51, abs=0.03
    )
    assert planner().settings.discriminator.goal_share == round(1 - 40 / LIMIT, 2)


def test_images_in_a_dict_are_shifted_and_vectors_are_not():
    space = Space.of(Slider(True).observation_space, "observation")
    frames = np.zeros((64, 36, 36, 3), np.uint8)
    frames[:, 18, 18] = 255
    packed = torch.from_numpy(space.pack({"frame": frames, "place": np.ones((64, 1), "f")}))
    shifted = space.unpack(shift_randomly(packed, space, 4).numpy())
    lit = np.argwhere(shifted["frame"].all(-1))[:, 1:]
    assert (len(lit), abs(lit - 18).max() in (1, 2, 3, 4)) == (64, True)
    assert (shifted["place"] == 1).all()


def test_two_ranks_stay_identical(monkeypatch):
    body = """
from test_planning import *
plan_cloning.STEPS_PER_ROUND = 2
module = fit(planner(game=12), devices=2)
assert torch.equal(*module.all_gather(weights(module.agent)))
assert module.descents["policy"].gradient_norm > 0
"""
    run_script(body, __file__, monkeypatch)


def test_the_default_budget_leaves_room_for_the_game():
    def rounds(**options):
        module = CorGAILModule("Slider-v0", wanderings(), **options)
        size = module.settings.rollout.num_envs * module.settings.rollout.steps
        return module.settings.cloning.warm_rounds, module.total_steps / size

    assert rounds(rollout={"num_envs": 256}) == rounds() == (14, 314)
    assert rounds(total_steps=10 * 1024) == (5, 10)


@pytest.mark.parametrize("frames", [1, 2])
def test_it_plans_from_a_camera_alone(frames, brief):
    demos = [each | {"observations": each["observations"]["frame"]} for each in wanderings(6, True)]
    box = Slider(True).observation_space["frame"]

    def camera():
        env = gym.make("Slider-v0", camera=True)
        return gym.wrappers.TransformObservation(env, lambda seen: seen["frame"], box)

    options = {"network": {"frame_stack": frames}, "plan": {"batch": 8}}
    policy = fit(planner(demos, env=camera, **options)).policy
    export_policy(policy, "p.pt2", deterministic=True)
    frame = demos[0]["observations"][:1]
    seen = torch.tensor(frame if frames == 1 else np.stack([frame] * frames, 1))
    memory = torch.zeros(1, policy.agents[0].memory_size)
    action, _ = torch.export.load("p.pt2").module()(
        seen, torch.zeros(1, 1), torch.ones(1).bool(), memory
    )
    assert action.numpy() == pytest.approx(policy.predict(frame, deterministic=True)[0], abs=0.01)
