"""A user's own encoder, and a pretrained one, from training to export."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from toys import fit, make_agent, make_blueprint, match_module, score, small_module, weights

from corgail_lightning import TrainedPolicy, UserError, load_policy
from corgail_lightning.core.spaces import Space
from corgail_lightning.inference.export import export_policy
from corgail_lightning.networks.agent import Agent, Blueprint
from corgail_lightning.networks.normaliser import Normaliser
from corgail_lightning.networks.own_encoder import OwnEncoder
from corgail_lightning.networks.queue import StrategyQueue

MINE = f"{__name__}:Mine"


class Mine(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(space.shape[0], 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Tanh())


def test_an_encoder_gets_batches_from_the_space_that_it_was_given():
    class Spy(nn.Module):
        def __init__(self, space):
            super().__init__()
            self.space = space

        def forward(self, batch):
            self.batch = batch
            return batch["eye"]["rgb"].view(len(batch["gear"]), -1).mul_(1)

    spaces = gym.spaces
    eye = spaces.Dict(rgb=spaces.Box(0, 255, (36, 40, 3), np.uint8))
    given = spaces.Dict(eye=eye, gear=spaces.Discrete(3), joints=spaces.Box(-1, 1, (4, 2)))
    space, elements = Space.of(given, "observation"), [given.sample(), given.sample()]
    stacked = space.stacked(2)
    encoder = OwnEncoder(stacked, Spy)
    features = encoder(Normaliser(stacked)(torch.from_numpy(space.collate(elements))[None]))
    assert features.shape == (1, encoder.size) == (1, 6 * 36 * 40)
    spy = encoder.network
    latest = torch.from_numpy(elements[1]["eye"]["rgb"]).permute(2, 0, 1) / 255
    assert_close(spy.batch["eye"]["rgb"][0, 3:], latest)
    assert spy.batch["gear"][0, 3:].argmax() == elements[1]["gear"]
    assert spy.batch["joints"].shape[1:] == spy.space["joints"].shape == (8, 2)
    assert spy.space["eye"]["rgb"].contains(spy.batch["eye"]["rgb"][0].numpy())


def test_dropout_and_batch_norm_give_an_observation_the_same_features_in_any_batch():
    policy, batch = make_agent(encoder=Mine).train().policy, torch.randn(8, 1)
    assert_close(policy.features(batch)[:2], policy.features(batch[:2]))


def test_a_named_encoder_learns_loads_and_exports():
    module = fit(match_module(network={"encoder": MINE}))
    assert score(module) > 7
    policy, seen = load_policy(module.run_dir), np.float32([[-0.5, 0], [0.5, 0]])
    assert policy.predict(seen, deterministic=True)[0].tolist() == [0, 1]
    export_policy(policy, "mine.onnx", deterministic=True)
    inputs = {"previous_action": np.zeros(2, np.int64), "episode_start": np.ones(2, bool)}
    played = onnxruntime.InferenceSession("mine.onnx").run(None, {"observation": seen, **inputs})
    assert played[0].tolist() == [0, 1]


def test_a_frozen_encoder_stays_as_it_was_through_training_and_resuming():
    options = {"network": {"encoder": Mine, "freeze_encoder": True}}
    module = small_module(rounds=3, **options)
    policy = module.policy.agents[0].policy
    encoder, actor = weights(policy.encoder), weights(policy.actor)
    last = fit(module).run_dir / "checkpoints/last.ckpt"
    resumed = fit(small_module(rounds=6, seed=1, **options), ckpt_path=last)
    policy = load_policy(resumed.run_dir).agents[0].policy
    assert torch.equal(weights(policy.encoder), encoder)
    assert not torch.equal(weights(policy.actor), actor)


def test_a_queue_shares_frozen_weights_and_copies_the_rest():
    live = nn.Linear(1, 1)
    live.weight.requires_grad_(False)
    for slot in StrategyQueue(live, 2).slots:
        assert slot.weight is live.weight
        assert slot.bias is not live.bias
    assert live.bias.requires_grad


def test_a_class_without_a_name_is_given_to_load_policy():
    class Local(Mine):
        pass

    module = fit(small_module(rounds=1, network={"encoder": Local}))
    with pytest.raises(UserError, match=r"load_policy\(path, encoder=Mine\)"):
        load_policy(module.run_dir)
    assert torch.equal(
        weights(load_policy(module.run_dir, encoder=Local).agents[0]),
        weights(module.policy.agents[0]),
    )


def test_someone_elses_encoder_is_imported_only_when_trusted():
    run = fit(small_module(rounds=1, network={"encoder": MINE})).run_dir
    checkpoint = torch.load(run / "checkpoints/last.ckpt")
    checkpoint["corgail"]["signatures"] = []
    checkpoint["hyper_parameters"]["network"]["encoder"] = "flat"  # The blueprint is what counts.
    torch.save(checkpoint, "theirs.ckpt")
    with pytest.raises(UserError, match="trust=True"):
        load_policy("theirs.ckpt")
    assert isinstance(load_policy("theirs.ckpt", trust=True).agents[0].policy.encoder.network, Mine)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (nn.Tanh(), "Give its class"),
        (nn.Tanh, "observation space as its one argument"),
        (lambda space: nn.Linear(5, 5), "must map a batch from Box"),
        (lambda space: None, "must return a torch.nn.Module"),
        ("nowhere:Mine", "cannot be imported"),
    ],
)
def test_mistakes_in_an_encoder_are_explained(encoder, message):
    with pytest.raises(UserError, match=message):
        make_agent(encoder=encoder)


def test_an_encoder_without_weights_cannot_be_frozen():
    with pytest.raises(UserError, match="has no weights"):
        small_module(network={"encoder": "flat", "freeze_encoder": True})


def test_a_restored_timm_encoder_downloads_nothing(monkeypatch):
    timm = pytest.importorskip("timm")
    asked, create = [], timm.create_model

    def offline(name, pretrained, **options):
        asked.append(pretrained)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    depth = gym.spaces.Box(0, 9, (40, 40))
    blueprint = make_blueprint(depth, encoder="timm:resnet18.a1_in1k")
    new, restored = Agent(blueprint), Agent(Blueprint.from_dict(blueprint.to_dict()))
    assert asked == [True, False]
    restored.load_state_dict(new.state_dict())
    assert TrainedPolicy([restored]).predict(depth.sample())[0] in (0, 1)
    with pytest.raises(UserError, match="no such model"):
        make_agent(depth, encoder="timm:nothing")
