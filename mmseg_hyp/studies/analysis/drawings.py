"""Figures that need no model: a hierarchy (Fig. 2a, 7) and the concavity curve (Fig. 3)."""

import statistics
from pathlib import Path

import torch

from mmseg_hyp.geometry.distances import ball_distances
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.reporting.figures import COLOURS, escape_label, new_figure, save_figure

#: The maximum norm with the default margin, an intermediate norm, and the paper's maximum norm.
_NORMS = (0.5, 0.9, 0.996)
_MAX_INCHES = 250


def draw_hierarchy(tree: Hierarchy, out: Path) -> Path:
    """Draw a tree with its groups on the left and one row per class, and return the file's path."""
    order = sorted(
        range(tree.sizes[0]),
        key=lambda leaf: [ancestors[leaf] for ancestors in tree.ancestors[::-1]],
    )
    # A node is identified by its path and by whether it is a class. It is centred on its rows.
    rows: dict[tuple[tuple[str, ...], bool], list[int]] = {}
    for row, leaf in enumerate(order):
        branch = tree.branches[leaf]
        for depth in range(len(branch) + 1):
            rows.setdefault((branch[:depth], depth == len(branch)), []).append(row)
    positions = {
        node: (len(node[0]), -statistics.fmean(node_rows)) for node, node_rows in rows.items()
    }

    depth, longest = len(tree.levels), max(len(name) for level in tree.levels for name in level)
    height = min(0.27 * len(order) + 0.3, _MAX_INCHES)
    figure = new_figure(min((depth + 0.6) * (0.09 * longest + 0.9), _MAX_INCHES), height)
    plot, font_size = figure.subplots(), min(10, 37 * height / len(order))
    for (path, is_class), (x, y) in positions.items():
        if path:
            parent_x, parent_y = positions[path[:-1], False]
            plot.plot(
                [parent_x, x - 0.5, x - 0.5, x],
                [parent_y, parent_y, y, y],
                color='0.6',
                linewidth=1,
            )
            box = {'boxstyle': 'round', 'fc': '#fbe3c4' if is_class else '#cfe6f5', 'lw': 0}
            plot.text(
                x, y, escape_label(path[-1]), ha='center', va='center', bbox=box, fontsize=font_size
            )
    plot.set(xlim=(0.3, depth + 0.5), ylim=(0.3 - len(order), 0.7))
    plot.set_axis_off()
    return save_figure(figure, out / 'hierarchy.png')


def draw_concavity(out: Path) -> Path:
    """Plot the hyperbolic against the Euclidean distance of two points, and return the file's path.

    The two points move apart at a constant norm, because Proposition 2 holds only for fixed norms.
    """
    figure = new_figure(6, 4)
    plot = figure.subplots()
    angles = torch.pi * torch.linspace(0, 1, 400, dtype=torch.float64) ** 3
    for norm, colour in zip(_NORMS, COLOURS, strict=False):
        points = norm * torch.stack([angles.cos(), angles.sin()], 1)
        hyperbolic = ball_distances(points[:1], points, 1)[0]
        plot.plot(
            (points - points[0]).norm(dim=1), hyperbolic, color=colour, label=f'both norms {norm}'
        )
    plot.plot([0, 2], [0, 2], '--', color='0.4', label='Euclidean')
    plot.set(xlabel='Euclidean distance', ylabel='hyperbolic distance', xlim=0, ylim=0)
    figure.legend(loc='outside upper center', ncols=2, frameon=False)
    return save_figure(figure, out / 'concavity.png')
