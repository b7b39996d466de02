"""A style is a difference that the observations cannot explain, and a wrong guess costs little."""

import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from scipy.stats import ttest_ind

from corgail_lightning import Demonstrations
from corgail_lightning.core.settings import MediatorSettings
from corgail_lightning.core.spaces import Space
from corgail_lightning.maths.forks import difference_p_values
from corgail_lightning.networks.style_guard import StyleGuard
from corgail_lightning.training.styles import describe_styles, find_styles

STEPS = 50
# How many numbers a cue has, and the side that they name.
RULES = {
    "plain": (1, lambda cue: cue[:, 0]),
    "product": (2, lambda cue: cue.prod(1)),
    "parity": (3, lambda cue: cue.prod(1)),
    "size": (1, lambda cue: abs(cue[:, 0]) - 0.5),
}


def walks(seed, count=30, rule=None, delay=0, ramp=1, noise=0, tremor=0.0, rare=0, wait=0):
    """Episodes that walk to -1 or 1, and those goals. Without a `rule`, nothing shows the goal."""
    random = np.random.default_rng(seed)
    goal, cue = random.choice([-1.0, 1.0], count), np.zeros((count, 0))
    if rare:
        goal = np.where(np.arange(count) < count - rare, 1.0, -1.0)
    if rule:
        size, names = RULES[rule]
        cue = random.uniform(-1, 1, (count, size))
        cue = cue if rule == "size" else np.sign(cue)
        goal = np.sign(names(cue))
    begins = delay + random.integers(wait + 1, size=count)
    x, observations, actions = random.uniform(-0.1, 0.1, count), [], []
    for step in range(STEPS):
        shown = np.clip((step + 1 - begins) / ramp, 0, 1)
        action = np.clip(3 * (goal * shown - x), -1, 1) + tremor * random.normal(size=count)
        observations.append(np.c_[x, cue * shown[:, None], random.normal(size=(count, noise))])
        actions.append(action)
        x = x + 0.1 * action
    steps = (np.stack(each, 1).reshape(count * STEPS, -1) for each in (observations, actions))
    return Demonstrations(*(np.float32(each) for each in steps), np.full(count, STEPS)), goal


def spaces(demos):
    observations = Box(-np.inf, np.inf, demos.observations.shape[1:])
    actions = Box(-np.inf, np.inf, (1,) if demos.actions is None else demos.actions.shape[1:])
    return Space.of(observations, "observation"), Space.of(actions, "action")


def labels_of(demos, asked=0):
    return find_styles(demos, *spaces(demos), asked)


def test_the_test_of_a_difference_agrees_with_scipy():
    values, side = np.random.default_rng(0).normal(size=(12, 2)), np.arange(12) < 5
    expected = 2 * ttest_ind(values[side], values[~side]).pvalue
    assert difference_p_values(values, side) == pytest.approx(expected)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "kind",
    [{}, {"delay": 1}, {"delay": 20}, {"noise": 10}, {"wait": 14, "tremor": 0.3}, {"ramp": 20}],
    ids=str,
)
def test_what_a_cue_explains_is_no_style(rule, kind):
    for seed in range(3):
        assert not labels_of(walks(seed, rule=rule, **kind)[0]).any()


@pytest.mark.parametrize("rule", RULES)
def test_a_late_cue_is_no_style_without_actions_either(rule):
    assert not labels_of(replace(walks(0, rule=rule, delay=3)[0], actions=None)).any()


@pytest.mark.parametrize(
    "kind",
    [{}, {"noise": 10}, {"delay": 10}, {"wait": 9, "tremor": 0.2}, {"count": 50, "rare": 5}],
    ids=str,
)
def test_a_free_choice_is_a_style(kind):
    for seed in (0, 2, 3):  # By chance, seed 1's starts tell its goals apart.
        demos, goal = walks(seed, **kind)
        labels = labels_of(demos)
        assert np.array_equal(labels == labels[0], goal == goal[0])


@pytest.mark.parametrize("rule", [np.sign, lambda cue: np.sign(abs(cue) - 0.5)])
def test_a_cue_that_is_fresh_at_every_step_is_no_style(rule):
    for seed in range(20):
        cues = np.random.default_rng(seed).uniform(-1, 1, (18 * 8, 1)).astype(np.float32)
        assert not labels_of(Demonstrations(cues, rule(cues), np.full(18, 8))).any()


def test_styles_do_not_depend_on_units_or_offsets():
    demos, _ = walks(0, noise=1)
    observations = np.float32(demos.observations * [1e-6, 1e4] + [1e-4, 0])
    other = replace(demos, observations=observations, actions=500 * demos.actions + 7000)
    assert labels_of(demos).any()
    assert np.array_equal(labels_of(other), labels_of(demos))


def test_five_thousand_sensors_take_seconds():
    demos, started = walks(0, noise=5000)[0], time.process_time()
    assert labels_of(demos).max() == 1
    assert time.process_time() - started < 20


def test_a_cue_overrules_a_style_that_was_wrongly_asked_for():
    demos, goal = walks(0, rule="plain", delay=1)
    labels, (space, _) = labels_of(demos, 2), spaces(demos)
    styles = describe_styles(demos, labels, MediatorSettings(), 100 + np.arange(30), space)
    assert styles[1].episodes == (100 + np.flatnonzero(labels)).tolist()
    guard, right = StyleGuard(space, [style.ranges for style in styles]), labels[goal > 0][0]
    raw = demos.observations
    seen = torch.tensor((np.float32([[0, 0], [0, 1], [0, -1]]) - raw.mean(0)) / raw.std(0))
    for held in (0, 1):  # It is kept until the cue shows.
        assert guard(seen, torch.full((3,), held)).tolist() == [held, right, 1 - right]


def test_the_guard_reads_the_latest_frame_of_each_part():
    space = Space.of(Dict(a=Box(-1, 1, (2,)), b=Box(-1, 1, (1,))), "observation").stacked(2)
    guard = StyleGuard(space, [{1: [0, 1], 2: [0, 1]}] * 2)
    assert guard.entries.tolist() == [3, 5]
