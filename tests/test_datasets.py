"""Sound datasets, in every layout, give the right labels."""

import collections
import json

import numpy as np
import pytest
from mmseg.datasets import CityscapesDataset
from mmseg.registry import DATASETS
from PIL import Image, ImageOps

from mmseg_hyp.data.label_tables import LabelTable
from mmseg_hyp.task import get_task
from mmseg_hyp.workflows.check import survey
from tests import formats
from tests.formats import VARIANTS, blocks, count, write
from tests.helpers import CLASSES, real

PIPELINE = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
#: The paper's Mapillary mapping, as its authors list it.
PAPER_MAPILLARY = {
    'road': [13, 24, 41], 'sidewalk': [2, 15], 'building': [17], 'wall': [6], 'pole': [45, 47],
    'traffic light': [48], 'traffic sign': [50], 'vegetation': [30], 'terrain': [29], 'sky': [27],
    'person': [19], 'rider': [20, 21, 22], 'car': [55], 'truck': [61], 'bus': [54], 'train': [58],
    'motorcycle': [57], 'bicycle': [52],
}  # fmt: skip


def build(name, root, split='val', **settings):
    kind = get_task('segmentation').datasets[name].__name__
    return DATASETS.build(
        dict(type=kind, data_root=root, split=split, pipeline=PIPELINE, **settings)
    )


def ids_by_class(table, protocol='standard'):
    found = collections.defaultdict(list)
    for source, index in LabelTable(table, protocol, tuple(CLASSES)).by_id.items():
        if index != 255:
            found[CLASSES[index]].append(source)
    return found


def files_in(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob('*')}


@pytest.mark.parametrize('source', ['blocks', 'camvid'])
@pytest.mark.parametrize('variant', VARIANTS)
def test_every_layout_gives_the_labels_that_were_written(tmp_path, variant, source):
    frames = blocks() if source == 'blocks' else formats.camvid_frames(real('camvid'))
    pairs = write(variant, tmp_path, frames=frames)
    before = files_in(tmp_path)
    found = survey(variant.split()[0], tmp_path, 'val')
    assert (found.images, found.pixels, found.problems) == (3, count(frames), [])

    written = {str(image): values for (image, _), (_, values) in zip(pairs, frames, strict=True)}
    dataset = build(variant.split()[0], tmp_path)
    for item in map(dataset.__getitem__, range(3)):
        expected = np.take(formats.TRAIN_IDS, written[item['img_path']])
        assert np.array_equal(item['gt_seg_map'], expected)
        assert item['img'].shape[:2] == expected.shape
    assert files_in(tmp_path) == before


@pytest.mark.parametrize('name', sorted({variant.split()[0] for variant in VARIANTS}))
def test_each_dataset_serves_for_training(tmp_path, name):
    write(name, tmp_path, 'train')
    steps = [
        dict(type='RandomResize', scale=(192, 128), ratio_range=(1, 2)),
        dict(type='RandomCrop', crop_size=(48, 48)),
        dict(type='RandomFlip', prob=0.5),
        dict(type='PackSegInputs'),
    ]
    item = get_task('segmentation').datasets[name](tmp_path, 'train', pipeline=PIPELINE + steps)[0]
    labels = item['data_samples'].gt_sem_seg.data
    assert labels.shape == (1, 48, 48)
    assert set(labels.unique().tolist()) <= set(formats.TRAIN_IDS)


@pytest.mark.parametrize('split', ['train', 'val'])
def test_real_mapillary_counts(split):
    root = real('mapillary')
    folder = root / {'train': 'training', 'val': 'validation'}[split] / 'v1.2/labels'
    totals = sum(np.bincount(np.ravel(Image.open(path)), minlength=66) for path in folder.iterdir())
    expected = {name: totals[ids].sum() for name, ids in {**PAPER_MAPILLARY, 'fence': [3]}.items()}
    expected['ignored'] = totals.sum() - sum(expected.values())
    assert survey('mapillary', root, split).pixels == expected


def test_the_two_mapillary_versions_agree_on_a_real_frame(tmp_path):
    root = real('mapillary')
    (tmp_path / 'training').mkdir()
    for folder in ('images', 'v2.0'):
        (tmp_path / 'training' / folder).symlink_to(root / 'training' / folder)
    old, new = (build('mapillary', folder, 'train') for folder in (root, tmp_path))
    assert (old.layout, new.layout) == ('Mapillary Vistas v1.2', 'Mapillary Vistas v2.0')
    assert np.mean(old.samples[0].read_label() == new.samples[0].read_label()) > 0.99


