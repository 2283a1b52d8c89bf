"""An image with its lines and both distributions (Fig. 2, 5, 7 of "Hinge-Wasserstein")."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mmseg_hyp import rbc
from mmseg_hyp.reporting.figures import COLOURS, new_figure, pixels_of

if TYPE_CHECKING:
    from mmseg_hyp.tasks.horizon.metric import LineResult

_TRUE, _PREDICTED = COLOURS[:2]
#: A second mode with less mass than this is not drawn.
_LEAST_MASS = 0.15
_TITLES = (
    'slope \N{GREEK SMALL LETTER ALPHA} (rad)',
    'offset \N{GREEK SMALL LETTER RHO} (share of the square)',
)


def draw_horizon(result: 'LineResult', edges: torch.Tensor, pixels: np.ndarray) -> np.ndarray:
    """Return the RGB picture of a result, over its image's ``pixels``, which may be reduced."""
    figure = new_figure(11, 3.2)
    photo, *plots = figure.subplots(1, 3)
    height, width = result.ori_shape
    extent = (-width / 2, width / 2, -height / 2, height / 2)
    photo.imshow(pixels, extent=extent)

    def line(parameters: np.ndarray, **style: Any) -> None:
        alpha, rho = result.in_image(parameters)
        foot = rho * np.array([-np.sin(alpha), np.cos(alpha)])
        photo.axline(foot, foot + np.array([np.cos(alpha), np.sin(alpha)]), **style)

    labels = result.labels[np.isfinite(result.labels).all(1)]
    for number, label in enumerate(labels):
        line(label, color=_TRUE, linewidth=4, alpha=0.4, label=None if number else 'label')
    line(result.prediction, color=_PREDICTED, label='prediction')
    # The two distributions are separate, so their modes are paired by mass, which can be wrong.
    modes = [rbc.top_modes(torch.tensor(p), e) for p, e in zip(result.probs, edges, strict=True)]
    if any(masses[1] > _LEAST_MASS for _, masses in modes):
        second = [values[int(masses[1] > _LEAST_MASS)].item() for values, masses in modes]
        line(np.array(second), color=_PREDICTED, linestyle='--', label='second modes')
    photo.set(xlim=extent[:2], ylim=extent[2:], xticks=[], yticks=[])
    figure.legend(loc='outside upper left', ncols=3, frameon=False)

    # Bins are drawn equally wide, as the losses and the uncertainties see them.
    for position, plot in enumerate(plots):
        probs, own = result.probs[position], edges[position]
        plot.stairs(probs, np.arange(len(probs) + 1) - 0.5, fill=True, color=_PREDICTED)
        for index in rbc.bin_indices(torch.tensor(labels[:, position]), own).tolist():
            plot.axvline(index, color=_TRUE)
        ticks = np.linspace(0, len(probs) - 1, 5).round().astype(int)
        plot.set_xticks(ticks, [f'{value:.2f}' for value in rbc.bin_centres(own)[ticks]])
        plot.set(xlabel=_TITLES[position], ylabel='probability of the bin')
    return pixels_of(figure)
