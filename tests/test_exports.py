"""The exports of labelling tools, and other arrangements, are read as they unpack."""

import base64
import io
import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mmseg_hyp import Predictor
from mmseg_hyp.data import checking
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.workflows.check import survey
from tests.folders import TREE, ids, photo, save, score, train, write_folder
from tests.helpers import real

NAMES = ['background', 'apple', 'pear']
FRAMES = {'train': {'a.b c': ids(0), 'd': ids(1)}, 'val': {'e': ids(2)}}


def frames():
    return [(split, *item) for split, named in FRAMES.items() for item in named.items()]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def blocks(mask):
    """The id and the left, top, right and bottom edge of each block that is not background."""
    corners = itertools.product(range(0, 48, 16), range(0, 64, 16))
    return [(int(mask[y, x]), x, y, x + 16, y + 16) for y, x in corners if mask[y, x]]


def voc(root, colours=False):
    for _, name, mask in frames():
        save(photo(mask), root / f'JPEGImages/clip/{name}.jpg')
        indexed = Image.fromarray(mask)
        indexed.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
        save(photo(mask) if colours else indexed, root / f'SegmentationClass/clip/{name}.png')
    for split, named in FRAMES.items():
        lines = ''.join(f'clip/{name}\r\n' for name in named)
        write_text(root / f'ImageSets/Segmentation/{split}.txt', lines)


def cvat(root):
    voc(root, colours=True)
    lines = '# label:color_rgb:parts:actions\nbackground:20,20,20::\npear:30,220,30::\n'
    write_text(root / 'labelmap.txt', lines + 'apple:220,30,30::\n')


def roboflow(root):
    for split, name, mask in frames():
        folder = root / split.replace('val', 'valid')
        save(photo(mask), folder / f'{name}_jpg.rf.9c1.jpg')
        save(np.uint8([0, 2, 1])[mask], folder / f'{name}_jpg.rf.9c1_mask.png')
        write_text(folder / '_classes.csv', 'Pixel Value, Class\n0, background\n1, pear\n2, apple')


def coco(root, encode, path='annotations/instances_{}2017.json', images='{}2017'):
    categories = [
        {'id': 0, 'name': 'orchard', 'supercategory': 'none'},
        {'id': 7, 'name': 'apple', 'supercategory': 'red fruit'},
        {'id': 14, 'name': 'pear', 'supercategory': 'green fruit'},
    ]
    for split, named in FRAMES.items():
        document = {'categories': categories, 'images': [], 'annotations': []}
        for number, (name, mask) in enumerate(named.items()):
            save(photo(mask), root / images.format(split) / f'{name}.jpg')
            entry = {'id': number, 'file_name': f'{name}.jpg', 'height': 48, 'width': 64}
            document['images'].append(entry)
            document['annotations'] += [
                {'image_id': number, 'category_id': 7 * value, 'segmentation': segmentation}
                for value, segmentation in encode(mask)
            ]
        write_text(root / path.format(split), json.dumps(document))


def polygons(mask):
    return [(k, [[x0, y0, x1, y0, x1, y1, x0, y1]]) for k, x0, y0, x1, y1 in blocks(mask)]


def run_lengths(mask):
    """A pear covers everything but the background, and the apples then cover the pear."""
    for value, inside in ((2, mask > 0), (1, mask == 1)):
        counts = [len(list(run)) for _, run in itertools.groupby(inside.T.ravel())]
        yield value, {'size': [48, 64], 'counts': [0] * int(inside[0, 0]) + counts}


def labelme(root):
    stream = io.BytesIO()
    Image.fromarray(np.ones((16, 16), np.uint8)).save(stream, 'png')
    for split, name, mask in frames():
        save(photo(mask), root / split / f'{name}.jpg')
        shapes = []
        for number, (value, left, top, right, bottom) in enumerate(blocks(mask)):
            kind = ('polygon', 'rectangle', 'mask')[number % 3]
            points = [[left, top], [right - 1, top], [right - 1, bottom - 1], [left, bottom - 1]]
            shape = {'label': NAMES[value], 'shape_type': kind}
            shape['points'] = points if kind == 'polygon' else points[::2]
            shapes.append({**shape, 'mask': base64.b64encode(stream.getvalue()).decode()})
        document = {'shapes': shapes, 'imageHeight': 48, 'imageWidth': 64}
        document['imagePath'] = f'..\\{name}.jpg'
        write_text(root / split / f'labels/{name}.json', json.dumps(document))


