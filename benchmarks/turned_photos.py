"""Horizons on turned and shifted photos: ``python -m benchmarks.turned_photos DATA``.

CamVid has no horizon labels. Its camera is fixed in a car, so the middle row of each frame stands
in for the horizon. Views are cut from the frames at known angles and heights, and written as a
user's folder. ``configs/horizon/own_r18.py`` is trained on two drives, and scored on others.

Every view has one size and lies wholly inside its frame. The control shows whether the making of
a view gives its angle away: its frames are noise, stored as JPEG like the real ones.
"""

import argparse
import csv
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from benchmarks.pages import folder_of, publish, run
from mmseg_hyp.reporting import results
from mmseg_hyp.utils.files import csv_text, write_text

_CONFIG = 'configs/horizon/own_r18.py'
#: The width and height of a view in its frame of 480 x 360 pixels, and the scale of its file.
_CROP, _SCALE = np.array([272, 204]), 0.75
#: The largest rotation in degrees, and the largest shift along each axis in pixels of the frame.
_TURN, _SHIFT = 12, 45
_VIEWS = 4
_COVERAGE = 90
_DOMAINS = {
    'same': 'other frames of the calibration video',
    'day': 'an unseen drive',
    'dusk': 'an unseen drive at dusk',
    'noise': 'noise (control)',
}
_SET_SCORES = {
    'alpha/coverage': 'Tilt: coverage, %',
    'alpha/set_degrees': 'Tilt: size, degrees',
    'rho/coverage': 'Offset: coverage, %',
    'rho/set_percent': 'Offset: size, %',
}

type Frames = Iterable[tuple[str, np.ndarray]]


def turned_view(frame: np.ndarray, degrees: float, shift: np.ndarray) -> tuple[np.ndarray, list]:
    """Return a view of a frame, and the x1, y1, x2 and y2 in it of the frame's middle row."""
    centre = (np.array(frame.shape[1::-1]) - 1) / 2
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turn = np.array([[cos, -sin], [sin, cos]])
    to_frame = np.column_stack([turn, centre + shift - turn @ (_CROP - 1) / 2])
    corners = np.array([[x, y, 1] for x in (0, _CROP[0]) for y in (0, _CROP[1])]) @ to_frame.T
    assert (corners >= 0).all() and (corners <= 2 * centre).all(), 'the view leaves its frame'
    view = cv2.warpAffine(
        frame, to_frame, _CROP.tolist(), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    )
    points = (np.array([[-100, 0], [100, 0]]) - shift) @ turn + (_CROP - 1) / 2
    view = cv2.resize(view, None, fx=_SCALE, fy=_SCALE, interpolation=cv2.INTER_AREA)
    return view, ((points + 0.5) * _SCALE - 0.5).ravel().tolist()


def write_folder(folder: Path, splits: dict[str, Frames], seed: int) -> None:
    """Write views with their ``labels.csv``. One view of each frame is stored on its side."""
    folder.mkdir(parents=True, exist_ok=True)
    random, rows = np.random.default_rng(seed), []
    for split, frames in splits.items():
        for stem, frame in frames:
            for number in range(_VIEWS):
                degrees, shift = random.uniform(-_TURN, _TURN), random.uniform(-_SHIFT, _SHIFT, 2)
                view, points = turned_view(frame, degrees, shift)
                exif, name = Image.Exif(), f'{stem}{"abcd"[number]}.jpg'
                if number == 0:
                    view, exif[ExifTags.Base.Orientation] = np.rot90(view), 6
                Image.fromarray(view).save(folder / name, quality=92, exif=exif)
                rows.append([name, *points, split, stem.partition('_')[0]])
    header = ['image', 'x1', 'y1', 'x2', 'y2', 'split', 'sequence']
    write_text(folder / 'labels.csv', csv_text(header, rows))


def _read(paths: Iterable[Path]) -> Iterator[tuple[str, np.ndarray]]:
    return ((path.stem, np.asarray(Image.open(path).convert('RGB'))) for path in paths)


