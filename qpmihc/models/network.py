"""What the tiler needs to know of any network."""

import torch
from torch import Tensor, nn

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Network(nn.Module):
    """Fully convolutional, with nothing normalised by its input, so that tiles join without seams."""

    stride: int
    """Tiles must start at multiples of this."""
    reach: int
    """How far beyond a tile that starts and ends on the stride its inputs lie, in input pixels."""
    output_stride: int = 1
    """Input pixels along the side of an output pixel."""


def as_input(pixels: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """8-bit RGB (batch, height, width, 3) as every network takes it: (batch, 3, height, width), from −1 to 1."""
    return pixels.permute(0, 3, 1, 2).to(dtype).sub_(128).div_(128)


def as_imagenet(image: Tensor) -> Tensor:
    """An input on the scale that ImageNet weights expect."""
    mean, deviation = image.new_tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION])[..., None, None]
    return ((image + 1) / 2 - mean) / deviation


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    padding = (kernel - stride) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
