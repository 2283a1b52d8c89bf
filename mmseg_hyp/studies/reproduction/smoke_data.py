"""Generate a few images in the layout of each training dataset, for smoke tests."""

from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_hyp.tasks.segmentation.scenes import HEIGHT, generate_scene, write_scenes
from mmseg_hyp.tasks.stereo.scenes import generate_pair
from mmseg_hyp.utils.files import write_text

_IMAGES_PER_SPLIT = 4


def write_smoke_data(root: Path) -> None:
    """Write ``cityscapes``, ``hlw`` and ``sceneflow`` below ``root``."""
    for number, split in enumerate(('train', 'val')):
        write_scenes(
            root / 'cityscapes',
            split,
            range(number * _IMAGES_PER_SPLIT, (number + 1) * _IMAGES_PER_SPLIT),
        )

    rows = []
    for number, split in enumerate(('train', 'val', 'test')):
        names = {
            seed: f'{seed}.jpg'
            for seed in range(number * _IMAGES_PER_SPLIT, (number + 1) * _IMAGES_PER_SPLIT)
        }
        write_text(root / f'hlw/split/{split}.txt', '\n'.join(names.values()))
        for seed, name in names.items():
            _save(np.asarray(generate_scene(seed)[0]), root / 'hlw/images' / name)
            left, right = np.random.default_rng(seed).uniform(-0.1, 0.1, 2) * HEIGHT
            rows.append(f'{name},-160,{left},160,{right}')
    write_text(root / 'hlw/metadata.csv', '\n'.join(rows))

    for seed in range(2 * _IMAGES_PER_SPLIT):
        scene = f'{"TEST" if seed >= _IMAGES_PER_SPLIT else "TRAIN"}/A/{seed:04}'
        views, truth = generate_pair([seed], (64, 128), 40)
        for side, view in zip(('left', 'right'), views, strict=True):
            _save(view, root / f'sceneflow/frames_cleanpass/{scene}/{side}/0006.png')
        _save(truth, root / f'sceneflow/disparity/{scene}/left/0006.pfm')


def _save(values: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)
