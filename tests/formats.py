"""Writes frames in each dataset's format, from ids typed here and not from the shipped tables."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_hyp.tasks.segmentation.scenes import generate_scene
from tests.helpers import CLASSES

#: What a frame's values 0 to 11 stand for: CamVid's classes, and void.
NAMES = [
    'sky', 'building', 'pole', 'road', 'sidewalk', 'vegetation',
    'traffic sign', 'fence', 'car', 'person', 'rider', 'ignored',
]  # fmt: skip
TRAIN_IDS = [CLASSES.index(name) for name in NAMES[:-1]] + [255]
CITYSCAPES = [23, 11, 17, 7, 8, 21, 20, 13, 26, 24, 25, 4]
MAPILLARY_1 = [27, 17, 47, 24, 2, 30, 50, 3, 55, 19, 21, 65]
MAPILLARY_2 = [61, 27, 88, 50, 4, 64, 100, 5, 108, 30, 33, 123]
WILDDASH_2 = [23, 11, 46, 38, 52, 21, 20, 13, 35, 24, 48, 36]


def blocks(count=3):
    """Frames that need no real data: a drawn picture, and labels in random blocks."""
    random = np.random.default_rng(0)
    return [
        (
            generate_scene(seed)[0].resize((96, 64)),
            random.integers(12, size=(8, 8)).repeat(8, 0).repeat(12, 1),
        )
        for seed in range(count)
    ]


def camvid_frames(root, count=3, split='test'):
    images = sorted((root / split).iterdir())
    return [
        (Image.open(path), np.array(Image.open(root / f'{split}annot/{path.stem}.png')))
        for path in images[:: len(images) // count][:count]
    ]


def count(frames):
    totals = sum(np.bincount(values.ravel(), minlength=12) for _, values in frames)
    return {**dict.fromkeys(CLASSES, 0), **dict(zip(NAMES, totals.tolist(), strict=True))}


def save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path)


def grey(ids):
    return lambda values, path: save(np.array(ids, np.uint8)[values], path)


def palette(ids):
    def write_label(values, path):
        picture = Image.fromarray(np.array(ids, np.uint8)[values])
        picture.putpalette([value for index in range(256) for value in (index % 3, 99, 200)])
        save(picture, path)

    return write_label


def acdc(ids):
    def write_label(values, path):
        grey(ids)(values, path)
        invalid = np.zeros(values.shape, np.uint8)
        invalid[:8] = 1
        save(invalid, path.with_name(path.name.split('_gt_')[0] + '_gt_invIds.png'))

    return write_label


def polygons(values, path):
    """One flat polygon for each run of equal pixels in a row."""
    objects = []
    for y, row in enumerate(values):
        starts = [0, *(np.flatnonzero(row[1:] != row[:-1]) + 1).tolist()]
        for left, end in zip(starts, [*starts[1:], len(row)], strict=True):
            name = NAMES[row[left]].replace('ignored', 'billboard')
            points = [[left, y], [end - 1, y], [end - 1, y], [left, y]]
            objects.append({'label': name, 'deleted': 0, 'polygon': points})
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width = values.shape
    path.write_text(json.dumps({'imgWidth': width, 'imgHeight': height, 'objects': objects}))


def panoptic(values, path):
    """Segment ids differ from frame to frame, and use all three channels."""
    index = path.parents[1] / 'panoptic.json'
    document = (
        json.loads(index.read_text()) if index.exists() else {'images': [], 'annotations': []}
    )
    frame = len(document['images'])
    ids = np.roll(np.arange(1, 13) * 70001, frame)
    segments = ids[values]
    save(
        np.stack([segments % 256, segments // 256 % 256, segments // 65536], 2).astype(np.uint8),
        path,
    )
    listed = [{'id': int(ids[value]), 'category_id': WILDDASH_2[value]} for value in range(11)]
    document['images'].append({'id': frame, 'file_name': f'{path.stem}.jpg'})
    document['annotations'].append(
        {'image_id': frame, 'file_name': path.name, 'segments_info': listed}
    )
    index.write_text(json.dumps(document))


_CITY = 'leftImg8bit/{split}/ulm/ulm_00000{n}_000019_leftImg8bit.png'
_FINE = 'gtFine/{split}/ulm/ulm_00000{n}_000019_gtFine_'
_VISTAS = '{long}/images/{key}.jpg'
_DRIVE = 'leftImg8bit/{split}/{n}/005506_leftImg8bit'
_POLYGONS = 'gtFine/{split}/{n}/005506_gtFine_polygons.json'
_ANON = 'rgb_anon/{condition}/{split}/GOPR0476/GOPR0476_frame_00000{n}_rgb_anon.png'
_GT = 'gt/{condition}/{split}/GOPR0476/GOPR0476_frame_00000{n}_gt_'
_BDD = (
    'bdd100k/images/10k/{split}/7d06fefd-{n}.jpg',
    'bdd100k/labels/sem_seg/masks/{split}/7d06fefd-{n}.png',
)
_WILD = 'au000{n}_100000'
#: Each variant's image path, label path and label writer. Its first word is the dataset's name.
VARIANTS = {
    'camvid': ('{split}/Seq05VD_f{n}.png', '{split}annot/Seq05VD_f{n}.png', grey(range(12))),
    'cityscapes': (_CITY, _FINE + 'labelIds.png', grey(CITYSCAPES)),
    'cityscapes train ids': (_CITY, _FINE + 'labelTrainIds.png', grey(TRAIN_IDS)),
    'cityscapes wrapped': (
        'leftImg8bit_trainvaltest/' + _CITY,
        'gtFine_trainvaltest/' + _FINE + 'labelIds.png',
        grey(CITYSCAPES),
    ),
    'mapillary': (_VISTAS, '{long}/v1.2/labels/{key}.png', palette(MAPILLARY_1)),
    'mapillary v2.0': (_VISTAS, '{long}/v2.0/labels/{key}.png', palette(MAPILLARY_2)),
    'mapillary older': ('v1.1/' + _VISTAS, 'v1.1/{long}/labels/{key}.png', palette(MAPILLARY_1)),
    'idd': ('{part}/' + _DRIVE + '{extension}', '{part}/' + _POLYGONS, polygons),
    'idd merged': (_DRIVE + '{extension}', _POLYGONS, polygons),
    'idd masks': (
        _DRIVE + '.png',
        _POLYGONS.replace('polygons.json', 'labelcsTrainIds.png'),
        grey(TRAIN_IDS),
    ),
    'acdc': (_ANON, _GT + 'labelTrainIds.png', acdc(TRAIN_IDS)),
    'acdc ids': (_ANON, 'gt_trainval/' + _GT + 'labelIds.png', acdc(CITYSCAPES)),
    'acdc wrapped': (
        'rgb_anon_trainvaltest/' + _ANON,
        'gt_trainval/' + _GT + 'labelTrainIds.png',
        acdc(TRAIN_IDS),
    ),
    'acdc flattened': (
        _ANON.replace('{condition}/', '').replace('GOPR0476/', ''),
        _GT.replace('{condition}/', '').replace('GOPR0476/', '') + 'labelTrainIds.png',
        acdc(TRAIN_IDS),
    ),
    'bdd100k': (*_BDD, grey(TRAIN_IDS)),
    'bdd100k wrapped': ('images_10k/' + _BDD[0], 'labels_trainval/' + _BDD[1], grey(TRAIN_IDS)),
    'bdd100k older': (
        'bdd100k_seg/bdd100k/seg/images/{split}/7d06fefd-{n}.jpg',
        'bdd100k_seg/bdd100k/seg/labels/{split}/7d06fefd-{n}_train_id.png',
        grey(TRAIN_IDS),
    ),
    'wilddash': (f'images/{_WILD}.jpg', f'panoptic/{_WILD}.png', panoptic),
    'wilddash wrapped': (f'wd/images/{_WILD}.jpg', f'wd/panoptic/{_WILD}.png', panoptic),
    'wilddash converted': (
        f'images/{_WILD}.jpg',
        f'semantic/{_WILD}_labelIds.png',
        grey(WILDDASH_2),
    ),
    'wilddash 1': (f'wd_val_01/{_WILD}.png', f'wd_val_01/{_WILD}_labelIds.png', grey(CITYSCAPES)),
    'wilddash 1 bare': (f'{_WILD}.png', f'{_WILD}_labelIds.png', grey(CITYSCAPES)),
}


def write(variant, root, split='val', frames=None):
    """Write one split, and return the paths of each image and its label."""
    *patterns, write_label = VARIANTS[variant]
    long = {'train': 'training', 'val': 'validation', 'test': 'testing'}[split]
    pairs = []
    for n, (picture, values) in enumerate(frames or blocks()):
        fields = dict(
            n=n,
            split=split,
            long=long,
            key=f'{"_-a"[n % 3]}_Ry-F{n}',
            part=('IDD_Segmentation', 'idd20kII')[n % 2],
            extension=('.png', '.jpg')[n % 2],
            condition=('fog', 'night')[n % 2],
        )
        image, label = (Path(root, pattern.format(**fields)) for pattern in patterns)
        save(picture, image)
        write_label(values, label)
        pairs.append((image, label))
    if variant.startswith('wilddash') and '1' not in variant:
        listed = image.parents[1] / f'random_split/{long}.txt'
        listed.parent.mkdir(exist_ok=True)
        listed.write_text(''.join(f'{image.stem}\n' for image, _ in pairs))
    return pairs
