"""Finding CamVid's cars with a model that never saw one: ``python -m benchmarks.unknown_objects``.

It also compares the scores from bins with those from sorting all pixels, and writes the maps of two
frames. A second call skips the training and the test.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from benchmarks.pages import folder_of, publish, run
from mmseg_hyp import Predictor
from mmseg_hyp.data.class_table import ClassTable
from mmseg_hyp.evaluation.counts import Counts, count_image
from mmseg_hyp.evaluation.scores import flat_metrics, score_levels
from mmseg_hyp.evaluation.unknown import MEASURES, UNKNOWN_SCORES, uncertainty_maps, unknown_scores
from mmseg_hyp.reporting import results
from mmseg_hyp.tasks.segmentation.prediction import predict_logits
from mmseg_hyp.utils.files import write_text

_CONFIG, _STEPS = 'configs/own/flat_hyp_r18.py', 600
_OPTIONS = (
    'model.backbone.frozen_stages=2',
    f'train_cfg.max_iters={_STEPS}',
    f'train_cfg.val_interval={_STEPS}',
)
_NAMES = [
    'sky',
    'building',
    'pole',
    'road',
    'pavement',
    'tree',
    'sign',
    'fence',
    'car',
    'pedestrian',
    'bicyclist',
]
_HELD_OUT = 'car'
_TREE = """flat: [road, pavement]
construction: [building, fence]
object: [pole, sign]
nature: [tree, sky]
human: [pedestrian, bicyclist]
"""
#: Every n-th test frame is sorted.
_STRIDE = 12
_ERROR_SCORES = ('AUROC', 'AUPR', 'FPR95', 'AURC')


def write_folder(camvid: Path, root: Path, without: str = '') -> Path:
    """Make an own folder of links to CamVid, in which the class ``without`` has no name."""
    for split in ('train', 'val', 'test'):
        for kind, source in (('images', split), ('masks', f'{split}annot')):
            link = root / kind / split
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to((camvid / source).resolve())
    names = ['' if name == without else name for name in [*_NAMES, '']]
    write_text(root / 'class_ids.csv', ClassTable(dict(enumerate(names))).to_csv())
    write_text(root / 'hierarchy.yaml', _TREE)
    return root


def by_sorting(uncertainty: Tensor, is_positive: Tensor) -> list[float]:
    """Return AUROC, AP, FPR95 and AURC in percent, with equal values in random order."""
    shuffled = torch.randperm(len(uncertainty))
    flagged = is_positive[shuffled][uncertainty[shuffled].argsort(descending=True, stable=True)]
    ranks = torch.arange(1, len(flagged) + 1)
    found, false = flagged.cumsum(0).double(), (~flagged).cumsum(0).double()
    scores = (
        found[~flagged].mean() / found[-1],
        (found / ranks)[flagged].mean(),
        false[found >= 0.95 * found[-1]][0] / false[-1],
        (flagged.flip(0).cumsum(0).double() / ranks).mean(),
    )
    return [100 * float(score) for score in scores]


def binning_errors(checkpoint: Path, camvid: Path) -> list[list[str]]:
    """Return a row of differences between bins and sorting for each thing that is ranked."""
    predictor = Predictor(checkpoint, 'cpu', uncertainty='norm')
    tree = predictor.hierarchy
    classes = [tree.classes.index(name) if name in tree.classes else 255 for name in [*_NAMES, '']]
    pixels: dict[str, list[tuple[Tensor, Tensor]]] = {}
    vectors = []
    for file in sorted((camvid / 'test').iterdir())[::_STRIDE]:
        ids = torch.tensor(np.array(Image.open(camvid / f'testannot/{file.stem}.png'))).long()
        labels, unknown = torch.tensor(classes)[ids], ids == _NAMES.index(_HELD_OUT)
        logits, rows = predict_logits(predictor, np.array(Image.open(file))), slice(0, len(ids))
        vectors.append(count_image(logits, labels, 20, 255, (), unknown=unknown))
        known = labels != 255
        for level, probabilities in enumerate(logits.read(logits.values.chunk(rows))[0]):
            confidence, predicted = probabilities[:, known].max(0)
            is_error = predicted != torch.tensor(tree.ancestors[level])[labels[known]]
            pixels.setdefault(f'L{level}', []).append((-confidence, is_error))
        for name, values in uncertainty_maps(logits, rows, MEASURES).items():
            pixels.setdefault(name, []).append((values[known | unknown], unknown[known | unknown]))

    counts = Counts.read(torch.stack(vectors).sum(0).numpy(), tree, 20, 255, with_unknown=True)
    binned = flat_metrics(score_levels(counts.statistics, tree)) | unknown_scores(counts.unknown)
    table = []
    for name, parts in pixels.items():
        values, is_positive = map(torch.cat, zip(*parts, strict=True))
        keys = UNKNOWN_SCORES if name in MEASURES else _ERROR_SCORES
        pairs = zip(keys, by_sorting(values, is_positive), strict=False)
        cells = [f'{abs(binned[f"{name}/{key}"] - exact):.4f}' for key, exact in pairs]
        title = f'Cars, by `{name}`' if name in MEASURES else f'Errors on {name}'
        table.append([title, *cells, '-'][:5])

    norms = -torch.cat([values for values, _ in pixels['norm']])
    classifier = predictor.model.decode_head.conv_seg
    cap = math.atanh(1 - classifier.margin) / math.sqrt(classifier.curvature)
    print(
        f'{len(vectors)} frames; {(norms >= cap).float().mean():.2%} of their norms reach the cap'
    )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=folder_of('camvid'), help='the folder that holds camvid/')
    parser.add_argument('--work-dir', type=Path, default='work_dirs/unknown_objects')
    args = parser.parse_args()
    camvid, folder = args.data / 'camvid', args.work_dir / 'run'
    if not (folder / f'iter_{_STEPS}.pth').exists():
        known = write_folder(camvid, args.work_dir / 'known', without=_HELD_OUT)
        flags = ['--data-root', known, '--work-dir', folder, '--fp32', '--resume']
        run('train', _CONFIG, *flags, '--cfg-options', *_OPTIONS)
    if not (folder / results.FILE_NAME).exists():
        whole = write_folder(camvid, args.work_dir / 'whole')
        run('test', _CONFIG, folder, '--domains', f'streets={whole}', '--unknown', _HELD_OUT)
        frames = sorted((camvid / 'test').iterdir())[30::120]
        for measure in MEASURES:
            out = args.work_dir / 'maps' / measure
            run('infer', folder, *frames, '--uncertainty', measure, '--out', out)

    entry = results.load(folder / results.FILE_NAME)['domains']['streets']
    print(*entry['notes'], f'L0 mIoU {entry["metrics"]["L0/mIoU"]:.1f}', sep='\n')

    def cell(key: str) -> str:
        low, high = entry['intervals'][key]
        return f'{entry["metrics"][key]:.1f} ({low:.1f} to {high:.1f})'

    rows = [[f'`{of}`', *(cell(f'{of}/{key}') for key in UNKNOWN_SCORES)] for of in MEASURES]
    publish('unknown', ['Measure', 'AUROC', 'AP', 'FPR95'], rows, 1)
    torch.manual_seed(0)
    header = ['Finding', 'AUROC', 'AUPR or AP', 'FPR95', 'AURC']
    publish('binning', header, binning_errors(folder, camvid), 1)


if __name__ == '__main__':
    main()