def by_patterns(root):
    for split, name, mask in frames():
        save(photo(mask), root / split / f'ulm/{name}_image.PNG')
        save(mask, root / 'gt' / split / f'ulm/{name}-ids.png')
    text = 'images: {split}/*/*_image.png\nmasks: gt\\{split}\\*\\*-ids.png  # ours\n'
    write_text(root / 'layout.yaml', text)


FORMATS = {
    'voc': voc,
    'cvat': cvat,
    'roboflow': roboflow,
    'coco polygons': lambda root: coco(root, polygons),
    'coco runs': lambda root: coco(root, run_lengths, images='images/{}2017'),
    'roboflow coco': lambda root: coco(root, polygons, '{}/_annotations.coco.json', '{}'),
    'labelme': labelme,
    'patterns': by_patterns,
}


@pytest.mark.parametrize('wrapper', ['', 'export/v1'])
@pytest.mark.parametrize('kind', FORMATS)
def test_every_format_gives_the_labels_that_were_drawn(tmp_path, kind, wrapper):
    FORMATS[kind](tmp_path / wrapper)
    (tmp_path / 'hierarchy.yaml').write_text(TREE)
    before = sorted(tmp_path.rglob('*'))
    for split, named in FRAMES.items():
        assert survey('folder', tmp_path, split).problems == []
        labels = [sample.read_label() for sample in Folder(tmp_path, split).samples]
        assert np.array_equal(labels, list(named.values()))
    assert sorted(tmp_path.rglob('*')) == before


@pytest.mark.parametrize('kind', ['cvat', 'roboflow', 'coco polygons', 'labelme'])
def test_the_background_is_a_class_only_if_the_hierarchy_has_it(tmp_path, kind):
    FORMATS[kind](tmp_path)
    (tmp_path / 'hierarchy.yaml').write_text('fruit: [pear, Apple]')
    found = survey('folder', tmp_path, 'val')
    assert found.pixels == {'pear': 1024, 'Apple': 1024, 'ignored': 1024}
    assert 'are ignored' in found.notes[0]
    (tmp_path / 'hierarchy.yaml').write_text('fruit: [pear, plum]')
    assert "'apple'" in survey('folder', tmp_path, 'val').problems[0]


def test_coco_brings_its_own_groups(tmp_path):
    coco(tmp_path, polygons)
    assert Folder(tmp_path, 'val').classes.hierarchy.levels == (
        ('background', 'apple', 'pear'),
        ('background', 'red fruit', 'green fruit'),
    )


def test_without_a_hierarchy_a_model_has_one_level(tmp_path, caplog):
    labelme(root := tmp_path / 'data')
    assert train(root, tmp_path / 'run') == 0
    assert 'To add groups' in caplog.text
    levels = score(tmp_path / 'run', tmp_path, '--data-root', root)['folder']['levels']
    assert {name: level['classes'] for name, level in levels.items()} == {'L0': NAMES}
    assert Predictor(tmp_path / 'run')(root / 'val/e.jpg').labels.shape == (1, 48, 64)


def test_a_box_without_a_segmentation_is_refused(tmp_path):
    coco(tmp_path, lambda mask: [(1, []), (2, [])])
    assert "only a box for a 'apple' in e.jpg" in survey('folder', tmp_path, 'val').problems[0]


def edit_json(path, edit):
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize(
    ('edit', 'cause'),
    [
        (lambda coco: coco['categories'][2].update(id=7), "id 7 to both 'apple' and 'pear'"),
        (lambda coco: coco['categories'][1].update(name=None), 'no name for the category 7'),
        (lambda coco: coco['images'][0].pop('width'), "lacks the field 'width'"),
        (
            lambda coco: coco['annotations'][0].update(segmentation=[[0, 0, 0.5, 0, 0.5, 0.5]]),
            'coordinates from 0 to 1',
        ),
    ],
)
def test_a_mistake_in_a_coco_file_is_named(tmp_path, edit, cause):
    coco(tmp_path, polygons)
    edit_json(tmp_path / 'annotations/instances_val2017.json', edit)
    assert cause in survey('folder', tmp_path, 'val').problems[0]


