"""Tests that would catch a hollow game: each part must reach the trained weights."""

import json
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from toys import fit, match_module, small_module, weights

from corgail_lightning import CorGAILModule, FTPLNoise, MediatorReward, QueuePruning, UserError
from corgail_lightning.training.defaults import Traits, defaults_for
from corgail_lightning.training.recipes import Recipe


def trained(*callbacks, **options):
    module = fit(small_module(**options), *callbacks, enable_checkpointing=False)
    return {name: weights(player.network) for name, player in module.players().items()}


def changed(first, second):
    return {name for name in first if not torch.equal(first[name], second[name])}


def in_last_round(change):
    def hook(trainer, module, *_):
        if module.finished:
            with torch.no_grad():
                change(module)

    return LambdaCallback(on_train_batch_start=hook)


def test_a_seed_fixes_every_weight():
    assert changed(trained(), trained()) == set()
    assert changed(trained(), trained(seed=1)) == {"policy", "discriminator", "mediator"}


@pytest.mark.parametrize("slot", range(4))
def test_each_frozen_discriminator_reaches_the_policy_and_the_mediator(slot):
    def change(module):
        module.reward.queue.members()[slot].step_head[-1].weight.neg_()

    assert changed(trained(), trained(in_last_round(change))) == {"policy", "mediator"}


@pytest.mark.parametrize("slot", range(4))
def test_each_frozen_policys_sample_reaches_the_discriminator(slot):
    def change(module):
        module.policies.frozen_samples[slot]["steps"]["action"].neg_()

    assert "discriminator" in changed(trained(), trained(in_last_round(change)))


def test_a_frozen_policy_reaches_the_mediator():
    def change(module):
        module.policies.members()[-1].policy.actor[-1].bias.add_(1)

    assert changed(trained(), trained(in_last_round(change))) == {"mediator"}


def test_a_live_share_of_one_leaves_the_queue_to_the_mediator():
    def change(module):
        module.reward.queue.members()[0].step_head[-1].weight.neg_()

    options = {"game": {"live_share": 1.0}}
    assert changed(trained(**options), trained(in_last_round(change), **options)) == {"mediator"}


def test_codes_reach_the_policy_and_the_discriminator():
    negate = LambdaCallback(
        on_train_batch_start=lambda _, module, rollout, __: rollout.steps["code"].neg_()
    )
    assert changed(trained(rounds=1), trained(negate, rounds=1)) >= {"policy", "discriminator"}


def test_ftpl_noise_reaches_the_weights():
    silent = trained(FTPLNoise(scale=0))
    assert changed(silent, trained(game={"regulariser": "none"})) == set()
    assert changed(silent, trained()) >= {"policy", "discriminator"}


def test_ending_scores_reach_the_policy():
    def change(module):
        module.reward.discriminator.ending_head[-1].weight.mul_(-50)

    class Falls(gym.Wrapper):
        def step(self, action):
            observation, reward, _, truncated, info = self.env.step(action)
            return observation, reward, action[0] > 0.5, truncated, info

    task = {"env": lambda: Falls(gym.make("MountainCarContinuous-v0")), "demos": "mountaincar"}
    assert "policy" in changed(trained(**task), trained(in_last_round(change), **task))


def test_scrambling_the_environments_reward_changes_no_weight():
    def run(scramble):
        random = np.random.default_rng(0)
        module = small_module(
            lambda: gym.wrappers.TransformReward(
                gym.make("CartPole-v1"), lambda r: 100 * random.normal() if scramble else r
            ),
            "cartpole",
            rounds=20,
            evaluation={"times": 5, "episodes": 2, "final_episodes": 2},
        )
        return fit(module), json.loads((module.run_dir / "summary.json").read_text())

    (plain, plain_summary), (scrambled, scrambled_summary) = run(False), run(True)
    assert torch.equal(weights(plain), weights(scrambled))
    assert plain_summary["best_round"] == scrambled_summary["best_round"]
    assert plain_summary["eval/return_mean"] != scrambled_summary["eval/return_mean"]


def test_a_bare_trainer_runs_past_1000_rounds_without_a_checkpoint_for_each(capsys):
    module = small_module(rollout={"num_envs": 1, "steps": 2}, total_steps=2 * 1010)
    saves = []
    save = module.on_save_checkpoint
    module.on_save_checkpoint = lambda checkpoint: saves.append(save(checkpoint))
    trainer = Trainer()
    trainer.fit(module)
    assert (module.round, module.env_steps, len(saves)) == (1010, 2020, 2)
    assert len(trainer.optimizers) == 3
    assert {QueuePruning, FTPLNoise, MediatorReward} <= set(map(type, trainer.callbacks))
    bar = capsys.readouterr().err
    assert all(part in bar for part in ("2.02k/2.02k", "steps/s", "<00:00", "return -"))


