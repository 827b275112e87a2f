"""The CD138 paper's network: a VGG13 encoder with batch norm, and a bilinear decoder."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from qpmihc.core.errors import InputError
from qpmihc.models.network import Network, as_imagenet, conv_block
from qpmihc.models.task import RGB

_WIDTHS = (64, 128, 256, 512, 512)


class VggUNet(Network):
    stride = 16
    reach = 137

    def __init__(self, outputs: int, inputs: int = RGB) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_two_blocks, (inputs, *_WIDTHS), _WIDTHS))
        skips = _WIDTHS[-2::-1]
        self.narrow = nn.ModuleList(
            nn.Conv2d(wide, skip, 1) for wide, skip in zip(_WIDTHS[:0:-1], skips, strict=True)
        )
        self.up = nn.ModuleList(_two_blocks(2 * skip, skip) for skip in skips)
        self.head = nn.Conv2d(_WIDTHS[0], outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        skips = [self.down[0](as_imagenet(image))]
        for down in self.down[1:]:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = narrow(F.interpolate(features, scale_factor=2.0, mode="bilinear"))
            features = up(torch.cat([features, skips.pop()], 1))
        return self.head(features)

    def load_encoder(self, path: Path) -> None:
        """Start the encoder from ImageNet weights: torchvision's `vgg13_bn`, as a safetensors file."""
        try:
            weights = load_file(path)
            layers = sorted(
                int(key.split(".")[1]) for key in weights if key.endswith(".running_mean")
            )
            blocks = [block for level in self.down for block in level.children()]
            for (conv, norm, _), layer in zip(map(nn.Module.children, blocks), layers, strict=True):
                conv.load_state_dict({"weight": weights[f"features.{layer - 1}.weight"]})
                state = {name: weights[f"features.{layer}.{name}"] for name in norm.state_dict()}
                # Our convolutions have no bias, and the norm's mean can take it over.
                state["running_mean"] = (
                    state["running_mean"] - weights[f"features.{layer - 1}.bias"]
                )
                norm.load_state_dict(state)
        except (OSError, SafetensorError, KeyError, ValueError, RuntimeError):
            raise InputError(
                f"{path} does not hold VGG13 with batch norm. Give --encoder-weights the file model.safetensors "
                "of huggingface.co/timm/vgg13_bn.tv_in1k."
            ) from None


def _two_blocks(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_block(inputs, outputs), conv_block(outputs, outputs))
