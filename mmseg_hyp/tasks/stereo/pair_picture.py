"""A picture of a labelled pair, in which wrong labels can be seen."""

import cv2
import numpy as np

from mmseg_hyp.reporting.figures import new_figure, render_figure

#: The width of the figure, in inches.
_WIDTH = 12
#: Larger pairs are reduced to this many pixels on their longer side.
_LONGEST_SIDE = 1200
_GUIDE_LINES = 7


def draw_pair(views: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Draw both views, the disparities, and the left view mixed with the right one moved by them.

    Args:
        views: The RGB views (2, H, W, 3).
        truth: The left view's disparities (H, W) in pixels, with NaN where they are unknown.

    Returns:
        The RGB picture. Its last panel is grey where the labels fit, and has red and cyan fringes
        where they do not, or where the right view is occluded.
    """
    height, width = truth.shape
    factor = min(_LONGEST_SIDE / max(height, width), 1)
    size = max(round(width * factor), 1), max(round(height * factor), 1)
    left, right = (cv2.resize(view, size, interpolation=cv2.INTER_AREA) for view in views)
    truth = cv2.resize(truth, size, interpolation=cv2.INTER_NEAREST)

    left_grey, right_grey = (cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in (left, right))
    columns, rows = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size))
    sources = np.nan_to_num(columns - factor * truth, nan=-1).clip(-1, None)
    moved = cv2.remap(right_grey, sources, rows, cv2.INTER_LINEAR)
    moved = np.where(sources >= 0, moved, left_grey)

    figure = new_figure(_WIDTH, 0.95 * _WIDTH * min(height / width, 1.5) + 0.8)
    panels = list(figure.subplots(2, 2, subplot_kw={'xticks': [], 'yticks': []}).flat)
    for panel, view, title in zip(panels, (left, right), ('left', 'right'), strict=False):
        panel.imshow(view)
        panel.set_title(f'{title} view')
        for row in np.linspace(0, size[1] - 1, _GUIDE_LINES + 2)[1:-1]:
            panel.axhline(row, color='yellow', linewidth=0.6)
    known = truth[np.isfinite(truth)]
    largest = np.percentile(known, 99.5) if known.size else 1
    image = panels[2].imshow(truth, 'turbo', vmin=0, vmax=largest, interpolation='nearest')
    panels[2].set(title='disparity (px)', facecolor='0.75')
    figure.colorbar(image, shrink=0.8)
    panels[3].imshow(np.dstack([left_grey, moved, moved]))
    panels[3].set_title('left (red) and moved right (cyan): grey where labels fit')
    return render_figure(figure)