def _noise(count: int) -> Iterator[tuple[str, np.ndarray]]:
    random = np.random.default_rng(0)
    for number in range(count):
        blurred = cv2.GaussianBlur(random.normal(size=(360, 480, 3)), (0, 0), 3)
        pixels = (128 + 40 * blurred / blurred.std()).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(stored := io.BytesIO(), 'JPEG')
        yield f'noise{number}_0', np.asarray(Image.open(stored))


def write_folders(camvid: Path, out: Path) -> None:
    def frames(split: str, pattern: str = '*') -> list[Path]:
        return sorted((camvid / split).glob(pattern))

    train, val = frames('train', '0006R0*') + frames('train', '0016E5*'), frames('val')
    write_folder(out / 'own', {'train': _read(train), 'val': _read(val[::2])}, 0)
    tests = (val[1::2], frames('test', 'Seq05VD*'), frames('test', '0001TP*'))
    for seed, (name, part) in enumerate(
        zip(_DOMAINS, [*map(_read, tests), _noise(50)], strict=True)
    ):
        write_folder(out / name, {'test': part}, 1 + seed)


def _tilts_and_heights(table: Path) -> np.ndarray:
    """Return (frames, views, 2): the tilt in degrees, and the middle's row in % of the height."""
    with table.open() as stream:
        rows = sorted(csv.DictReader(stream), key=lambda row: row['image'])
    x1, y1, x2, y2 = (np.array([float(r[key]) for r in rows]) for key in ('x1', 'y1', 'x2', 'y2'))
    (width, height), slopes = _CROP * _SCALE, (y2 - y1) / (x2 - x1)
    middles = y1 + slopes * ((width - 1) / 2 - x1)
    return np.stack([np.degrees(np.arctan(slopes)), 100 * middles / height], 1).reshape(
        -1, _VIEWS, 2
    )


def following(labels: Path, predictions: Path) -> list[str]:
    """Compare the changes between views of one frame, in which its unknown horizon cancels.

    Returns:
        For the tilt and then the height: the slope of the predicted change against the applied
        one, and the median of their absolute differences.
    """
    first, second = np.triu_indices(_VIEWS, 1)
    applied, predicted = (
        (values[:, first] - values[:, second]).reshape(-1, 2)
        for values in map(_tilts_and_heights, (labels, predictions))
    )
    slopes = (applied * predicted).sum(0) / (applied**2).sum(0)
    errors = np.median(np.abs(predicted - applied), 0)
    return [f'{slopes[0]:.2f}', f'{errors[0]:.1f}', f'{slopes[1]:.2f}', f'{errors[1]:.1f}']


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=folder_of('camvid'), help='the folder that holds camvid/')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/turned_photos'))
    args = parser.parse_args()

    photos, folder = args.work_dir / 'photos', args.work_dir / 'run'
    write_folders(args.data / 'camvid', photos)
    own = ['--data-root', photos / 'own']
    run('train', _CONFIG, *own, '--work-dir', folder, '--resume', '--seed', 0)
    calibrated, out = folder / 'calibrated.pth', folder / 'predictions'
    run(
        'calibrate',
        _CONFIG,
        folder,
        *own,
        '--all-images',
        '--coverage',
        _COVERAGE,
        '--out',
        calibrated,
    )
    domains = [f'{name}={photos / name}' for name in _DOMAINS]
    run('test', _CONFIG, calibrated, '--work-dir', folder, '--out', out, '--domains', *domains)

    entries = results.load(folder / results.FILE_NAME)['domains']
    changes, sets = [], []
    for name, title in _DOMAINS.items():
        found = following(photos / name / 'labels.csv', out / name / 'horizons.csv')
        changes.append([title, str(entries[name]['images']), *found])
        sets.append([title, *(f'{entries[name]["metrics"][key]:.1f}' for key in _SET_SCORES)])
    header = ['Tilt: gain', 'Tilt: error, degrees', 'Height: gain', 'Height: error, %']
    publish('turned', ['Frames', 'Views', *header], changes, 1, 'horizon.md')
    publish('turned-sets', ['Frames', *_SET_SCORES.values()], sets, 1, 'horizon.md')


if __name__ == '__main__':
    main()
