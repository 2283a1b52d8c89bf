"""Print the processor time and the peak memory of the commands on large images. It needs Linux.

    python -m benchmarks.large_images --megapixels 25 100

The network has random weights and 19 classes on two levels. It is narrow, unless ``--resnet`` is
given. Above 24 megapixels, each command is one process, whose peak resident memory is printed.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import tifffile
import torch
from mmengine.registry import init_default_scope
from mmseg.registry import MODELS

import mmseg_hyp.plugin  # noqa: F401
from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.reading import new_metadata
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.tasks.segmentation.task import SegmentationTask
from mmseg_hyp.utils.settings import model_of
from mmseg_hyp.workflows.export_check import synthetic_photo

_NARROW = {
    'model.backbone.stem_channels': 8,
    'model.backbone.base_channels': 8,
    'model.decode_head.in_channels': (8, 16, 32, 64),
    'model.decode_head.channels': 8,
}
_PREDICTOR = """
import sys
from mmseg_hyp import Predictor
result = Predictor(sys.argv[1], resolution=sys.argv[3])(sys.argv[2])
result.labels, result.confidence
"""
_CASES = ('infer', 'infer-16-bit', 'Predictor', 'test')


def write_models(folder: Path, is_narrow: bool) -> None:
    tree = Hierarchy.load('cityscapes')
    changes = {'model.decode_head.num_classes': tree.sizes[0], **(_NARROW if is_narrow else {})}
    config = load_config('own/flat_euc_r18.py', changes)
    config.dump(str(folder / 'model.py'))
    tree.save(folder / 'hierarchy.yaml')
    init_default_scope('mmseg')
    weights = MODELS.build(model_of(config)).state_dict()
    for name, image_format in (('8', ImageFormat()), ('16', ImageFormat(3, (0,) * 3, (4080,) * 3))):
        spec = ModelSpec(
            SegmentationTask.name,
            model_of(config.to_dict()),
            palette=np.random.randint(256, size=(tree.sizes[0], 3)).tolist(),
            image_format=image_format.to_settings(),
        ).with_hierarchy(tree)
        meta = {'mmseg_hyp': new_metadata(model_spec=spec.to_json())}
        torch.save({'meta': meta, 'state_dict': weights}, folder / f'{name}.pth')


def write_images(folder: Path, megapixels: float) -> None:
    width = round(math.sqrt(megapixels * 1e6 * 4 / 3))
    size = (width, width * 3 // 4)
    image = cv2.resize(synthetic_photo(750, 1000), size)
    blocks = np.random.randint(19, size=(30, 40), dtype=np.uint8)
    mask = cv2.resize(blocks, size, interpolation=cv2.INTER_NEAREST)
    for name, pixels in (('images/test/one.jpg', image), ('masks/test/one.png', mask)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), pixels)
    tifffile.imwrite(folder / 'grey.tif', image[..., 0].astype(np.uint16) * 16)


def arguments_of(case: str, folder: Path, resolution: str) -> list[object]:
    photo, model = folder / 'images/test/one.jpg', folder / '8.pth'
    if case == 'Predictor':
        return ['-c', _PREDICTOR, model, photo, resolution]
    if case == 'test':
        flags = ['test', folder / 'model.py', model, '--data-root', folder, '--work-dir']
    elif case == 'infer':
        flags = ['infer', model, photo, '--threshold', 0.5, '--out']
    else:
        flags = ['infer', folder / '16.pth', folder / 'grey.tif', '--threshold', 0.5, '--out']
    return ['-m', 'mmseg_hyp', *flags, folder / 'out', '--resolution', resolution]


def measure(arguments: list[object]) -> tuple[float, int]:
    """Return a command's processor seconds, and the most bytes that it held."""
    before, peak = os.times(), 0
    environment = {**os.environ, 'CUDA_VISIBLE_DEVICES': '', 'TQDM_DISABLE': '1'}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            # The kernel's own account for a child would include this process's memory.
            status = Path(f'/proc/{process.pid}/status').read_text()
            if found := re.search(r'VmHWM:\s*(\d+) kB', status):
                peak = 1024 * int(found[1])
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f'{command} failed')
    return sum(os.times()[2:4]) - sum(before[2:4]), peak


def main() -> None:
    parser = argparse.ArgumentParser(prog='python -m benchmarks.large_images', description=__doc__)
    parser.add_argument('--megapixels', type=float, nargs='+', default=[25, 100])
    parser.add_argument('--resolutions', nargs='+', default=['resize:360', 'tile:512'])
    parser.add_argument('--cases', nargs='+', choices=_CASES, default=_CASES)
    parser.add_argument('--resnet', action='store_true', help='use the whole ResNet-18')
    args = parser.parse_args()
    print('| Command | Resolution | Megapixels | Seconds | GB |\n|---|---|---:|---:|---:|')
    with tempfile.TemporaryDirectory() as name:
        write_models(Path(name), is_narrow=not args.resnet)
        for megapixels in args.megapixels:
            write_images(Path(name), megapixels)
            for case in args.cases:
                for resolution in args.resolutions:
                    seconds, peak = measure(arguments_of(case, Path(name), resolution))
                    cells = f'{megapixels:g} | {seconds:.0f} | {peak / 1e9:.2f}'
                    print(f'| {case} | {resolution} | {cells} |', flush=True)


if __name__ == '__main__':
    main()
