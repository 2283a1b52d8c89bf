"""The commands, each in a separate process. Memory is that process's peak host memory."""

import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from mmseg.datasets import CityscapesDataset
from mmseg.registry import MODELS
from PIL import Image

from benchmarks.inputs import STOCK, tree_of
from benchmarks.timing import Case, Cost, now
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.engine.speed import mixed_precision
from mmseg_hyp.tasks.segmentation.scenes import generate_scene
from mmseg_hyp.utils.settings import shipped_configs

_OURS = ('-m', 'mmseg_hyp')
_STOCK_INFER = """
import sys, pathlib, mmseg_hyp.plugin
from mmseg.apis import MMSegInferencer
config, checkpoint, folder, out = sys.argv[1:]
MMSegInferencer(config, checkpoint, dataset_name='cityscapes')(folder, out_dir=out)
"""


def cases(device: str) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _starts(Path(folder), device)
        yield from _tests(Path(folder), device)
        yield from _others(Path(folder), device)
        yield from _large(Path(folder), device)


def _run(device: str, *arguments: object, per_image: bool = False) -> Cost:
    """With ``per_image``, the time is what the log gives for one image, loading included."""
    environment = dict(os.environ)  # It asks for huge pages, so the baselines get them too.
    environment.update({'CUDA_VISIBLE_DEVICES': ''} if device == 'cpu' else {})
    environment['NVIDIA_TF32_OVERRIDE'] = '0'  # Ours computes in float32, so the baselines do too.
    # A child's peak includes its parent's memory, so a small process starts the command.
    peak = 'import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); '
    peak += 'print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)'
    line, start = [sys.executable, '-c', peak, sys.executable, *map(str, arguments)], now()
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds = float(re.findall(r' time: ([\d.]+)', done.stdout)[-1]) if per_image else now() - start
    return Cost(seconds, 1024 * int(done.stdout.split()[-1]))


def _scenes(root: Path, count: int, size: tuple[int, int]) -> Path:
    image, ids = generate_scene(0)
    pictures = {
        'leftImg8bit': image.resize(size),
        'gtFine': ids.resize(size, Image.Resampling.NEAREST),
    }
    for (top, picture), ending in zip(pictures.items(), ('', '_labelIds'), strict=True):
        (root / top / 'val').mkdir(parents=True)
        (root / top / 'train').symlink_to('val')
        first, *others = (root / top / f'val/{n}_{top}{ending}.png' for n in range(count))
        picture.save(first)
        for other in others:
            other.hardlink_to(first)
    return root


def _model(name: str, folder: Path) -> tuple[Path, Path]:
    """Return a shipped config, and a checkpoint of random weights for it."""
    config, path = load_config(name), folder / f'{Path(name).stem}.pth'
    meta = {'cfg': config.pretty_text, 'dataset_meta': CityscapesDataset.METAINFO}
    torch.save({'meta': meta, 'state_dict': MODELS.build(config.model).state_dict()}, path)
    return shipped_configs() / name, path


def _stock_test(data: Path, *model: Path) -> list[object]:
    options = [f'test_dataloader.dataset.data_root={data}', 'test_evaluator._delete_=True']
    options += ['test_evaluator.type=IoUMetric']
    return [
        STOCK / 'tools/test.py',
        *model,
        '--work-dir',
        data / 'stock',
        '--cfg-options',
        *options,
    ]


def _starts(folder: Path, device: str) -> Iterator[Case]:
    """With one small image and the demo's network, a command does little but start."""
    model, data = (
        _model('synthetic/flat_hyp_tiny.py', folder),
        _scenes(folder / 'one', 1, (160, 80)),
    )
    given = ['--data-root', data, '--work-dir']
    imports = functools.partial(_run, device, '-c', 'import mmseg_hyp.plugin')
    for name, arguments in {
        '--help': [],
        'train --smoke': [model[0], *given, data / 'smoke'],
        'test': [*model, *given, data / 'test'],
        'infer': [model[1], data / 'leftImg8bit/val', '--out', data / 'out'],
        'report': [data / 'test', '--out', data / 'report'],
        'check_dataset': ['cityscapes', data],
    }.items():
        ours = functools.partial(_run, device, *_OURS, *name.split(), *arguments)
        yield Case(f'`{name}` on one small image, against importing the plugin', ours, imports, 1.3)