@pytest.mark.parametrize(
    ('name', 'split', 'pattern', 'images'),
    [('bdd100k', 'train', '**/masks/train/*', 2), ('camvid', 'val', 'valannot/*', 101)],
)
def test_real_counts(name, split, pattern, images):
    labels = [(None, np.array(Image.open(path))) for path in real(name).glob(pattern)]
    if name == 'camvid':
        expected = count(labels)
    else:
        totals = sum(np.bincount(values.ravel(), minlength=256) for _, values in labels)
        expected = {**dict(zip(CLASSES, totals, strict=False)), 'ignored': totals[255]}
    found = survey(name, real(name), split)
    assert (found.images, found.pixels, found.problems) == (images, expected, [])


def test_tables_hold_the_published_mappings():
    official = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]
    assert ids_by_class('cityscapes') == {c: [i] for c, i in zip(CLASSES, official, strict=True)}
    assert ids_by_class('mapillary_v1.2', 'paper') == PAPER_MAPILLARY
    standard, paper = (LabelTable('idd', p, tuple(CLASSES)).by_name for p in ('standard', 'paper'))
    assert {
        name: (standard[name], paper[name]) for name in paper if standard[name] != paper[name]
    } == {
        'non-drivable fallback': (9, 255),
        'train': (16, 255),
        'animal': (255, 11),
        'polegroup': (255, 5),
        'fallback background': (255, 10),
    }


def test_the_wilddash_table_is_its_authors_policy():
    policy = json.loads((real('wilddash') / 'wd2_unified_label_policy.json').read_text())['mapping']
    squeezed = [name.replace(' ', '') for name in CLASSES]
    names = [row['cs_name'].replace(' ', '').replace('onrails', 'train') for row in policy[:81]]
    expected = [squeezed.index(name) if name in squeezed else 255 for name in names]
    assert list(LabelTable('wilddash', 'standard', tuple(CLASSES)).by_id.values()) == expected


@pytest.mark.parametrize(
    ('name', 'protocol', 'expected'),
    [
        ('cityscapes', 'standard', []),
        ('mapillary', 'paper', ['fence']),
        ('idd', 'paper', ['terrain', 'train']),
        ('camvid', 'standard', [name for name in CLASSES if name not in formats.NAMES]),
    ],
)
def test_classes_that_labels_cannot_contain(tmp_path, name, protocol, expected):
    write(name, tmp_path)
    assert build(name, tmp_path, protocol=protocol).metainfo['unlabelled_classes'] == expected


def test_the_paper_protocol_halves_mapillary(tmp_path):
    write('mapillary', tmp_path, frames=blocks(1))
    item = build('mapillary', tmp_path, protocol='paper')[0]
    expected = np.take(formats.TRAIN_IDS, blocks(1)[0][1])[::2, ::2]
    assert item['img'].shape[:2] == item['ori_shape'] == (32, 48)
    assert np.array_equal(item['gt_seg_map'], np.where(expected == 4, 255, expected))


def test_the_paper_protocol_ignores_acdcs_invalid_pixels(tmp_path):
    write('acdc', tmp_path)
    standard, paper = (
        build('acdc', tmp_path, protocol=p)[0]['gt_seg_map'] for p in ('standard', 'paper')
    )
    assert (standard[:8] != 255).any()
    assert (paper[:8] == 255).all()
    assert np.array_equal(paper[8:], standard[8:])


def test_acdc_by_condition_and_without_its_reference_views(tmp_path):
    pairs = write('acdc', tmp_path)
    for path in pairs[0]:
        other = str(path).replace('/val/', '/val_ref/').replace('_rgb_', '_rgb_ref_')
        formats.save(Image.open(path), tmp_path / other.replace('_gt_', '_gt_ref_'))
    assert [item['subset'] for item in map(build('acdc', tmp_path).__getitem__, range(3))] == [
        'fog',
        'fog',
        'night',
    ]
    assert survey('acdc', tmp_path).problems == []
    assert survey('acdc/night', tmp_path).pixels == count(blocks()[1:2])


