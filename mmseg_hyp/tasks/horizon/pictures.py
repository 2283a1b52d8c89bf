"""Pictures of an image with its lines and distributions (Fig. 2, 5, 7 of "Hinge-Wasserstein")."""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mmseg_hyp import rbc
from mmseg_hyp.errors import abbreviate
from mmseg_hyp.reporting.figures import COLOURS, new_figure, render_figure

if TYPE_CHECKING:
    from mmseg_hyp.tasks.horizon.metric import LineResult

_LABEL_COLOUR, _PREDICTION_COLOUR, _SET_COLOUR = COLOURS[:3]
#: A second mode with less mass than this is not drawn.
_MIN_MASS = 0.15
_TITLES = (
    'slope \N{GREEK SMALL LETTER ALPHA} (degrees)',
    'offset \N{GREEK SMALL LETTER RHO} (pixels from the centre)',
)
#: The title of a plot lists this many intervals of a set.
_LISTED_INTERVALS = 3


def draw_horizon(result: 'LineResult', edges: torch.Tensor, pixels: np.ndarray) -> np.ndarray:
    """Draw the true and predicted lines on an image, next to the distributions of alpha and rho.

    The prediction sets of a calibrated model are shaded.

    Args:
        result: The prediction and the labels of the image.
        edges: The model's bin edges, of shape (2, K + 1) for K bins.
        pixels: The RGB image, of shape (h, w, 3). It may be downscaled.

    Returns:
        The RGB picture, of shape (H, W, 3).
    """
    figure = new_figure(11, 3.2)
    photo, *plots = figure.subplots(1, 3)
    height, width = result.ori_shape
    extent = (-width / 2, width / 2, -height / 2, height / 2)
    photo.imshow(pixels, extent=extent)

    def draw_line(parameters: np.ndarray, **style: Any) -> None:
        alpha, rho = result.in_image(parameters)
        point = rho * np.array([-np.sin(alpha), np.cos(alpha)])
        photo.axline(point, point + np.array([np.cos(alpha), np.sin(alpha)]), **style)

    labels = result.labels[np.isfinite(result.labels).all(1)]
    for number, label in enumerate(labels):
        draw_line(
            label, color=_LABEL_COLOUR, linewidth=4, alpha=0.4, label=None if number else 'label'
        )
    draw_line(result.prediction, color=_PREDICTION_COLOUR, label='prediction')
    # The two distributions are separate, so their modes are paired by rank, which can be wrong.
    second = np.array([_second_mode(result, edges, position) for position in range(len(plots))])
    if np.isfinite(second).any():
        second = np.where(np.isfinite(second), second, result.prediction)
        draw_line(second, color=_PREDICTION_COLOUR, linestyle='--', label='second modes')
    photo.set(xlim=extent[:2], ylim=extent[2:], xticks=[], yticks=[])

    # Bins are drawn equally wide, as the losses and the uncertainties see them.
    for position, plot in enumerate(plots):
        probs, bin_edges = result.probs[position], edges[position]
        plot.stairs(probs, np.arange(len(probs) + 1) - 0.5, fill=True, color=_PREDICTION_COLOUR)
        for index in rbc.bin_indices(torch.tensor(labels[:, position]), bin_edges).tolist():
            plot.axvline(index, color=_LABEL_COLOUR)
        ticks = np.linspace(0, len(probs) - 1, 5).round().astype(int).tolist()
        values = rbc.bin_centres(bin_edges)[ticks] * result.units[position]
        plot.set_xticks(ticks, [f'{value:z.1f}' for value in values])
        plot.set(xlabel=_TITLES[position], ylabel='probability of the bin')
        plot.set_ylim(0, 1.05 * probs.max())
    if result.sets is not None:
        intervals = [result.intervals(position, edges) for position in range(len(plots))]
        for position, plot in enumerate(plots):
            _shade_set(plot, result.sets[position], intervals[position], is_named=not position)
        if all(len(parts) == 1 for parts in intervals):
            _shade_lines(photo, intervals[0][0], intervals[1][0], height, width)
    figure.legend(loc='outside upper left', ncols=4, frameon=False)
    return render_figure(figure)


def _second_mode(result: 'LineResult', edges: torch.Tensor, position: int) -> float:
    """Return a parameter's second mode, or NaN. With a set, it lies in another interval."""
    probs = torch.tensor(result.probs[position])
    if result.sets is None:
        values, masses = rbc.top_modes(probs, edges[position])
        return values[1].item() if masses[1] > _MIN_MASS else math.nan
    members = torch.from_numpy(result.sets[position])
    interval_of = (~members).cumsum(0)
    others = members & (interval_of != interval_of[probs.argmax()])
    if not others.any():
        return math.nan
    return rbc.bin_centres(edges[position])[(probs * others).argmax()].item()


def _shade_set(
    plot: Any, members: np.ndarray, intervals: list[tuple[float, float]], is_named: bool
) -> None:
    """Shade a set's bins behind a distribution, and list its intervals in the title."""
    plot.stairs(
        members,
        np.arange(len(members) + 1) - 0.5,
        fill=True,
        color=_SET_COLOUR,
        alpha=0.25,
        zorder=0,
        transform=plot.get_xaxis_transform(),
        label='prediction set' if is_named else None,
    )
    texts = [f'{low:z.1f} to {high:z.1f}' for low, high in intervals]
    plot.set_title(abbreviate(texts, _LISTED_INTERVALS), fontsize='small')


def _shade_lines(
    photo: Any, degrees: tuple[float, float], rhos: tuple[float, float], height: int, width: int
) -> None:
    """Shade what the lines of both intervals sweep, unless some of them are nearly vertical."""
    if max(map(abs, degrees)) > 60:
        return
    x = np.linspace(-width / 2, width / 2, 51)
    lines = itertools.product(
        np.radians(np.linspace(*degrees, 9)), np.clip(rhos, -height - width, height + width)
    )
    heights = np.array([(rho + x * np.sin(alpha)) / np.cos(alpha) for alpha, rho in lines])
    photo.fill_between(x, heights.min(0), heights.max(0), color=_SET_COLOUR, alpha=0.3, linewidth=0)
