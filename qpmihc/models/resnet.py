"""A U-Net on ResNet-18 (He et al., CVPR 2016). It is too slow for slides, and only teaches the fast network."""

from collections import OrderedDict
from itertools import accumulate, pairwise
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from qpmihc.core.errors import InputError
from qpmihc.models.network import Network, as_imagenet, conv_block

_ENCODED, _DECODED = (256, 128, 64, 64), (256, 64, 40, 24)
"""The widths of the levels, coarsest first."""


class ResUNet(Network):
    """With a `zoom` of 2 the image is enlarged first, which suits ImageNet's filters and costs four times as much."""

    output_stride = 2

    def __init__(self, outputs: int, zoom: int) -> None:
        super().__init__()
        self.zoom, widths = zoom, _DECODED[: 5 - zoom]
        self.encoder = nn.Sequential(
            OrderedDict(
                conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
                bn1=nn.BatchNorm2d(64),
                relu=nn.ReLU(inplace=True),
                pool=nn.MaxPool2d(3, 2, 1),
                layer1=nn.Sequential(_Block(64, 64), _Block(64, 64)),
                layer2=nn.Sequential(_Block(64, 128), _Block(128, 128)),
                layer3=nn.Sequential(_Block(128, 256), _Block(256, 256)),
            )
        )
        self.skips = nn.ModuleList(conv_block(*pair, 1) for pair in zip(_ENCODED[1:], widths[1:], strict=False))
        self.narrow = nn.ModuleList(conv_block(*pair, 1) for pair in pairwise(widths))
        self.up = nn.ModuleList(conv_block(width, width) for width in widths[1:])
        self.head = nn.Conv2d(widths[-1], outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        image = F.interpolate(as_imagenet(image), scale_factor=self.zoom, mode="bilinear")
        *_, stem, _, fine, middle, features = accumulate(self.encoder, lambda x, layer: layer(x), initial=image)
        for level, skip, narrow, up in zip((middle, fine, stem), self.skips, self.narrow, self.up, strict=False):
            features = up(F.interpolate(narrow(features), scale_factor=2.0) + skip(level))
        return self.head(features)

    def load_encoder(self, path: Path) -> None:
        """Start the encoder from ImageNet weights in torchvision's layout, as a safetensors file."""
        try:
            weights = load_file(path)
            self.encoder.load_state_dict({key: weights[key] for key in self.encoder.state_dict()})
        except (OSError, SafetensorError, KeyError, RuntimeError):
            raise InputError(
                f"{path} does not hold ResNet-18. Give --encoder-weights the file model.safetensors of "
                "huggingface.co/timm/resnet18.a1_in1k. For VGG13's, give --paper too."
            ) from None


class _Block(nn.Sequential):
    """A Sequential, so that each norm can be folded into the layer before it. It halves where it widens."""

    def __init__(self, inputs: int, outputs: int) -> None:
        stride = outputs // inputs
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        super().__init__(
            OrderedDict(
                conv1=nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
                bn1=nn.BatchNorm2d(outputs),
                conv2=nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
                bn2=nn.BatchNorm2d(outputs),
                downsample=nn.Sequential(*shortcut),
            )
        )

    def forward(self, input: Tensor) -> Tensor:
        conv1, bn1, conv2, bn2, shortcut = self
        return bn2(conv2(bn1(conv1(input)).relu_())).add_(shortcut(input)).relu_()
