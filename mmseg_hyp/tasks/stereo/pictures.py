"""Pictures of a stereo prediction (Fig. 1 of "Hinge-Wasserstein")."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import ListedColormap

from mmseg_hyp.reporting.figures import COLOURS, new_figure, render_figure

if TYPE_CHECKING:
    from mmseg_hyp.tasks.stereo.examples import StereoExample

#: The error at the top of the colour scale, in pixels.
_LARGEST_ERROR = 6
#: The width of the figure, in inches.
_WIDTH = 12
_SET_COLOUR = '#c6e2f5'
#: For sets of one interval, of two, and of more.
_COUNT_COLOURS = ListedColormap(['0.92', COLOURS[1], 'black'])


def draw_stereo(example: 'StereoExample') -> np.ndarray:
    """Draw the image, the disparity, error and entropy maps, and some pixels' distributions.

    Args:
        example: The prediction. The error map is left out if it has no true disparities. With
            prediction sets, their size and their number of intervals are drawn too.

    Returns:
        The RGB picture, of shape (H, W, 3).
    """
    known = np.isfinite(example.truth)
    max_disparity = np.percentile(example.truth[known] if known.any() else example.disparity, 99.5)
    maps: dict[str, tuple[np.ndarray, Any, Any]] = {
        'disparity (px)': (example.disparity, 'turbo', max_disparity)
    }
    if known.any():
        maps['error (px)'] = (abs(example.disparity - example.truth), 'magma', _LARGEST_ERROR)
    maps['entropy (nats)'] = (example.entropy, 'viridis', np.log(len(example.probes[0].probs)))

    if example.set_size is not None and example.interval_count is not None:
        largest = np.percentile(example.set_size, 99)
        maps['size of the set (px)'] = (example.set_size, 'viridis', largest)
        maps['intervals in the set'] = (example.interval_count, _COUNT_COLOURS, None)

    rows, columns = {2: (1, 3), 3: (2, 2)}.get(len(maps), (2, 3))
    aspect = min(known.shape[0] / known.shape[1], 1.5)
    heights = [rows * (0.87 * aspect * _WIDTH / columns + 0.4), 2.2]
    figure = new_figure(_WIDTH, sum(heights))
    above, below = figure.subfigures(2, height_ratios=heights)
    photo, *panels = above.subplots(rows, columns, subplot_kw={'xticks': [], 'yticks': []}).flat
    photo.imshow(example.left)
    photo.set_title('left image')
    for panel in panels[len(maps) :]:
        panel.remove()
    for panel, (title, (values, colour_map, largest)) in zip(panels, maps.items(), strict=False):
        panel.set(title=title, facecolor='0.75')
        if largest is None:
            counts = panel.imshow(values, colour_map, vmin=0.5, vmax=3.5, interpolation='nearest')
            above.colorbar(counts, shrink=0.8).set_ticks([1, 2, 3], labels=['1', '2', '3+'])
        else:
            above.colorbar(panel.imshow(values, colour_map, vmin=0, vmax=largest), shrink=0.8)

    # Most scenes use a small part of the model's range, in which a set would be too thin to see.
    likely = [probe.positions[probe.probs >= 0.01 * probe.probs.max()] for probe in example.probes]
    ends = [probe.intervals.ravel() for probe in example.probes if probe.intervals is not None]
    labels = [example.truth[probe.y, probe.x] for probe in example.probes]
    reach = max(np.nanmax(np.concatenate([*likely, *ends, labels, [max_disparity]])), 1)
    plots = below.subplots(1, len(example.probes), squeeze=False).flat
    for number, (plot, probe) in enumerate(zip(plots, example.probes, strict=True), 1):
        marker = {'boxstyle': 'circle,pad=0.15', 'facecolor': 'white', 'alpha': 0.8}
        photo.text(probe.x, probe.y, number, ha='center', va='center', bbox=marker)
        plot.vlines(probe.positions, 0, probe.probs, COLOURS[1], linewidth=2, label='prediction')
        for index, span in enumerate(() if probe.intervals is None else probe.intervals):
            plot.axvspan(*span, color=_SET_COLOUR, zorder=0, label=None if index else 'set')
        if known[probe.y, probe.x]:
            plot.axvline(example.truth[probe.y, probe.x], color=COLOURS[0], ls='--', label='label')
        plot.set(title=f'{number}: pixel {probe.x},{probe.y}', xlabel='disparity (px)', ylim=0)
        plot.set_xlim(-0.02 * reach, 1.1 * reach)
        if number == 1:
            plot.set_ylabel('probability')
            plot.legend(frameon=False)
    return render_figure(figure)
