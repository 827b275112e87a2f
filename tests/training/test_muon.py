import pytest
import torch

from qpmihc.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(8, 72), (24, 6)])
def test_singular_vectors_stay_and_singular_values_come_near_one(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(1e-4 * matrix) @ right.T
    assert torch.allclose(values, values.diag().diag(), atol=1e-3)
    assert (values.diag() - 1).abs().max() < 0.35


def test_a_step_is_that_of_torchs_own_muon():
    torch.manual_seed(0)
    start, gradients = torch.randn(8, 4, 3, 3), torch.randn(3, 8, 4, 3, 3)
    ours, theirs = start.clone().requires_grad_(), start.flatten(1).clone().requires_grad_()
    reference = torch.optim.Muon([theirs], 0.1, 0.05, 0.92, adjust_lr_fn="match_rms_adamw")
    optimizer = Muon([ours], 0.1, 0.05)
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient.flatten(1).clone()
        optimizer.step(), reference.step()
    assert (ours - start).abs().max() > 0.05
    assert torch.allclose(ours.flatten(1), theirs, atol=0.01)
