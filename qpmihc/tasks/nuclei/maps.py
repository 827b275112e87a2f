"""What the nucleus network's channels mean. It gives them at half the resolution that it reads."""

PIXEL_SIZE_UM = 0.5

HEAT = 0
"""The logit of a map that peaks at each nucleus's centre."""
OFFSETS = slice(1, 3)
"""From a pixel of a nucleus to its centre, along x and y, in units of `OFFSET_UNIT` input pixels."""
COVER = slice(3, 7)
"""The logit of the share that is nucleus, for each of the four input pixels, row by row."""
CLASSES = slice(7, None)
"""The logit of each class, in a network that learned any."""

OFFSET_UNIT = 8
