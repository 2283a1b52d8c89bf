r"""Draw the README's picture, ``docs/demo.png``. After ``make demo``, run:

python tools/calibrate.py configs/synthetic/flat_hyp_tiny.py work_dirs/demo --accuracy 99 \
    --out work_dirs/demo/calibrated.pth
python docs/_site/draw_demo.py
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Patch
from PIL import Image

from mmseg_hyp import Predictor

DEMO = Path('work_dirs/demo')
SCENE = 'synthetic_001036_000000_leftImg8bit.png'
#: A legend names the labels that cover the most pixels.
LEGEND_ENTRIES = 8


def draw_labels(axis: plt.Axes, path: Path, names: list[str], first_named: int = 0) -> None:
    """Show a saved label map, with a legend of the labels from ``first_named`` on."""
    picture = Image.open(path)
    colours = np.reshape(picture.getpalette(), (-1, 3)) / 255
    counts = np.bincount(np.ravel(picture))
    counts[:first_named] = 0
    largest = [label for label in np.argsort(-counts)[:LEGEND_ENTRIES] if counts[label]]
    handles = [
        Patch(facecolor=colours[label], edgecolor='grey', label=names[label]) for label in largest
    ]
    axis.imshow(picture.convert('RGB'), interpolation='nearest')
    axis.legend(
        handles=handles,
        loc='upper center',
        bbox_to_anchor=(0.5, 0),
        ncols=4,
        frameon=False,
        columnspacing=0.8,
        handlelength=1,
        handletextpad=0.4,
    )


def main() -> None:
    scene = next((DEMO / 'synthetic/clear').rglob(SCENE))
    result = Predictor(DEMO / 'calibrated.pth')(scene)
    classes, groups = result.hierarchy.levels
    figure, axes = plt.subplots(2, 3, figsize=(13, 6.2), layout='constrained')

    axes[0, 0].imshow(result.image)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        result.save(folder)
        draw_labels(axes[0, 1], folder / 'L0_labels.png', classes)
        draw_labels(axes[0, 2], folder / 'L1_labels.png', groups)
        draw_labels(axes[1, 0], folder / 'backoff_labels.png', result.node_names, len(classes))
    for level, axis in enumerate(axes[1, 1:]):
        shown = axis.imshow(result.confidence[level], vmin=0, vmax=1)
        figure.colorbar(shown, axis.inset_axes((0.2, -0.1, 0.6, 0.05)), orientation='horizontal')

    titles = (
        'Image',
        'Classes (Level 0)',
        'Groups (Level 1)',
        'Back-off: paler colours are groups',
        'Confidence in the class',
        'Confidence in the group',
    )
    for axis, title in zip(axes.flat, titles, strict=True):
        axis.set_title(title)
        axis.set_axis_off()
    figure.savefig(Path(__file__).parents[1] / 'demo.png', dpi=80)


if __name__ == '__main__':
    main()
