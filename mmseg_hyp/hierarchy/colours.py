"""Colours for classes and their groups."""

import colorsys
from collections.abc import Sequence

from mmseg_hyp.hierarchy import Hierarchy

_GOLDEN_TURN = 0.381966


def distinct_colours(count: int) -> list[list[int]]:
    """RGB colours, of which neighbours differ most."""
    shades = ((0.65, 0.9), (0.9, 0.65), (0.4, 1.0))
    colours = (colorsys.hsv_to_rgb(0.58 + n * _GOLDEN_TURN, *shades[n % 3]) for n in range(count))
    return [[round(255 * channel) for channel in colour] for colour in colours]


def node_colours(hierarchy: Hierarchy, palette: Sequence[Sequence[int]]) -> list[list[list[int]]]:
    """For each level, the colour of each node: that of its first leaf."""
    return [
        [list(map(int, palette[ancestors.index(node)])) for node in range(size)]
        for ancestors, size in zip(hierarchy.ancestors, hierarchy.sizes, strict=True)
    ]