def _tests(folder: Path, device: str) -> Iterator[Case]:
    count, size = (5, (1024, 512)) if device == 'cpu' else (100, (2048, 1024))
    data, run = (
        _scenes(folder / 'large', count, size),
        functools.partial(_run, device, per_image=True),
    )
    for network in ('deeplabv3plus_r101', 'ocrnet_hr48'):
        model = _model(f'flat_euc_{network}.py', folder)
        stock = functools.partial(run, *_stock_test(data, *model))
        for flags, target in (([], 0.8), (['--amp'], 0.5)):
            if flags and mixed_precision() is None:
                continue
            ours = functools.partial(
                run, *_OURS, 'test', *model, '--data-root', data, '--work-dir', data, *flags
            )
            name = ' '.join(['test', *flags])
            yield Case(f'`{name}`, {network}, an image of {size[1]}x{size[0]}', ours, stock, target)


def _others(folder: Path, device: str) -> Iterator[Case]:
    """Use the demo's small network, so that the other work dominates. Times include start-up."""
    config, data = (
        shipped_configs() / 'synthetic/flat_hyp_tiny.py',
        _scenes(folder / 'usual', 40, (1024, 512)),
    )
    # Random weights cannot be calibrated.
    training = [
        '--data-root',
        _scenes(folder / 'few', 2, (1024, 512)),
        '--work-dir',
        folder / 'run',
    ]
    _run(device, *_OURS, 'train', config, *training, '--cfg-options', 'train_cfg.max_iters=50')
    model = (config, folder / 'run/iter_50.pth')

    def ours(*arguments: object) -> functools.partial[Cost]:
        return functools.partial(_run, device, *_OURS, *arguments)

    given, images = [*model, '--data-root', data], data / 'leftImg8bit/val'
    stock = functools.partial(_run, device, *_stock_test(data, *model))
    for name, arguments in {
        'test': [*given, '--work-dir', data],
        'report': [data, '--out', data],
        'test --corruptions fog:3': [*given, '--work-dir', data / 'fog'],
        'calibrate': [*given, '--all-images'],
        'calibrate --one-temperature': [*given, '--all-images'],
        'analyze embeddings': [*given, '--out', data],
        'analyze parent_bias': [*given, '--out', data],
    }.items():
        command, _, flag = name.partition(' --')
        words, flags = command.split(), f'--{flag}'.split() if flag else []
        yield Case(f'`{name}`, 40 images of 512x1024', ours(*words, *arguments, *flags), stock)
    _run(device, *_OURS, 'export', model[1], '--out', folder / 'model.onnx')
    domain = ['--domains', f'cityscapes={data}', '--work-dir', data / 'onnx']
    yield Case(
        '`test` of the ONNX file, the same', ours('test', folder / 'model.onnx', *domain), stock
    )
    inferencer = functools.partial(_run, device, '-c', _STOCK_INFER, *model, images, data / 'drawn')
    yield Case(
        '`infer`, the same, against `MMSegInferencer`',
        ours('infer', model[1], images, '--out', data / 'out'),
        inferencer,
    )

    many, few = (
        ours(
            'test',
            *model,
            '--work-dir',
            data,
            '--data-root',
            _scenes(folder / str(n), n, (160, 80)),
        )
        for n in (2000, 200)
    )
    yield Case('`test`, 2,000 small images against 200', many, few, 10, 1.1)


def _large(folder: Path, device: str) -> Iterator[Case]:
    """Test one image of 12 megapixels, with a narrow network so that the classes dominate."""

    def test(classes: int) -> functools.partial[Cost]:
        root = folder / f'{classes} classes'
        for kind, mode in (('images', 'RGB'), ('masks', 'L')):
            (root / kind / 'test').mkdir(parents=True)
            picture = Image.new(mode, (4000, 3000), 1)
            picture.paste(0, (0, 0, 4000, 1000))  # Labels of a single class are refused.
            picture.save(root / kind / 'test/one.png')
        tree_of(classes, 2).save(root / 'hierarchy.yaml')
        options = {
            'model.backbone.stem_channels': 8,
            'model.backbone.base_channels': 8,
            'model.decode_head.in_channels': (8, 16, 32, 64),
            'model.decode_head.channels': 8,
            'model.decode_head.num_classes': classes,
        }
        config, model = load_config('own/flat_euc_r18.py', options), root / 'model'
        config.dump(f'{model}.py')
        torch.save(MODELS.build(config.model).state_dict(), f'{model}.pth')
        flags = ('test', f'{model}.py', f'{model}.pth', '--data-root', root, '--work-dir', root)
        return functools.partial(_run, device, *_OURS, *flags)

    yield Case('`test`, an image of 3000x4000: 150 classes against 2', test(150), test(2))
