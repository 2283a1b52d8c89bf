"""Colours and helpers that all Matplotlib figures share."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mmseg_hyp.utils.files import atomic_write

#: These colours can be distinguished with any form of colour blindness.
COLOURS = ('#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9', '#000000')


def new_figure(width: float, height: float) -> Any:
    """Create a figure of this size in inches. It does not need a display."""
    return Figure(figsize=(width, height), layout='constrained')


def render_figure(figure: Figure) -> np.ndarray:
    """Render a figure to RGB pixels of shape (H, W, 3)."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def save_figure(figure: Figure, path: Path) -> Path:
    """Write a figure to a PNG file atomically, and return the path."""
    with atomic_write(path) as stream:
        figure.savefig(stream, format='png', dpi=130)
    return path


def escape_label(name: str) -> str:
    """Escape a user's text, so that Matplotlib shows it literally as a label."""
    escaped = name.replace('$', r'\$')  # a dollar sign would start a formula
    if name.startswith('_'):  # a legend would hide this label
        return f' {escaped}'
    return escaped
