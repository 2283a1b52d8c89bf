"""Colours for classes and their groups."""

import colorsys
from collections.abc import Sequence

from mmseg_hyp.hierarchy import Hierarchy

#: The golden angle as a fraction of a full turn. Hues at this spacing stay far apart.
_GOLDEN_ANGLE = 0.381966


def distinct_colours(count: int) -> list[list[int]]:
    """Return ``count`` RGB colours (0 to 255), in which consecutive colours differ strongly."""
    shades = ((0.65, 0.9), (0.9, 0.65), (0.4, 1.0))
    colours = []
    for index in range(count):
        saturation, value = shades[index % len(shades)]
        rgb = colorsys.hsv_to_rgb(0.58 + index * _GOLDEN_ANGLE, saturation, value)
        colours.append([round(255 * channel) for channel in rgb])
    return colours


def node_colours(hierarchy: Hierarchy, palette: Sequence[Sequence[int]]) -> list[list[list[int]]]:
    """Return the RGB colours of each level's nodes. A node has the colour of its first leaf."""
    return [
        [list(map(int, palette[ancestors.index(node)])) for node in range(size)]
        for ancestors, size in zip(hierarchy.ancestors, hierarchy.sizes, strict=True)
    ]
