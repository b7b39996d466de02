import multiprocessing
import os

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from toys import Counter, fit, small_module, weights

from corgail_lightning import UserError
from corgail_lightning.envs import EnvSource
from corgail_lightning.envs.stacking import StackedPool


def test_workers_change_nothing_but_where_the_steps_run():
    evaluation = {"times": 1, "final_episodes": 5, "video": False}
    alone, shared = (
        fit(small_module("CartPole-v1", "cartpole", rollout={"workers": n}, evaluation=evaluation))
        for n in (0, 3)
    )
    assert torch.equal(weights(alone), weights(shared))
    assert alone.last_evaluation == shared.last_evaluation
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "message"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(7), "code 7")]
)
def test_a_failing_worker_is_named(fault, message):
    def make():
        import gymnasium as gym

        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: fault())

    env = EnvSource(make)
    env.workers = 2
    pool = env.pool(2, 0, "training")
    pool.reset()
    with pytest.raises(UserError, match=f"(?s)failed in worker 0.*{message}"):
        pool.step(np.zeros(2, int), np.arange(2))
    assert not multiprocessing.active_children()


def test_an_error_in_training_leaves_no_workers():
    module = small_module(rollout={"workers": 2})
    with pytest.raises(ZeroDivisionError):
        fit(module, LambdaCallback(on_train_batch_end=lambda *_: 1 / 0))
    assert not multiprocessing.active_children()


def test_a_stack_starts_afresh_with_each_episode():
    pool = StackedPool(EnvSource(Counter).pool(1, 0, "training"), 3)
    pool.reset()
    steps = [pool.step(np.zeros(1, int), np.arange(1)) for _ in range(3)]
    assert [s.observation.ravel().tolist() for s in steps] == [[0, 0, 1], [0, 1, 2], [0, 0, 0]]
    assert steps[-1].final_observation.ravel().tolist() == [1, 2, 3]
