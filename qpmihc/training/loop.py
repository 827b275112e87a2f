"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from qpmihc.core.errors import InputError
from qpmihc.core.progress import progress
from qpmihc.inference.device import fast_dtype, upload
from qpmihc.training.muon import Muon

_CHECKS = 8
_WARM_UP = 0.03
_AVERAGED_SHARE = 0.05


@dataclass
class Learner:
    network: nn.Module
    loss: Callable[..., Tensor]
    """Takes the tensors of a batch, and runs the network on them."""
    learning_rate: float = 4e-3
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.05
    is_fine_tuned: bool = False
    """Its batch norms keep what they know, which a few images would upset, and its first weights are judged too."""
    uses_muon: bool = False


@dataclass
class Curve:
    """Mean loss and held-out score at each check."""

    steps: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)


def fit(
    learners: Sequence[Learner],
    batches: Iterator[Sequence[NDArray]],
    steps: int,
    device: torch.device,
    *,
    score: Callable[[Any], float] | None = None,
    keep: Callable[[Any, int], None] = lambda network, step: None,
    label: str = "Training",
) -> Curve:
    """Train each learner in turn on every batch, and leave the first one's network with its best weights.

    The weights that are judged are a running average. `keep` gets them whenever `score` is the highest yet, or at each
    check if there is no score, so that an interrupted training loses nothing. Further learners are its adversaries.
    """
    for learner in learners:
        learner.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        for module in learner.network.modules():
            module.training = not (learner.is_fine_tuned and isinstance(module, nn.BatchNorm2d))
    network = learners[0].network
    average = AveragedModel(
        network,
        multi_avg_fn=get_ema_multi_avg_fn(1 - min(1, 1 / (_AVERAGED_SHARE * steps))),
        use_buffers=True,
    )
    updates = [_updater(learner, steps, device) for learner in learners]
    checks = np.linspace(0, steps, _CHECKS + 1)[1:].round()
    curve, losses, best = Curve(), list[Tensor](), {}

    def check(step: int) -> None:
        _record(curve, step, losses)
        if score:
            curve.scores.append(score(average.module.eval()))
        if not score or curve.scores[-1] >= max(curve.scores):
            best.update({key: value.clone() for key, value in average.module.state_dict().items()})
            keep(average.module.eval(), step)

    if score and learners[0].is_fine_tuned:
        check(0)
    with progress(label, steps, "steps") as advance:
        for step, arrays in zip(range(1, steps + 1), batches, strict=False):
            batch = [upload(array, device) for array in arrays]
            losses.append(updates[0](batch))
            for update in updates[1:]:
                update(batch)
            average.update_parameters(network)
            advance(1)
            if step in checks:
                check(step)
    network.load_state_dict(best)
    network.eval()
    return curve


def _record(curve: Curve, step: int, losses: list[Tensor]) -> None:
    curve.steps.append(step)
    curve.losses.append(torch.stack(losses).mean().item() if losses else math.nan)
    losses.clear()
    if step and not math.isfinite(curve.losses[-1]):
        raise InputError(
            f"Training broke down before step {step}. Train again with another --seed, or --device cpu."
        )


def _updater(
    learner: Learner, steps: int, device: torch.device
) -> Callable[[list[Tensor]], Tensor]:
    """One step, at a rate with a short warm-up and a cosine decay."""

    def rate(step: int) -> float:
        return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2

    optimizers = _optimizers(learner)
    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, rate) for optimizer in optimizers]
    # Only bfloat16 has the range to train in without scaling the loss.
    half = (
        torch.cuda.is_bf16_supported(False)
        if device.type == "cuda"
        else fast_dtype(device) == torch.bfloat16
    )

    def update(batch: list[Tensor]) -> Tensor:
        learner.network.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=half):
            loss = learner.loss(*batch)
        loss.backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        return loss.detach()

    return update


def _optimizers(learner: Learner) -> list[torch.optim.Optimizer]:
    """AdamW, but Muon where it is asked for. That suits neither the layer that reads nor the one that answers."""
    weights = list(learner.network.parameters())
    kernels = [each for each in weights if each.ndim > 1]
    hidden, others = (
        (kernels[1:-1], [kernels[0], kernels[-1]]) if learner.uses_muon else ([], kernels)
    )
    groups: list[dict[str, Any]] = [
        {"params": others},
        {"params": [each for each in weights if each.ndim == 1], "weight_decay": 0},
    ]
    rate, decay = learner.learning_rate, learner.weight_decay
    adam = torch.optim.AdamW(groups, rate, learner.betas, weight_decay=decay, fused=True)
    return [adam, Muon(hidden, rate, decay)] if hidden else [adam]
