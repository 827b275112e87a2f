"""Muon (Jordan et al., 2024): momentum whose singular values are all set near 1 before each step.

torch's own computes in bfloat16, which on most CPUs takes longer than the rest of a step.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.92
_NEWTON_SCHULZ, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_LIKE_ADAM = 0.2
"""The root mean square of an Adam step, so that one learning rate serves both."""


class Muon(torch.optim.Optimizer):
    """For the weights of hidden convolutions, each taken as a matrix with a row an output channel."""

    def __init__(
        self, weights: Iterable[Tensor], learning_rate: float, weight_decay: float
    ) -> None:
        super().__init__(weights, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                ahead = weight.grad.lerp(momentum, _MOMENTUM).movedim(1, -1)  # as it lies in memory
                update = orthogonalised(ahead.flatten(1))
                size = group["lr"] * _LIKE_ADAM * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(ahead.shape).movedim(-1, 1), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with the same singular vectors, and singular values near 1.

    The iteration runs on the small Gram matrix, and the matrix itself is multiplied once.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, (constant, linear, square) = matrix @ matrix.T, _NEWTON_SCHULZ
    product = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(_ROUNDS):
        factor = torch.addmm(gram, gram, gram, beta=linear, alpha=square).add_(
            identity, alpha=constant
        )
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix
