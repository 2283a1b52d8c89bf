"""The pictures of the paper's Fig. 4: prediction, correctness and confidence."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from mmseg_hyp.data.image_format import read_picture
from mmseg_hyp.evaluation.thumbnails import Thumbnail

if TYPE_CHECKING:
    from mmseg_hyp.engine.streaming_metric import WorstImage

#: These colours can be distinguished with any form of colour blindness. Their order matters,
#: because ``paint_panels`` indexes them with 0, 1 and -1.
OUTCOME_COLOURS = {'wrong': (213, 94, 0), 'right': (222, 235, 247), 'ignored': (0, 0, 0)}
CONFIDENCE_COLOURS = colormaps['viridis'](np.linspace(0, 1, 33), bytes=True)[:, :3]


def save_panels(
    images: Sequence['WorstImage'],
    colours: list[list[list[int]]],
    folder: Path,
    base: Path,
    read: Callable[[Path], np.ndarray] = read_picture,
) -> list[dict[str, Any]]:
    """Write the photo and the panels of each image.

    Args:
        images: The images, worst first, each with a ``Thumbnail`` for each level that has labels.
        colours: The RGB colour of each class of each level.
        folder: The folder to write to.
        base: The folder that the returned paths are relative to.
        read: Returns the RGB pixels that the model saw of a file.

    Returns:
        A dict for each image, with its ``path``, its ``accuracy`` in percent, the path of its
        downscaled ``picture``, and the paths of the panels of all ``levels``.
    """
    folder.mkdir(parents=True, exist_ok=True)

    def save(picture: Image.Image, name: str) -> str:
        picture.save(folder / name)
        return (folder / name).relative_to(base).as_posix()

    entries = []
    for rank, image in enumerate(images, 1):
        levels = {}
        for level, thumbnail in image.content.items():
            panels = paint_panels(thumbnail, colours[level])
            levels[f'L{level}'] = {
                name: save(panel, f'{rank}_L{level}_{name}.png') for name, panel in panels.items()
            }
        photo = Image.fromarray(read(Path(image.path)))
        entries.append(
            {
                'path': image.path,
                'accuracy': image.score,
                'picture': save(photo.resize(panels['label'].size), f'{rank}.jpg'),
                'levels': levels,
            }
        )
    return entries


def paint_panels(thumbnail: Thumbnail, colours: list[list[int]]) -> dict[str, Image.Image]:
    """Paint the panels of one image at one level of the hierarchy.

    Args:
        thumbnail: The downscaled labels, predictions and confidences.
        colours: The RGB colour of each class.

    Returns:
        The pictures ``label``, ``prediction``, ``correctness`` and ``confidence``.
    """
    outcomes = np.where(thumbnail.truth < 0, -1, thumbnail.predicted == thumbnail.truth)
    steps = np.rint(thumbnail.confidence * (len(CONFIDENCE_COLOURS) - 1)).astype(int)
    return {
        'label': _paint(thumbnail.truth, [*colours, OUTCOME_COLOURS['ignored']]),
        'prediction': _paint(thumbnail.predicted, colours),
        'correctness': _paint(outcomes, list(OUTCOME_COLOURS.values())),
        'confidence': _paint(steps, CONFIDENCE_COLOURS),
    }


def _paint(indices: np.ndarray, colours: Any) -> Image.Image:
    return Image.fromarray(np.asarray(colours, np.uint8)[indices])
