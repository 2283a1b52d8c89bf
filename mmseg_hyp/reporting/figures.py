"""What every drawn figure shares."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mmseg_hyp.utils.files import atomic_write

#: Told apart with any colour vision.
COLOURS = ('#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9', '#000000')


def new_figure(width: float, height: float) -> Any:
    """A figure of this size in inches, which needs no display."""
    return Figure(figsize=(width, height), layout='constrained')


def pixels_of(figure: Figure) -> np.ndarray:
    """The figure as RGB, (H, W, 3)."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def save_figure(figure: Figure, path: Path) -> Path:
    with atomic_write(path) as stream:
        figure.savefig(stream, format='png', dpi=130)
    return path


def plain(name: str) -> str:
    """A user's text as a label, which Matplotlib takes neither for a formula nor as hidden."""
    return ' ' * name.startswith('_') + name.replace('$', r'\$')
