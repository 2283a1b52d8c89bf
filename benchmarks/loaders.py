"""On one core: each loader against decoding its files, and the training pipeline against stock."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmseg.registry import DATASETS
from PIL import Image, ImageDraw

from benchmarks.inputs import stock_config
from benchmarks.timing import Case
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.studies.reproduction.smoke_data import write_smoke_data
from mmseg_hyp.task import get_task
from mmseg_hyp.tasks.horizon.datasets import HLW
from mmseg_hyp.tasks.horizon.transforms import SquareView
from mmseg_hyp.tasks.segmentation.scenes import generate_scene
from mmseg_hyp.tasks.stereo.datasets import PackPair, SceneFlow
from mmseg_hyp.tasks.stereo.scenes import generate_pair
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
_PAPER = 'configs/flat_hyp_deeplabv3plus_r101.py'
_PIPELINE = [{'type': 'LoadImageFromFile'}, {'type': 'LoadAnnotations'}]


def cases(device: str) -> Iterator[Case]:
    cv2.setNumThreads(0)  # as in a data-loader worker
    for name, size in _SIZES.items():
        with tempfile.TemporaryDirectory() as root:
            yield from _cases(name, size, Path(root))
    with tempfile.TemporaryDirectory() as root:
        yield from _other_tasks(Path(root))


def _cases(name: str, size: tuple[int, int], root: Path) -> Iterator[Case]:
    """The frame is a synthetic scene, enlarged; its noise compresses much as a photo does."""
    picture, ids = generate_scene(0)
    values = np.asarray(ids.resize(size, Image.Resampling.NEAREST)) % 12
    ((_, label),) = formats.write(name, root, frames=[(picture.resize(size), values)])
    if name == 'idd':
        _write_outlines(values, label)
    dataset = get_task('segmentation').datasets[name](root, 'val', pipeline=_PIPELINE)

    images_only = get_task('segmentation').datasets[name](root, 'val', pipeline=_PIPELINE[:1])

    def decode() -> object:
        return images_only[0], np.asarray(_paint(label) if name == 'idd' else Image.open(label))

    yield Case(f'loading {name}, {size[0]}x{size[1]}', lambda: dataset[0], decode, 1.1)
    if name == 'cityscapes':
        yield _training(root, label)


def _training(root: Path, label: Path) -> Case:
    """Stock reads train ids that were converted beforehand. Both take the same ten draws."""
    ours = DATASETS.build(
        load_config(_PAPER).train_dataloader.dataset | {'split': 'val', 'data_root': str(root)}
    )
    converted = label.with_name(label.name.replace('labelIds', 'labelTrainIds'))
    Image.fromarray(ours.samples[0].read_label()).save(converted)
    settings = stock_config('deeplabv3plus_r101').train_dataloader.dataset
    folders = {'img_path': 'leftImg8bit/val', 'seg_map_path': 'gtFine/val'}
    stock = DATASETS.build({**settings, 'data_root': str(root), 'data_prefix': folders})

    def draw(dataset: Any) -> None:
        np.random.seed(0)
        for _ in range(10):
            dataset[0]

    return Case(
        'Cityscapes training pipeline, 10 samples', lambda: draw(ours), lambda: draw(stock), 0.5
    )


def _other_tasks(root: Path) -> Iterator[Case]:
    write_smoke_data(root)
    photo = generate_scene(0)[0].resize((2048, 1365))
    photo.save(root / 'hlw/images/0.jpg')
    hlw = HLW(root / 'hlw', 'train', pipeline=[SquareView(224)])
    yield Case(
        'loading hlw, 2048x1365',
        lambda: hlw[0],
        lambda: cv2.imread(hlw.get_data_info(0)['img_path']),
    )

    flow = SceneFlow(root / 'sceneflow', pipeline=[PackPair()])
    pair = flow.get_data_info(0)['pair']
    views, truth = generate_pair([0], (540, 960), 190)
    files = (pair.left, pair.right, pair.disparity)
    for values, file in zip((*views, truth), files, strict=True):
        Image.fromarray(values).save(file)
    yield Case(
        'loading sceneflow, 960x540', lambda: flow[0], lambda: [Image.open(f).load() for f in files]
    )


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