def test_idd_polygons_follow_the_devkit(tmp_path):
    ((_, label),) = write('idd', tmp_path, frames=blocks(1))

    def box(name, right, **fields):
        return {'label': name, 'polygon': [[0, 0], [right, 0], [right, 63.0], [0, 63]], **fields}

    objects = [
        box('road', 59),
        box('cargroup', 39),
        box('license plate', 9),
        box('sky', 95, deleted=1),
        box('ground', 95),
        box('spaceship', 95),
        {'label': 'bus', 'polygon': []},
        {'label': 'bus', 'polygon': None},
        {'deleted': 1},
        {'label': 'bus', 'polygon': [[0, 0], [95, 63]]},
    ]
    label.write_text(json.dumps({'imgWidth': 96, 'imgHeight': 64, 'objects': objects}))
    found = survey('idd', tmp_path)
    assert {name: pixels // 64 for name, pixels in found.pixels.items() if pixels} == {
        'road': 20,
        'car': 30,
        'ignored': 46,
    }
    (problem,) = found.problems
    assert "'spaceship'" in problem


@pytest.mark.parametrize(
    'text',
    [
        'au0000_100000\nau0002_100000\n',
        '\ufeffau0000_100000\r\nau0002_100000\r\n\r\n',
        ' au0002_100000.jpg \nimages\\au0000_100000.jpg\nau0000_100000',
    ],
)
def test_wilddash_split_lists_as_people_save_them(tmp_path, text):
    write('wilddash', tmp_path)
    (tmp_path / 'random_split/validation.txt').write_bytes(text.encode())
    found = survey('wilddash', tmp_path)
    assert (found.pixels, found.problems) == (count(blocks()[::2]), [])


def test_wilddash_without_a_split_list_is_for_testing_only(tmp_path):
    write('wilddash', tmp_path)
    (tmp_path / 'random_split/validation.txt').unlink()
    (tmp_path / 'random_split').rmdir()
    assert 'every frame' in build('wilddash', tmp_path).layout
    with pytest.raises(FileNotFoundError, match=r'training\.txt'):
        build('wilddash', tmp_path, 'train')
    with pytest.raises(ValueError, match="paper's protocol"):
        build('wilddash', tmp_path, protocol='paper')


@pytest.mark.parametrize(
    'variant', ['cityscapes', 'mapillary', 'idd', 'bdd100k', 'wilddash', 'wilddash 1']
)
def test_litter_and_upper_case_extensions_make_no_difference(tmp_path, variant):
    for path in write(variant, tmp_path)[0]:
        for litter in (f'._{path.name}', '.DS_Store', 'Thumbs.db'):
            path.with_name(litter).write_bytes(b'\0\5\26\7')
        copy = tmp_path / '__MACOSX' / path.relative_to(tmp_path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(b'')
        path.rename(path.with_suffix(path.suffix.upper()))
    found = survey(variant.split()[0], tmp_path)
    assert (found.pixels, found.problems) == (count(blocks()), [])


@pytest.mark.parametrize('mode', ['RGB', 'RGBA', 'LA', 'I;16', 'P'])
def test_ids_saved_in_another_mode_read_the_same(tmp_path, mode):
    for _, label in write('cityscapes', tmp_path):
        Image.open(label).convert(mode).save(label)
    assert survey('cityscapes', tmp_path).pixels == count(blocks())


@pytest.mark.parametrize('orientation', [5, 6, 7, 8])
@pytest.mark.parametrize('label_is_turned', [False, True])
def test_a_quarter_turn_in_exif_keeps_image_and_label_aligned(
    tmp_path, orientation, label_is_turned
):
    values = blocks(1)[0][1]
    picture = Image.fromarray((20 * values).astype(np.uint8))
    ((image, label),) = write('camvid', tmp_path, frames=[(picture, values)])
    image.unlink()
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture.save(image.with_suffix('.jpg'), exif=exif, quality=100)
    if label_is_turned:
        Image.open(label).save(label, exif=exif)
        ImageOps.exif_transpose(Image.open(label)).save(label)
    item = build('camvid', tmp_path)[0]
    shown = np.rint(item['img'][..., 0] / 20).astype(int)
    assert shown.shape == (96, 64)
    assert np.array_equal(item['gt_seg_map'], np.take(formats.TRAIN_IDS, shown))


def test_a_subset_of_the_classes_maps_as_in_mmsegmentation(tmp_path):
    write('cityscapes train ids', tmp_path)
    metainfo = dict(classes=('sky', 'road', 'car'))
    folders = dict(img_path='leftImg8bit/val', seg_map_path='gtFine/val')
    stock = CityscapesDataset(
        data_root=str(tmp_path), data_prefix=folders, pipeline=PIPELINE, metainfo=metainfo
    )
    ours = build('cityscapes', tmp_path, metainfo=metainfo)
    assert np.array_equal(ours[1]['gt_seg_map'], stock[1]['gt_seg_map'])
