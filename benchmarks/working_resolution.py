"""Print what a working resolution does to a CamVid model's scores and time, and measure seams.

python -m benchmarks.working_resolution CHECKPOINT DATA    # DATA holds the three datasets
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from mmseg.registry import DATASETS
from PIL import Image

import mmseg_hyp.plugin  # noqa: F401
from mmseg_hyp import HierarchyScores, Predictor
from mmseg_hyp.data.image_format import read_picture
from mmseg_hyp.hierarchy.colours import node_colours
from mmseg_hyp.ops.tiling import Tiling
from mmseg_hyp.reporting.overlays import blend
from mmseg_hyp.tasks.segmentation.prediction import predict_logits

_SIDE = 360
#: Each row's dataset, split and folder, and the factor by which its images are reduced first.
_DOMAINS = {
    'Mapillary': ('Mapillary', 'val', 'mapillary', 1),
    'BDD100K': ('BDD100K', 'train', 'bdd100k', 1),
    'CamVid `val`, halved': ('CamVid', 'val', 'camvid', 2),
}
_MOST_IMAGES = 20


def samples(data: Path, domain: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    kind, split, folder, factor = _DOMAINS[domain]
    dataset = DATASETS.build(dict(type=kind, split=split, data_root=str(data / folder)))
    for index in range(0, len(dataset), max(len(dataset) // _MOST_IMAGES, 1)):
        sample = dataset.sample_at(index)
        image = Image.fromarray(read_picture(sample.image)).reduce(factor)
        yield np.array(image), sample.read_label()[::factor, ::factor].copy()


def print_scores(checkpoint: str, data: Path) -> None:
    print('| On | Resolution | L0 mIoU | L1 mIoU | L0 ECE | Seconds an image |')
    print('|---|---|---:|---:|---:|---:|')
    for domain in _DOMAINS:
        pairs = list(samples(data, domain))
        for resolution in ('full', f'resize:{_SIDE}'):
            model, seconds = Predictor(checkpoint, 'cpu', resolution=resolution), 0.0
            scores = HierarchyScores(model.hierarchy)
            for image, labels in pairs:
                start = time.process_time()
                logits = predict_logits(model, image).values.coarse
                seconds += time.process_time() - start
                scores.update(logits[None], torch.from_numpy(labels)[None].long())
            found = scores.compute()
            cells = [f'{found[key]:.1f}' for key in ('L0/mIoU', 'L1/mIoU', 'L0/ECE')]
            cells.append(f'{seconds / len(pairs):.2f}')
            print(f'| {domain} | {resolution} | {" | ".join(cells)} |', flush=True)


def probabilities(model: Predictor, image: np.ndarray) -> torch.Tensor:
    return predict_logits(model, image).values.chunk(slice(0, len(image))).softmax(0)


def jump(values: torch.Tensor, rows: list[int], columns: list[int]) -> float:
    """Return the mean change of the probabilities (K, H, W) across the given lines."""
    changes = [
        values.diff(dim=1)[:, np.subtract(rows, 1)],
        values.diff(dim=2)[..., np.subtract(columns, 1)],
    ]
    return float(torch.cat([change.abs().sum(0).flatten() for change in changes]).mean())


def print_seams(checkpoint: str, data: Path, picture: Path | None) -> None:
    """Compare tiles with one pass over the whole image, across the lines where tiles end."""
    whole = Predictor(checkpoint, 'cpu', resolution='full')
    tiled = Predictor(checkpoint, 'cpu', resolution=f'tile:{_SIDE}')
    size, measures = (3 * _SIDE, 4 * _SIDE), {'overlapping': [], 'abutting': []}
    cuts = [list(range(_SIDE, length, _SIDE)) for length in size]
    edges = [
        [end for tile in Tiling(length, _SIDE).windows for end in (tile.start, tile.stop)][1:-1]
        for length in size
    ]
    for photo, _ in samples(data, 'Mapillary'):
        image = np.array(Image.fromarray(photo).resize(size[::-1]))
        reference, overlapping = probabilities(whole, image), probabilities(tiled, image)
        grid = [np.hsplit(row, cuts[1]) for row in np.vsplit(image, cuts[0])]
        rows = [torch.cat([probabilities(whole, part) for part in row], 2) for row in grid]
        abutting = torch.cat(rows, 1)
        for name, found, lines in (
            ('overlapping', overlapping, edges),
            ('abutting', abutting, cuts),
        ):
            agreement = (found.argmax(0) == reference.argmax(0)).float().mean()
            measures[name].append((jump(found, *lines), jump(reference, *lines), float(agreement)))
    print('\n| Tiles | Change across their edges, to the whole image | Same labels, % |')
    print('|---|---:|---:|')
    for name, values in measures.items():
        change, usual, agreement = np.mean(values, 0)
        print(f'| {name} | {change / usual:.2f} | {100 * agreement:.1f} |')
    if picture:
        colours, maps = (
            node_colours(whole.hierarchy, whole.spec.palette)[0],
            (reference, overlapping, abutting),
        )
        labels = np.hstack([blend(image, one.argmax(0).numpy(), colours) for one in maps])
        confidence = np.hstack(
            [(255 * one.amax(0)).byte()[..., None].expand(-1, -1, 3) for one in maps]
        )
        Image.fromarray(np.vstack([labels, confidence])).save(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint')
    parser.add_argument('data', type=Path)
    parser.add_argument(
        '--picture', type=Path, help='save the whole, overlapping and abutting maps'
    )
    args = parser.parse_args()
    print_scores(args.checkpoint, args.data)
    print_seams(args.checkpoint, args.data, args.picture)


if __name__ == '__main__':
    main()
