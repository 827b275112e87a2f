"""The small U-Net that every task uses by default.

It is built for speed on a CPU: a stride-2 stem, so that nothing runs at the input's resolution, and added rather than
concatenated skips.
"""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from qpmihc.models.network import Network, conv_block
from qpmihc.models.task import RGB


class FastUNet(Network):
    """Maps an image to `outputs` channels at half its resolution. Each further width adds a level at half again."""

    output_stride = 2

    def __init__(
        self,
        outputs: int,
        widths: Sequence[int] = (16, 32, 64),
        depth: int = 2,
        dropout: float = 0,
        inputs: int = RGB,
    ) -> None:
        super().__init__()
        pairs = list(pairwise(widths))
        # Even kernels where the stride is 2, so that an output pixel's centre is the centre of its inputs.
        self.stem = nn.Sequential(
            conv_block(inputs, widths[0], 4, 2), conv_block(widths[0], widths[0])
        )
        self.down = nn.ModuleList(
            nn.Sequential(
                conv_block(fine, coarse, 2, 2), *(conv_block(coarse, coarse) for _ in range(depth))
            )
            for fine, coarse in pairs
        )
        self.narrow = nn.ModuleList(conv_block(coarse, fine, 1) for fine, coarse in reversed(pairs))
        self.up = nn.ModuleList(conv_block(fine, fine) for fine, _ in reversed(pairs))
        self.dropout = nn.Dropout2d(dropout)
        self.head = nn.Conv2d(widths[0], outputs, 1)

        self.stride = 2 ** len(widths)
        # Within a tile that lies on the stride, each halving of the way up rounds the last one's extra pixel away.
        self.reach = (
            3 + 2 ** len(widths) + sum(2 ** (level + 1) * depth for level in range(1, len(widths)))
        )

    def forward(self, image: Tensor) -> Tensor:
        skips = [self.stem(image)]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = self.dropout(skips.pop())
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(F.interpolate(narrow(features), scale_factor=2.0).add_(skips.pop()))
        return self.head(features)
