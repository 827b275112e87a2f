"""The small U-Net in 8-bit integers, on the oneDNN kernels that ship with torch.

No calibration images are needed: a batch norm gives each channel a known mean and spread, and so a range.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from qpmihc.models.unet import FastUNet

_SPREADS = 13
"""A channel saturates this many standard deviations above its mean."""


def has_int8() -> bool:
    """Without VNNI instructions, the kernels' sums can overflow."""
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    has_vnni = capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")
    return bool(has_vnni) and hasattr(torch.ops.onednn, "qconv_pointwise")


class Int8UNet:
    """The network as a function of 8-bit (batch, height, width, channels). Its sums are exact, whatever the tile."""

    @torch.no_grad()
    def __init__(self, network: FastUNet) -> None:
        levels, narrows = (
            [_blocks(level) for level in (network.stem, *network.down)],
            _blocks(network.narrow),
        )
        # What is added must share one scale.
        sums = [
            (_scale(level[-1]) + _scale(narrow)) * 0.75
            for level, narrow in zip(levels, narrows[::-1], strict=False)
        ]
        scale, shift = torch.full((levels[0][0][0].in_channels,), 1 / 128), -1.0
        self.down: list[list[_Layer]] = []
        for level, last_scale in zip(levels, [*sums, _scale(levels[-1][-1])], strict=True):
            self.down.append([])
            for block in level:
                before, scale = scale, last_scale if block is level[-1] else _scale(block)
                self.down[-1].append(_Layer(_fused(block), before, scale, shift))
                shift = 0.0
        self.up = []
        for narrow, block, shared in zip(narrows, _blocks(network.up), sums[::-1], strict=True):
            before, scale = scale, _scale(block)
            self.up.append(
                (_Layer(_fused(narrow), before, shared), _Layer(_fused(block), shared, scale))
            )
        self.head = _Layer(network.head, scale, None)

    def __call__(self, pixels: Tensor) -> Tensor:
        features, skips = pixels.permute(0, 3, 1, 2), []
        for level in self.down:
            for layer in level:
                features = layer(features)
            skips.append(features)
        for (narrow, block), skip in zip(self.up, skips[-2::-1], strict=True):
            coarse = F.interpolate(narrow(features), scale_factor=2.0)
            features = block(
                torch.minimum(coarse, ~skip, out=coarse).add_(skip)
            )  # a sum that stops at 255
        return self.head(features)


class _Layer:
    """A convolution whose input channels are worth `value * before + shift`. It gives `relu(output) / after` in 8 bits,
    or with no `after` the output itself."""

    def __init__(
        self, conv: nn.Conv2d, before: Tensor, after: Tensor | None, shift: float = 0.0
    ) -> None:
        assert conv.bias is not None
        divisor = torch.ones(len(conv.bias)) if after is None else after
        weight = conv.weight * before[:, None, None] / divisor[:, None, None, None]
        self._scales = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-12) / 126
        # Each weight passes its rounding error on to the next, or the errors would add up to a bias.
        totals = (weight.flatten(1) / self._scales[:, None]).cumsum(dim=1).round()
        whole = totals.diff(prepend=torch.zeros(len(totals), 1)).reshape(weight.shape)
        self._bias = (
            conv.bias / divisor
            + shift * (whole / before[:, None, None]).sum(dim=(1, 2, 3)) * self._scales
        )
        self._geometry = list(conv.stride), list(conv.padding), [1, 1], 1
        self._weight = torch.ops.onednn.qconv_prepack(
            whole.to(torch.int8), self._scales, 1.0, 0, *self._geometry, None
        )
        self._zeros = torch.zeros(len(whole), dtype=torch.long)
        self._output = (torch.float32, "none") if after is None else (None, "relu")

    def __call__(self, features: Tensor) -> Tensor:
        weights = self._weight, self._scales, self._zeros, self._bias
        return torch.ops.onednn.qconv_pointwise(
            features, 1.0, 0, *weights, *self._geometry, 1.0, 0, *self._output, [], ""
        )


def _blocks(level: nn.Module) -> list[Any]:
    return list(level.children())


def _fused(block: Any) -> nn.Conv2d:
    return fuse_conv_bn_eval(block[0], block[1])


def _scale(block: nn.Sequential) -> Tensor:
    norm = block[1]
    assert isinstance(norm, nn.BatchNorm2d)
    return (norm.bias.clamp(min=0) + _SPREADS * norm.weight.abs()).clamp(min=1e-4) / 255
