"""The virtual multiplex paper's pix2pix: a seven-level U-Net and a PatchGAN (after Isola et al., CVPR 2017)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from qpmihc.models.network import Network, conv_block
from qpmihc.models.task import RGB


def _down(inputs: int, outputs: int, stride: int = 2, norm: bool = True) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 4, stride, 1, bias=not norm),
        nn.BatchNorm2d(outputs) if norm else nn.Identity(),
        nn.LeakyReLU(0.2, inplace=True),
    )


class Generator(Network):
    """Maps an image to `outputs` channels from 0 to 1, at the same resolution."""

    stride, reach = 128, 255

    def __init__(self, outputs: int, width: int = 64, inputs: int = RGB) -> None:
        super().__init__()
        widths = [width * min(2**level, 8) for level in range(7)]
        self.down = nn.ModuleList(
            [_down(inputs, width, norm=False), *(_down(*pair) for pair in pairwise(widths))]
        )
        rising = widths[-2::-1]
        incoming = [widths[-1], *(2 * each for each in rising[:-1])]
        self.up = nn.ModuleList(conv_block(*pair) for pair in zip(incoming, rising, strict=True))
        self.enlarge = nn.Upsample(scale_factor=2.0)
        self.head = nn.Conv2d(2 * width, outputs, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        skips = [image]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = skips.pop()
        for up in self.up:
            features = torch.cat([up(self.enlarge(features)), skips.pop()], 1)
        return self.head(self.enlarge(features)).float().sigmoid()


def discriminator(channels: int, width: int = 64, inputs: int = RGB) -> nn.Sequential:
    """Judges each 70 px square of an image joined with its channels: above 0 is real."""
    return nn.Sequential(
        _down(inputs + channels, width, norm=False),
        _down(width, 2 * width),
        _down(2 * width, 4 * width),
        _down(4 * width, 8 * width, stride=1),
        nn.Conv2d(8 * width, 1, 4, padding=1),
    )
