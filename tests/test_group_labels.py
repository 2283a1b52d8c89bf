"""Masks that name groups: how they are read, trained on, scored and calibrated with."""

import csv
import json
import re

import numpy as np
import pytest
import torch
from mmseg.apis import inference_model, init_model
from mmseg.registry import DATASETS

from benchmarks import group_labels as benchmark
from mmseg_hyp import Predictor
from mmseg_hyp.tasks.segmentation.datasets.catalogue import CamVid
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.workflows.check import survey
from tests import formats
from tests.folders import NETWORK, ids, save, write_folder
from tests.helpers import CLASSES, REPOSITORY, TINY, command, results_in
from tests.test_exports import FORMATS, FRAMES

TREE = 'ground: [road, grass]\nbuilding: [building, tower]\nvehicle: [car, bus]\n'
LEAVES = ['road', 'grass', 'building', 'tower', 'car', 'bus']
GROUPS = ['ground', 'building', 'vehicle']
COLOURS = np.uint8(
    [(20, 20, 20), (30, 220, 30), (220, 30, 30), (220, 220, 30), (30, 30, 220), (30, 220, 220)]
)
#: What the masks of each folder call the six kinds of block. A blank is ignored.
FINE, COARSE = LEAVES, [group for group in GROUPS for _ in range(2)]
MIXED = [*LEAVES[:4], 'vehicle', 'vehicle']
SMALL = [setting for setting in NETWORK if 'pipeline' not in setting]


