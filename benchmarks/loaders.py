"""Each loader on one core, against the same loader with its label decoded but not mapped."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from benchmarks.timing import Case
from mmseg_hyp.demo.scenes import draw_scene
from mmseg_hyp.runs.domains import dataset_class
from tests import formats

#: The usual width and height of each dataset's frames.
_SIZES = {
    'cityscapes': (2048, 1024),
    'mapillary': (3264, 2448),
    'idd': (1920, 1080),
    'acdc': (1920, 1080),
    'bdd100k': (1280, 720),
    'wilddash': (1920, 1080),
    'camvid': (480, 360),
}
_PIPELINE = [{'type': 'LoadImageFromFile'}, {'type': 'LoadAnnotations'}]


def cases(device: str) -> Iterator[Case]:
    cv2.setNumThreads(0)  # as in a data-loader worker
    for name, size in _SIZES.items():
        with tempfile.TemporaryDirectory() as root:
            yield from _cases(name, size, Path(root))


def _cases(name: str, size: tuple[int, int], root: Path) -> Iterator[Case]:
    """The frame is a synthetic scene, enlarged; its noise compresses much as a photo does."""
    picture, ids = draw_scene(0)
    values = np.asarray(ids.resize(size, Image.Resampling.NEAREST)) % 12
    ((_, label),) = formats.write(name, root, frames=[(picture.resize(size), values)])
    if name == 'idd':
        _write_outlines(values, label)
    dataset = dataset_class(name)(root, 'val', pipeline=_PIPELINE)

    images_only = dataset_class(name)(root, 'val', pipeline=_PIPELINE[:1])

    def decode() -> object:
        return images_only[0], np.asarray(_paint(label) if name == 'idd' else Image.open(label))

    reader = dataset.samples[0].label
    title = f'{name}, {size[0]}x{size[1]}'
    yield Case(f'{title}: with mapping', lambda: (images_only[0], reader.read()), decode, 1.1)
    yield Case(f'{title}: and the size and EXIF check', lambda: dataset[0], decode)


def _write_outlines(values: np.ndarray, path: Path) -> None:
    objects = [
        {'label': name, 'polygon': outline[:, 0].tolist()}
        for value, name in enumerate(formats.NAMES[:-1])
        for outline in cv2.findContours(
            np.uint8(values == value), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )[0]
    ]
    height, width = values.shape
    path.write_text(json.dumps({'imgWidth': width, 'imgHeight': height, 'objects': objects}))


def _paint(path: Path) -> Image.Image:
    document = json.loads(path.read_bytes())
    canvas = Image.new('L', (document['imgWidth'], document['imgHeight']))
    for item in document['objects']:
        ImageDraw.Draw(canvas).polygon([tuple(point) for point in item['polygon']], fill=1)
    return canvas
