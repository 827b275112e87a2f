"""The multiplex paper's colour autoencoder."""

import torch
from torch import Tensor, nn

from qpmihc.models.network import Network
from qpmihc.models.task import RGB


class ColorAE(Network):
    """Maps an image to one channel a stain. The square of a channel is that stain's concentration."""

    stride = 4
    reach = 17

    def __init__(self, outputs: int, inputs: int = RGB) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_activated(nn.Conv2d(inputs, 128, 1), nn.Conv2d(128, 64, 3, padding=1)),
            nn.MaxPool2d(2),
            *_activated(nn.Conv2d(64, 32, 3, padding=1)),
            nn.MaxPool2d(2),
            *_activated(
                nn.Conv2d(32, 16, 3, padding=1),
                nn.ConvTranspose2d(16, 16, 2, stride=2),
                nn.Conv2d(16, 32, 3, padding=1),
                nn.ConvTranspose2d(32, 32, 2, stride=2),
                nn.Conv2d(32, 64, 3, padding=1),
                nn.Conv2d(64, 128, 3, padding=1),
            ),
        )
        self.head = nn.Conv2d(128, outputs, 1)
        # A square has no gradient at 0, so every stain starts at a small amount.
        self.head.weight.data *= 0.1
        self.head.bias = nn.Parameter(torch.full((outputs,), 0.3))
        # Without batch norm, the default initialisation lets the signal die out over nine layers.
        for layer in self.body:
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.body(image))


def _activated(*layers: nn.Module) -> list[nn.Module]:
    return [step for layer in layers for step in (layer, nn.ReLU(inplace=True))]