def test_the_trainers_own_limit_is_respected():
    assert fit(small_module(rounds=8), max_epochs=3).round == 3


def test_a_finished_module_loads_from_its_checkpoint():
    module = fit(small_module())
    loaded = CorGAILModule.load_from_checkpoint(module.run_dir / "checkpoints/last.ckpt")
    assert torch.equal(weights(loaded), weights(module))


def test_warm_start_rounds_clone_and_take_no_steps():
    module = fit(small_module(rounds=5, cloning={"warm_rounds": 3}))
    assert (module.env_steps, len(module.policies.frozen_samples)) == (64, 2)


@pytest.mark.parametrize(
    ("rounds", "algorithm", "told"), [(3, "corgail", True), (4, "corgail", False), (3, "bc", False)]
)
def test_a_run_says_when_it_ends_before_the_game_starts(rounds, algorithm, told, recwarn):
    fit(small_module(rounds=rounds, algorithm=algorithm, cloning={"warm_rounds": 3}))
    assert any("count as 96 steps" in str(each.message) for each in recwarn) == told


def test_a_cloning_term_reaches_the_policy():
    assert "policy" in changed(trained(rounds=1), trained(rounds=1, cloning={"weight": 1.0}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ppo": {"gama": 0.9}}, "no option ppo.gama. Did you mean 'gamma'"),
        ({"ppo": {"gamma": 2}}, "ppo.gamma is 2; use a number from 0 to"),
        ({"ppo": {"lr": "1e-3"}}, "ppo.lr is '1e-3'; use a number"),
        ({"network": {"hidden": 64}}, "use a list"),
        ({"game": {"weights": "nash"}}, "use one of uniform, equilibrium"),
        ({"algorithm": "gial"}, "use one of corgail"),
        ({"total_steps": 0}, "total_steps is 0"),
        ({"demos": None}, "Give demos"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(UserError, match=message):
        small_module(**options)


def endings_shown(**settings):
    """The expert's endings and their rivals, in a round in which the agent's are all black."""
    module = small_module("coinrun", "coinrun_easy", discriminator=settings)
    shown, steps = [], module.task.demos.sample(8)
    steps |= {"observation": 0 * steps["observation"], "terminated": torch.ones(8, dtype=bool)}
    module.policies.observe(steps)
    turn = SimpleNamespace(share=int, descend=lambda *move: shown.extend(move[2]))
    module.reward.update(module.task.demos, module.policies, turn)
    demos = module.dataset.demos
    return *shown[0][2], demos.observations, demos.observations[demos.lengths.cumsum() - 1]


def among(frames, known):
    known = {frame.tobytes() for frame in known}
    return np.array([frame.tobytes() in known for frame in frames.numpy()])


def test_decoys_are_the_demonstrations_own_frames():
    expert, rivals, frames, last_frames = endings_shown(shift=0)
    assert among(expert, last_frames).all()
    assert among(rivals, frames).tolist() == [False] * 64 + [True] * 64
    assert among(rivals, last_frames).mean() < 0.1
    assert not endings_shown(ending_decoys=False)[1].any()


def test_endings_are_shifted_by_their_own_factor():
    expert, _, _, last_frames = endings_shown(ending_shift_factor=0)
    assert among(expert, last_frames).all()
    expert, _, _, last_frames = endings_shown()
    assert not among(expert, last_frames).any()


@pytest.mark.parametrize(
    ("build", "few"),
    [
        (lambda: small_module("coinrun", "coinrun_easy", num_demos=99), True),
        (lambda: small_module("coinrun", "coinrun_easy", num_demos=100), False),
        (lambda: small_module("MountainCarContinuous-v0", "mountaincar"), False),
        (lambda: match_module(images=True), False),
    ],
)
def test_only_a_few_ending_images_change_the_defaults(build, few):
    settings = build().reward.settings
    assert settings.ending_decoys == bool(settings.ending_pace) == few


@pytest.mark.parametrize(
    ("traits", "steps", "total"),
    [
        (Traits(batch=4), 512, 600_000),
        (Traits(batch=1024), 16, 8 * 600_000),
        (Traits(batch=32, lockstep=200), 200, 600_000),
        (Traits(batch=32, lockstep=1000), 64, 600_000),
    ],
)
def test_rounds_are_fitted_to_a_batched_environment(traits, steps, total):
    defaults = defaults_for(Recipe(), traits)
    assert (defaults["rollout"]["steps"], defaults["run"]["total_steps"]) == (steps, total)
