import pytest
import torch
from torch import nn
from torch.testing import assert_close
from toys import fit, match_module, score, small_module, weights

from corgail_lightning import UserError
from corgail_lightning.runtime.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_singular_values_come_near_one_and_their_vectors_stay(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    found = left.T @ orthogonalised(left * torch.tensor([30.0, 10, 3, 1]) @ right) @ right.T
    assert_close(found, found.diag().diag(), atol=1e-4, rtol=0)
    assert ((found.diag() - 1).abs() < 0.35).all()


def test_a_kernel_decays_and_takes_a_step_of_fixed_size_while_a_bias_takes_adams():
    layer = nn.Conv2d(1, 1, (1, 2))
    layer.load_state_dict({"weight": torch.tensor([[[[10.0, 0]]]]), "bias": torch.zeros(1)})
    layer.weight.grad, layer.bias.grad = torch.tensor([[[[0, 700.0]]]]), torch.tensor([-3.0])
    Muon(layer.parameters(), 0.01, [layer]).step()
    # Five Newton-Schulz steps take a singular value of 1 to 0.6964.
    assert layer.weight.flatten().tolist() == pytest.approx([9.9, -0.2 * 0.6964], abs=1e-3)
    assert layer.bias.item() == pytest.approx(0.01, abs=1e-6)


def test_a_resumed_run_keeps_its_momentum_and_its_optimiser():
    def cloning(**options):
        return small_module(algorithm="bc", **{"ppo": {"optimiser": "muon"}, **options})

    whole, half = fit(cloning()), fit(cloning(), max_epochs=4)
    with pytest.raises(UserError, match=r"ppo\.optimiser is 'muon', not 'adam'"):
        fit(cloning(ppo={"optimiser": "adam"}), ckpt_path=half.run_dir)
    assert torch.equal(weights(fit(cloning(), ckpt_path=half.run_dir)), weights(whole))


def test_it_clones_from_pixels_with_the_pooled_encoder():
    network = {"encoder": "pooled", "features": 16, "hidden": []}
    cloning = {"lr": 0.002, "batch": 32, "shift": 1, "recolour": 0.1}
    options = {"network": network, "cloning": cloning, "ppo": {"optimiser": "muon"}}
    module = match_module(True, steps=640, algorithm="bc", **options)
    assert score(fit(module)) > 7.5
    assert isinstance(module.trainer.optimizers[0], Muon)
