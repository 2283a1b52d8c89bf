"""Pictures of an image with its lines and distributions (Fig. 2, 5, 7 of "Hinge-Wasserstein")."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mmseg_hyp import rbc
from mmseg_hyp.reporting.figures import COLOURS, new_figure, render_figure

if TYPE_CHECKING:
    from mmseg_hyp.tasks.horizon.metric import LineResult

_LABEL_COLOUR, _PREDICTION_COLOUR = COLOURS[:2]
#: A second mode with less mass than this is not drawn.
_MIN_MASS = 0.15
_TITLES = (
    'slope \N{GREEK SMALL LETTER ALPHA} (rad)',
    'offset \N{GREEK SMALL LETTER RHO} (share of the square)',
)


def draw_horizon(result: 'LineResult', edges: torch.Tensor, pixels: np.ndarray) -> np.ndarray:
    """Draw the true and predicted lines on an image, next to the distributions of alpha and rho.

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
    # The two distributions are separate, so their modes are paired by mass, which can be wrong.
    modes = [
        rbc.top_modes(torch.tensor(probs), bin_edges)
        for probs, bin_edges in zip(result.probs, edges, strict=True)
    ]
    if any(masses[1] > _MIN_MASS for _, masses in modes):
        second = []
        for values, masses in modes:
            value = values[1] if masses[1] > _MIN_MASS else values[0]
            second.append(value.item())
        draw_line(np.array(second), color=_PREDICTION_COLOUR, linestyle='--', label='second modes')
    photo.set(xlim=extent[:2], ylim=extent[2:], xticks=[], yticks=[])
    figure.legend(loc='outside upper left', ncols=3, frameon=False)

    # Bins are drawn equally wide, as the losses and the uncertainties see them.
    for position, plot in enumerate(plots):
        probs, bin_edges = result.probs[position], edges[position]
        plot.stairs(probs, np.arange(len(probs) + 1) - 0.5, fill=True, color=_PREDICTION_COLOUR)
        for index in rbc.bin_indices(torch.tensor(labels[:, position]), bin_edges).tolist():
            plot.axvline(index, color=_LABEL_COLOUR)
        ticks = np.linspace(0, len(probs) - 1, 5).round().astype(int).tolist()
        plot.set_xticks(ticks, [f'{value:.2f}' for value in rbc.bin_centres(bin_edges)[ticks]])
        plot.set(xlabel=_TITLES[position], ylabel='probability of the bin')
    return render_figure(figure)