def folder(root, names, tree=None, first=0, count=3):
    """Images of six kinds of block, in ids that differ from folder to folder."""
    values = np.roll(np.arange(6, dtype=np.uint8) * 7, first // 1000)
    write_folder(
        root,
        lambda kinds, path: save(COLOURS[kinds], path.with_suffix('.png')),
        lambda kinds, path: save(values[kinds], path.with_suffix('.png')),
        6,
        tree,
        first,
        count,
    )
    rows = ''.join(f'{value},{name}\n' for value, name in zip(values, names, strict=True))
    (root / 'class_ids.csv').write_text(f'id,name\n{rows}')
    return root


def labels_of_kinds(dataset):
    """The label that each kind of block gets in the first training image of a folder."""
    labels = dataset.samples[0].read_label()
    return [np.unique(labels[ids(0, 6) == kind]).item() for kind in range(6)]


def joined(path, *members, base='configs/own/flat_euc_r18.py', val=None):
    """Write a config that trains on several datasets, and scores the first folder or ``val``."""
    members = [
        member if isinstance(member, dict) else {'type': 'Folder', 'data_root': str(member)}
        for member in members
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"""
_base_ = {str(REPOSITORY / base)!r}
parts = [dict(part, pipeline=_base_.test_pipeline) for part in {members!r}]
train_dataloader = dict(dataset=dict(_delete_=True, type='ConcatDataset', datasets=parts))
val_dataloader = dict(dataset=dict(data_root={str(val or members[0]['data_root'])!r}))
test_dataloader = val_dataloader
""")
    return path


def fit(config, work_dir, *flags, steps=2):
    settings = [*SMALL, f'train_cfg.max_iters={steps}', 'randomness.seed=0']
    return command('train', config, '--work-dir', work_dir, *flags, *settings)


def test_a_table_may_name_groups_beside_classes(tmp_path):
    dataset = Folder(folder(tmp_path, ['grass', 'road', *MIXED[2:]], TREE), 'train')
    assert dataset.metainfo['classes'] == ('grass', 'road', 'building', 'tower', 'car', 'bus')
    assert dataset.metainfo['group_labels'] == [[8, 'vehicle', 1, [4, 5]]]
    assert dataset.metainfo['unlabelled_classes'] == ['car', 'bus']
    assert labels_of_kinds(dataset) == [0, 1, 2, 3, 8, 8]
    assert 'read as classes, although groups have the same names: building' in dataset.notes[0]


@pytest.mark.parametrize(
    ('names', 'groups'),
    [
        (['ground', 'Building', 'vehicle'], ['ground', 'building', 'vehicle']),
        (['building', 'vehicle'], ['building', 'vehicle']),
        (['building', 'car'], ['building', 'car']),
        (['building', 'car', 'road'], []),
        (['building', 'vehicle', 'road'], ['vehicle']),
        (['sky', 'water'], []),
        (['sky', 'vehicle'], ['vehicle', 'sky']),
    ],
)
def test_a_shared_name_is_the_class_unless_all_names_are_on_one_level(tmp_path, names, groups):
    tree = TREE.replace('car', 'truck') + 'car: [car, van]\nsky: [sky]\nwater: [water]\n'
    dataset = Folder(folder(tmp_path, (names * 3)[:6], tree), 'train')
    assert {name for _, name, *_ in dataset.metainfo['group_labels']} == set(groups)


def test_labels_may_be_on_three_levels(tmp_path):
    tree = 'still: {ground: [road, grass], wall: [brick, glass]}\nmoving: {vehicle: [car, bus]}'
    names = ['road', 'ground', 'still', 'moving', 'vehicle', '']
    dataset = Folder(folder(tmp_path, names, tree), 'train')
    assert labels_of_kinds(dataset) == [0, 6, 9, 10, 8, 255]
    assert dataset.metainfo['group_labels'] == [
        [6, 'ground', 1, [0, 1]],
        [8, 'vehicle', 1, [4, 5]],
        [9, 'still', 2, [0, 1, 2, 3]],
        [10, 'moving', 2, [4, 5]],
    ]


@pytest.mark.parametrize('kind', ['voc', 'cvat', 'roboflow', 'coco polygons', 'labelme'])
def test_an_export_may_name_a_group(tmp_path, kind):
    FORMATS[kind](tmp_path)
    if kind == 'voc':
        (tmp_path / 'class_names.txt').write_text('background\napple\npear\n')
    (tmp_path / 'hierarchy.yaml').write_text(
        'rest: [background]\napple: [gala, fuji]\nsoft: [pear, plum]'
    )
    dataset = Folder(tmp_path, 'val')
    assert dataset.metainfo['group_labels'] == [[6, 'apple', 1, [1, 2]]]
    assert np.array_equal(dataset.samples[0].read_label(), np.uint8([0, 6, 3])[FRAMES['val']['e']])


@pytest.mark.parametrize('kind', ['coco polygons', 'labelme'])
def test_the_pixels_under_no_shape_do_not_make_shapes_finer(tmp_path, kind):
    FORMATS[kind](tmp_path)
    (tmp_path / 'hierarchy.yaml').write_text(
        'rest: [background]\napple: [apple, crab]\npear: [pear, nashi]'
    )
    pixels = survey('folder', tmp_path, 'val').pixels
    counted = {name: count for name, count in pixels.items() if count}
    assert counted == {'background': 1024, 'apple (group)': 1024, 'pear (group)': 1024}


def test_bad_labelme_files_are_all_listed_among_group_labels(tmp_path):
    FORMATS['labelme'](tmp_path)
    (tmp_path / 'hierarchy.yaml').write_text('apple: [gala, fuji]\nsoft: [quince, plum]')
    (tmp_path / 'train/d.json').write_text('{"shapes": [')
    problems = '\n'.join(survey('folder', tmp_path, 'train').problems)
    assert 'd.json' in problems and "shapes called 'pear', which" in problems


def test_the_check_counts_each_group(tmp_path, capsys):
    folder(tmp_path, ['road', '', *MIXED[2:]], TREE)
    assert command('check_dataset', 'folder', tmp_path, '--split', 'val', '--json') == 0
    # Three images have two blocks of 16 x 16 pixels of each kind.
    assert json.loads(capsys.readouterr().out)['pixels'] == {
        **dict.fromkeys(['road', 'building', 'tower', 'ignored'], 1536),
        **dict.fromkeys(['grass', 'car', 'bus'], 0),
        'vehicle (group)': 3072,
    }


@pytest.mark.parametrize(
    ('names', 'tree', 'message'),
    [
        ([*LEAVES[:5], 'vehicel'], TREE, "'vehicel' (did you mean 'vehicle'?)"),
        (['vehicle'] * 6, TREE, "only one group, 'vehicle'"),
        (['a', 'x'] * 3, 'x: {x: [a, b], y: [c]}\nz: {w: [d]}', "'x' is ambiguous"),
        (
            ['g0', 'g100'] * 3,
            ''.join(f'g{n}: [a{n}, b{n}]\n' for n in range(101)),
            'only the first 254 classes and groups',
        ),
    ],
    ids=['misspelled', 'alone', 'ambiguous', 'too many'],
)
def test_a_mistake_with_a_group_is_named(tmp_path, names, tree, message):
    assert message in survey('folder', folder(tmp_path, names, tree), 'train').problems[0]


def test_a_group_is_ignored_if_the_config_leaves_out_one_of_its_classes(tmp_path):
    chosen = {'classes': ['car', 'bus', 'building', 'road', 'grass']}
    dataset = Folder(folder(tmp_path, COARSE, TREE), 'train', metainfo=chosen)
    assert labels_of_kinds(dataset) == [5, 5, 255, 255, 7, 7]
    assert dataset.metainfo['group_labels'] == [[5, 'ground', 1, [3, 4]], [7, 'vehicle', 1, [0, 1]]]


@pytest.mark.parametrize('method', ['flat_euc', 'flat_hyp', 'hssn'])
def test_every_head_learns_a_group_that_no_class_label_shows(tmp_path, method):
    fine = folder(tmp_path / 'fine', [*LEAVES[:4], '', ''], TREE, count=8)
    coarse = folder(tmp_path / 'coarse', COARSE, first=1000, count=8)
    config = joined(tmp_path / 'config.py', fine, coarse, base=f'configs/own/{method}_r18.py')
    assert fit(config, tmp_path / 'run', steps=100) == 0
    predictor = Predictor(tmp_path / 'run')
    assert predictor.hierarchy.levels == (tuple(LEAVES), tuple(GROUPS))
    kinds = ids(100, 6)
    classes, groups = predictor(fine / 'images/val/0.png').labels
    assert (groups[kinds >= 4] == 2).mean() > 0.8
    assert (classes == kinds)[kinds < 4].mean() > 0.7


@pytest.mark.parametrize('order', [1, -1])
def test_a_published_dataset_and_a_folder_train_and_resume_together(tmp_path, streets, order):
    coarse = folder(tmp_path / 'coarse', ['flat', 'nature', 'sky', 'human', 'vehicle', ''])
    members = [{'type': 'Cityscapes', 'data_root': str(streets)}, coarse][::order]
    config = joined(tmp_path / 'source/config.py', *members, base=TINY, val=streets)
    flags = ['--work-dir', tmp_path, '--cfg-options', 'train_dataloader.batch_sampler.total=1']
    flags += ['model.data_preprocessor.size=(64,64)']
    assert command('train', config, *flags, 'train_cfg.max_iters=9') == 0
    assert command('train', config, '--resume', *flags, 'train_cfg.max_iters=10') == 0
    meta = torch.load(tmp_path / 'iter_10.pth', weights_only=False)['meta']['dataset_meta']
    assert list(meta['classes']) == CLASSES and not meta['unlabelled_classes']
    groups = {
        name: [CLASSES[leaf] for leaf in leaves] for _, name, _, leaves in meta['group_labels']
    }
    assert groups['human'] == ['person', 'rider'] and len(groups) == 5


def test_joined_datasets_have_the_groups_of_all_and_follow_their_members_sizes(tmp_path):
    first = Folder(folder(tmp_path / 'a', MIXED, TREE), 'train')
    second = Folder(folder(tmp_path / 'b', [*LEAVES[:5], 'ground'], TREE), 'train')
    both = DATASETS.build({'type': 'MergedDataset', 'datasets': [first, second]})
    assert [row[1] for row in both.metainfo['group_labels']] == ['ground', 'vehicle']
    assert both.metainfo['unlabelled_classes'] == ['bus']
    first.get_subset_([2])
    paths = [both.get_data_info(index)['img_path'] for index in range(len(both))]
    names = ['a/images/train/2.png', *(f'b/images/train/{number}.png' for number in range(3))]
    assert paths == [str(tmp_path / name) for name in names]


@pytest.mark.parametrize(
    ('names', 'tree', 'message'),
    [
        (MIXED, 'ground: [road, grass]\nb: [building]\nvehicle: [tower, car, bus]', 'clashes'),
        (MIXED, 'a: [road, grass, building]\nvehicle: [tower, car]', "'tower' in 'vehicle'"),
        ([*LEAVES[:5], 'tram'], None, r"lacks the classes 'tram'.*takes its classes from .*first"),
    ],
)
def test_folders_that_disagree_are_refused(tmp_path, capsys, names, tree, message):
    first, second = folder(tmp_path / 'first', MIXED, TREE), folder(tmp_path / 'b', names, tree)
    assert fit(joined(tmp_path / 'config.py', first, second), tmp_path / 'run') == 1
    assert re.search(message, capsys.readouterr().err)


def test_a_training_fixes_the_ids_of_every_folder_with_their_groups(tmp_path):
    first, second = folder(tmp_path / 'a', FINE, TREE), folder(tmp_path / 'b', MIXED, TREE, 1)
    assert fit(joined(tmp_path / 'config.py', first, second), tmp_path / 'run') == 0
    (second / 'class_ids.csv').unlink()
    assert survey('folder', second, 'val').pixels['vehicle (group)'] == 3072
    (second / 'hierarchy.yaml').write_text(TREE.replace('vehicle', 'traffic'))
    assert 'Write class_ids.csv there' in survey('folder', second, 'val').problems[0]


def test_one_data_root_cannot_stand_for_two_folders(tmp_path, capsys):
    config = joined(tmp_path / 'config.py', tmp_path / 'a', tmp_path / 'b')
    assert fit(config, tmp_path, '--data-root', tmp_path) == 1
    assert 'name each folder in the config' in capsys.readouterr().err


@pytest.fixture(scope='module')
def run(tmp_path_factory):
    """A half-trained model with its config, and the same images labelled at three depths."""
    root = tmp_path_factory.mktemp('depths')
    folder(root / 'fine', FINE, TREE, count=6)
    for name, names in (('mixed', MIXED), ('coarse', COARSE)):
        folder(root / name, names, count=6)
    assert fit(joined(root / 'source/config.py', root / 'fine'), root, steps=25) == 0
    return root


def score(run, out, *names, checkpoint=None, more=()):
    domains = [f'{name}={run / name}' for name in names]
    flags = ['--work-dir', out, '--domains', *domains, *SMALL, *more]
    return command('test', run / 'config.py', checkpoint or run, *flags)


def confusion(truth, predicted, size):
    return np.bincount(truth.ravel() * size + predicted.ravel(), minlength=size**2).reshape(
        size, -1
    )


def test_a_group_pixel_counts_on_its_level_and_not_below(run, tmp_path):
    assert score(run, tmp_path, 'fine', 'mixed', 'coarse') == 0
    domains, predictor = results_in(tmp_path)['domains'], Predictor(run)
    kinds = np.stack([ids(100 + number, 6) for number in range(6)])
    classes, groups = np.stack(
        [predictor(run / f'fine/images/val/{number}.png').labels for number in range(6)], 1
    )
    upper = confusion(kinds // 2, groups, 3)
    assert 0 < upper.trace() < upper.sum()
    for domain in domains.values():
        assert domain['levels']['L1']['confusion'] == upper.tolist()
        assert domain['metrics']['L1/ECE'] == pytest.approx(domains['fine']['metrics']['L1/ECE'])
    lower = confusion(kinds[kinds < 4], classes[kinds < 4], 6)
    assert domains['mixed']['levels']['L0']['confusion'] == lower.tolist()
    ious = lower.diagonal()[:4] / (lower.sum(0) + lower.sum(1) - lower.diagonal())[:4]
    assert domains['mixed']['metrics']['L0/mIoU'] == pytest.approx(100 * ious.mean())


@pytest.mark.parametrize('names', [['coarse'], ['coarse', 'fine']])
def test_a_domain_of_groups_has_no_level_0_figures_anywhere(run, tmp_path, capsys, names):
    assert score(run, tmp_path, *names, more=['--show-dir', tmp_path / 'drawn']) == 0
    domain = results_in(tmp_path)['domains']['coarse']
    assert list(domain['levels']) == ['L1'] and 'curves' not in domain
    assert {key[:2] for key in domain['metrics']} == {'L1'}
    assert all(list(image['levels']) == ['L1'] for image in domain['worst'])
    printed = capsys.readouterr().out
    assert set(re.findall(r'\| coarse +\| +6 \| +(L\d)', printed)) == {'L1'}
    for text in (printed, page := (tmp_path / 'report.html').read_text()):
        assert 'nothing below L1 is scored' in text
    assert f'{domain["metrics"]["L1/mIoU"]:.2f}' in page and not re.search(r'\bnan\b', page)
    assert ('Level 0' in page.replace('Level 0 is the classes', '')) == ('fine' in names)
    lines = (tmp_path / 'tables.md').read_text().splitlines()
    row = [line for line in lines if line.startswith('| coarse')][-1]
    cells = [cell.strip(' *') for cell in row.split('|')[3:-1]]
    assert cells[0] == f'{domain["metrics"]["L1/mIoU"]:.2f}'
    assert cells[3:] == (['-'] * 3 if 'fine' in names else [])
    for path in tmp_path.glob('*.csv'):
        for row in csv.DictReader(path.read_text().splitlines()):
            assert row['domain'] == 'fine' or (row.get('level') != 'L0' and not row.get('L0/mIoU'))


def test_the_stock_metric_is_refused_only_where_it_would_meet_a_group(run, tmp_path, capsys):
    config = tmp_path / 'stock.py'
    config.write_text(
        f'_base_ = {str(run / "config.py")!r}\n'
        "val_evaluator = test_evaluator = dict(_delete_=True, type='IoUMetric')"
    )
    flags = [config, run, '--work-dir', tmp_path, *SMALL]
    assert command('test', *flags, '--domains', f'mixed={run / "mixed"}') == 1
    assert 'group labels (vehicle), which IoUMetric would count' in capsys.readouterr().err
    val = f'val_dataloader.dataset.data_root={run / "mixed"}'
    assert command('train', config, '--work-dir', tmp_path, *SMALL, val) == 1
    assert 'val has group labels' in capsys.readouterr().err

    unused = folder(tmp_path / 'unused', FINE)
    with (unused / 'class_ids.csv').open('a') as table:
        table.write('99,vehicle\n')
    assert command('test', *flags, '--domains', f'unused={unused}') == 0
    out = ['--out', tmp_path / 'out.pth', '--domain', f'mixed={run / "mixed"}']
    assert command('calibrate', config, run, *out, *SMALL) == 0


def calibrate(run, name, out, *flags):
    domain = ['--domain', f'{name}={run / name}', '--all-images']
    return command('calibrate', run / 'config.py', run, '--out', out, *domain, *flags, *SMALL)


@pytest.mark.parametrize('name', ['mixed', 'coarse'])
def test_the_temperature_makes_the_groups_most_likely(run, tmp_path, capsys, name):
    assert calibrate(run, name, tmp_path / 'out.pth') == 0
    printed = capsys.readouterr().out
    assert re.findall(r'\| (L\d) ', printed) == (['L0', 'L1'] if name == 'mixed' else ['L1'])
    model, likelihoods = init_model(str(run / 'config.py'), str(run / 'iter_25.pth'), 'cpu'), []
    temperatures = np.geomspace(0.05, 5, 400)
    for number in range(6):
        kinds = ids(100 + number, 6)
        logits = inference_model(
            model, str(run / f'fine/images/val/{number}.png')
        ).seg_logits.data.numpy()
        names = np.array(MIXED if name == 'mixed' else COARSE)
        allowed = names[:, None, None] == names[kinds]
        weights = np.exp((logits - logits.max(0)) / temperatures[:, None, None, None])
        likelihoods.append(np.log((weights * allowed).sum(1) / weights.sum(1)).sum((1, 2)))
    fitted = float(re.search(r'Temperature ([\d.]+)', printed)[1])
    assert fitted == pytest.approx(temperatures[sum(likelihoods).argmax()], rel=0.02)


def test_back_off_needs_some_class_labels_in_each_group(run, tmp_path, capsys):
    plain = ['--confidence', 0, '--one-temperature']
    assert calibrate(run, 'coarse', tmp_path / 'out.pth', '--accuracy', 99.9, *plain) == 1
    assert 'never tell which class a pixel of ground, building, vehicle' in capsys.readouterr().err

    # Each image is there twice, so the class labels tell exactly how the group labels fare.
    both = folder(run / 'both', FINE, TREE, count=6)
    for number in range(6):
        kinds = ids(100 + number, 6)
        save(COLOURS[kinds], both / f'images/val/copy{number}.png')
        save(np.uint8([0, 7, 14, 21, 52, 52])[kinds], both / f'masks/val/copy{number}.png')
    with (both / 'class_ids.csv').open('a') as table:
        table.write('52,vehicle\n')
    assert survey('folder', both, 'val').pixels['vehicle (group)'] == 6 * 4 * 256
    fits = []
    for name in ('fine', 'both'):
        assert calibrate(run, name, tmp_path / f'{name}.pth', '--accuracy', 90, *plain) == 0
        found = re.search(r'Back-off at ([\d.]+): accuracy ([\d.]+)', capsys.readouterr().out)
        fits.append([float(number) for number in found.groups()])
    assert fits[0][0] > 0.2 and fits[1] == pytest.approx(fits[0], abs=0.05)


def test_the_benchmark_hides_the_classes_of_all_but_a_tenth(tmp_path):
    formats.write('camvid', tmp_path / 'camvid', 'train', formats.blocks(21))
    camvid = CamVid(tmp_path / 'camvid', 'train')
    benchmark.write_group_folder(camvid, tmp_path / 'groups')
    settings = {'type': 'CamVid', 'data_root': str(camvid.root), 'split': 'train'}
    data = benchmark.training_data('groups', 1, settings, 21, tmp_path / 'groups', 9)
    classes = DATASETS.build(data['datasets'][0]['dataset'])
    groups = DATASETS.build({**data['datasets'][1], 'hierarchy': 'cityscapes'})
    assert len(classes) == 2 and sorted(classes.data_list + groups.data_list) == camvid.data_list
    assert sorted(groups.metainfo['unlabelled_classes']) == sorted(CLASSES)
    fine, coarse = (dataset.samples[0].read_label() for dataset in (camvid, groups))
    assert {groups.label_names[value] for value in coarse[np.isin(fine, (11, 12))]} == {'human'}


def test_the_benchmark_gives_the_share_of_the_gap():
    seeds = {'tenth': (39, 40, 41), 'groups': (44, 46, 48), 'all': (48, 48, 48)}
    runs = {key: [{'L0/mIoU': score, 'L1/mIoU': 70} for score in row] for key, row in seeds.items()}
    rows = [line.split('|')[2:4] for line in benchmark.summary(runs).splitlines()]
    assert [cell.strip() for cell in rows[3] + rows[5]] == [
        *('46.00 ± 2.00', '70.00 ± 0.00'),
        *('75%', 'no gap'),
    ]
