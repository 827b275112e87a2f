"""The one place that knows about processors: which to use, in what precision, and how data gets there."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import get_ident

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from qpmihc.core.errors import InputError
from qpmihc.inference.int8 import Int8UNet, has_int8
from qpmihc.models.card import ModelCard
from qpmihc.models.network import Network, as_input
from qpmihc.models.unet import FastUNet
from qpmihc.models.weights import ARCHITECTURES

_MOST_CORES = torch.get_num_threads()


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, or else the CPU: Apple's GPU is untested. One that is asked for and absent is an error."""
    gpus = [f"cuda:{index}" for index in range(gpu_count())]
    present = [*gpus, "cpu", *(["mps"] if torch.backends.mps.is_available() else [])]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name.lower(), name.lower())
    if wanted not in present:
        raise InputError(
            f"--device {name} is not available: torch {torch.__version__} sees only {', '.join(present)}. "
            "Use one of those, or install a CUDA build of torch (see the README)."
        )
    return torch.device(wanted)


def describe_device(device: torch.device) -> str:
    return (
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    )


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """Half precision wherever the hardware computes in it."""
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def precision_of(card: ModelCard, device: torch.device) -> str:
    """What `prepare` makes a model's networks compute in, such as `int8` or `float32`."""
    floats = str(fast_dtype(device)).removeprefix("torch.")
    kinds = [
        ARCHITECTURES[spec.architecture]
        for spec in card.networks.values()
        if spec.architecture in ARCHITECTURES
    ]
    return " and ".join(sorted({"int8" if _is_int8(kind, device) else floats for kind in kinds}))


def _is_int8(architecture: object, device: torch.device) -> bool:
    return architecture is FastUNet and device.type == "cpu" and has_int8()


def prepare(network: Network, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The network as a function of 8-bit (batch, height, width, 3), in the fastest form that the device has."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    if isinstance(network, FastUNet) and _is_int8(FastUNet, device):
        return Int8UNet(network)
    for block in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index in range(len(block) - 1):
            conv, norm = block[index], block[index + 1]
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                block[index], block[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    head, dtype = getattr(network, "head", None), fast_dtype(device)
    exact_head = (
        _ExactHead(head).to(device)
        if isinstance(head, nn.Conv2d) and head.kernel_size == (1, 1)
        else None
    )
    network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if exact_head:
        network.head = exact_head
    return lambda pixels: network(as_input(pixels, dtype))


class _ExactHead(nn.Module):
    """The last 1 × 1 layer in full precision, since rounding would flatten peaks, and with one plane a channel."""

    def __init__(self, head: nn.Conv2d) -> None:
        super().__init__()
        assert head.bias is not None
        self.weight = nn.Parameter(head.weight.flatten(1).clone(), requires_grad=False)
        self.bias = nn.Parameter(head.bias[:, None].clone(), requires_grad=False)

    def forward(self, features: Tensor) -> Tensor:
        weight = self.weight.expand(len(features), -1, -1)
        return torch.baddbmm(self.bias, weight, features.flatten(2).float()).unflatten(
            2, features.shape[2:]
        )


def upload(array: NDArray, device: torch.device) -> Tensor:
    """To a CUDA device the copy is pinned and asynchronous, so that it overlaps other threads' work."""
    tensor = torch.from_numpy(
        array if array.flags.writeable and array.flags.c_contiguous else array.copy()
    )
    return (
        tensor.pin_memory().to(device, non_blocking=True)
        if device.type == "cuda"
        else tensor.to(device)
    )


def own_stream(device: torch.device) -> AbstractContextManager:
    """Within this, a thread's transfers and kernels do not wait for those of other threads."""
    return (
        torch.cuda.stream(_stream(device, get_ident())) if device.type == "cuda" else nullcontext()
    )


@cache
def _stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    """A thread keeps its stream, since the memory that torch has cached for one stream is of no use to another."""
    return torch.cuda.Stream(device)


@contextmanager
def own_cores(count: int) -> Iterator[None]:
    """Within this, the calling thread's torch operations take this many cores, or as many as torch is allowed."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(count, _MOST_CORES))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def batch_pixels(device: torch.device) -> int:
    """Input pixels in one batch. On a CPU, a single tile is fastest."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 8192
    return 0 if device.type == "cpu" else 2048**2