def test_a_labelme_point_must_be_a_number(tmp_path):
    labelme(tmp_path)
    points = [[0, 0], [9, float('nan')], [9, 9]]
    edit_json(tmp_path / 'val/labels/e.json', lambda file: file['shapes'][0].update(points=points))
    assert 'not a number' in survey('folder', tmp_path, 'val').problems[0]


def test_an_image_in_the_train_and_the_val_list_is_refused(tmp_path):
    cvat(tmp_path)
    write_text(tmp_path / 'ImageSets/Segmentation/val.txt', 'clip/e\nclip/d\n')
    assert 'both list clip/d' in survey('folder', tmp_path, 'val').problems[0]


def test_a_class_name_is_not_cut_at_its_comma(tmp_path):
    roboflow(tmp_path)
    write_text(tmp_path / 'valid/_classes.csv', 'Pixel Value, Class\n0, background\n1, pear, ripe')
    assert 'double quotes' in survey('folder', tmp_path, 'val').problems[0]


@pytest.mark.parametrize(('group', 'levels'), [('fruit', 2), ('orchard', 1)])
def test_one_supercategory_is_a_group_unless_it_is_a_category_too(tmp_path, group, levels):
    def regroup(document):
        for category in document['categories'][1:]:
            category['supercategory'] = group

    coco(tmp_path, polygons)
    for path in tmp_path.glob('annotations/*.json'):
        edit_json(path, regroup)
    assert len(Folder(tmp_path, 'val').classes.hierarchy.levels) == levels


def test_an_export_with_one_split_is_divided_and_augmented_copies_stay_together(tmp_path):
    for number, copy in itertools.product(range(40), 'ab'):
        save(photo(ids(0)), tmp_path / f'train/{number}_jpg.rf.{copy}.jpg')
        save(ids(0), tmp_path / f'train/{number}_jpg.rf.{copy}_mask.png')
    write_text(tmp_path / 'train/_classes.csv', 'Pixel Value, Class\n0, a\n1, b\n2, c')
    sources = [
        {sample.image.name.partition('_')[0] for sample in Folder(tmp_path, split).samples}
        for split in ('train', 'val', 'test')
    ]
    assert sum(map(len, sources)) == len(set.union(*sources)) == 40


def test_nested_files_are_found_and_every_other_file_is_named(tmp_path):
    write_folder(tmp_path)
    for kind in ('images', 'masks'):
        (tmp_path / kind / 'train/a/b').mkdir(parents=True)
        (tmp_path / kind / 'train/0.png').rename(tmp_path / kind / 'train/a/b/0.png')
    (tmp_path / 'images/train/a/loop').symlink_to(tmp_path / 'images/train')
    strays = ['images/train/1.jpg', 'images/train/x.gif', 'images/spare/y.png', 'masks/train/z.jpg']
    for name in strays:
        save(ids(0), tmp_path / name)
    found = survey('folder', tmp_path, 'train')
    assert found.images == 3
    assert {line.split(': ')[0] for line in found.problems} == {str(tmp_path / s) for s in strays}


def test_only_changed_files_are_read_again(tmp_path, monkeypatch):
    write_folder(tmp_path, count=70)  # enough for several processes
    first = survey('folder', tmp_path, 'train')
    assert first.pixels == {**dict.fromkeys(NAMES, 70 * 1024), 'ignored': 0}
    read, inspect = [], checking.inspect_image
    monkeypatch.setattr(checking, 'inspect_image', lambda path: read.append(path) or inspect(path))
    assert (survey('folder', tmp_path, 'train'), read) == (first, [])
    save(ids(0) + 1, tmp_path / 'masks/train/5.png')
    assert 'lacks (3)' in survey('folder', tmp_path, 'train').problems[0]
    assert read == [tmp_path / 'images/train/5.png']


def test_bdd100k_as_it_downloads_today(tmp_path):
    source = real('bdd100k')
    for mask in source.glob('**/masks/train/*.png'):
        (image,) = source.glob(f'**/{mask.stem}.jpg')
        save(Image.open(mask), tmp_path / f'bdd100k_seg_maps/labels/train/{mask.stem}_train_id.png')
        (folder := tmp_path / 'bdd100k_images_10k/10k/train').mkdir(parents=True, exist_ok=True)
        shutil.copy(image, folder)
    assert survey('bdd100k', tmp_path, 'train').pixels == survey('bdd100k', source, 'train').pixels
