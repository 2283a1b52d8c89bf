import json
import shutil

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.stereo import check_sizes, read_disparity
from mmseg_hyp.tasks.stereo import checks
from tests.helpers import NARROW, command, options, real, results_in
from tests.test_stereo_data import KNOWN, VALUES, load
from tests.test_view_checks import textured_pair

PLAIN = ('left/{}.png', 'right/{}.png', 'disparity/{}.pfm')


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == '.npy':
        np.save(path, values)
    elif path.suffix == '.npz':
        np.savez_compressed(path, values)
    elif path.suffix == '.png' and values.dtype.kind == 'f':
        Image.fromarray(np.uint16(np.nan_to_num(256 * values, posinf=0).round())).save(path)
    else:
        Image.fromarray(values).save(path)
    return path


def write(root, patterns=PLAIN, names=('a1', 'b2'), size=(120, 240)):
    for seed, name in enumerate(names):
        for pattern, values in zip(patterns, textured_pair(seed, *size), strict=True):
            save(root / pattern.format(name), values)
    return root


def lefts(dataset):
    return [dataset.get_data_info(i)['pair'].left.name for i in range(len(dataset))]


def check(capsys, *arguments):
    capsys.readouterr()
    status = command('check_dataset', *arguments, '--json')
    found = json.loads(capsys.readouterr().out)
    assert status == bool(found['problems'])
    return found


@pytest.mark.parametrize('suffix', ['pfm', 'png', 'tif', 'npy', 'npz'])
def test_every_type_of_file_reads_alike(tmp_path, suffix):
    path = save(tmp_path / f'd.{suffix}', VALUES)
    np.testing.assert_array_equal(read_disparity(path), KNOWN, strict=True)
    check_sizes(path, save(tmp_path / 'view.png', np.zeros((2, 3), np.uint8)))


@pytest.mark.parametrize(
    'values', [VALUES[None], VALUES[..., None], -VALUES, VALUES.astype('>f8'), VALUES.T.copy().T]
)
def test_every_form_of_array_reads_alike(tmp_path, values):
    found = read_disparity(save(tmp_path / 'd.npy', values))
    np.testing.assert_array_equal(found, KNOWN, strict=True)
    assert found.flags.c_contiguous


def test_arrays_that_need_a_guess_are_refused(tmp_path):
    path = tmp_path / 'd.npz'
    np.savez(path, depth=1 / VALUES, disparity=VALUES)
    np.testing.assert_array_equal(read_disparity(path), KNOWN)
    np.savez(path, first=VALUES, second=VALUES)
    with pytest.raises(InputError, match='holds first, second'):
        read_disparity(path)
    with pytest.raises(InputError, match=r'shape \(2, 3, 2\)'):
        read_disparity(save(path, np.dstack([VALUES] * 2)))
    with pytest.raises(InputError, match='give its scale'):
        read_disparity(save(path, np.uint16([[24, 0]])))
    np.testing.assert_array_equal(read_disparity(path, 16), [[1.5, np.nan]])
    assert not (read_disparity(save(path, -np.ones((2, 3)))) > 0).any()
    (tmp_path / 'd.png').write_bytes(imagecodecs.png_encode(np.full((2, 3, 3), 999, np.uint16)))
    with pytest.raises(InputError, match='several channels of 16 bits'):
        read_disparity(tmp_path / 'd.png', 256)


@pytest.mark.parametrize('suffix', ['npy', 'npz'])
def test_a_damaged_or_pickled_array_is_named(tmp_path, suffix):
    path = save(tmp_path / f'd.{suffix}', np.array([{}]))
    pickled, whole = path.read_bytes(), save(path, VALUES).read_bytes()
    for content in (pickled, whole[:-9], b''):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f'd.{suffix} is cut short'):
            read_disparity(path)


@pytest.mark.parametrize(
    'patterns',
    [
        PLAIN,
        ('set/Left/{}.JPG', 'set/Right/{}.JPG', 'set/disp/{}.png'),
        ('images/left/{}.png', 'images/right/{}.png', 'disparity_maps/left/{}.npy'),
        ('{}/left.png', '{}/right.png', '{}/disp.npz'),
        ('{}/im0.png', '{}/im1.png', '{}/disp0GT.pfm'),
        ('{}_L.png', '{}_R.png', '{}_disparity.png'),
        ('left_{}.ppm', 'right_{}.ppm', 'gt/{}.tif'),
        ('left/left_turn_{}.png', 'right/left_turn_{}.png', 'disp/left_turn_{}.pfm'),
        ('training/image_2/{}.png', 'training/image_3/{}.png', 'training/disp_occ_0/{}.png'),
    ],
)
def test_usual_names_need_no_layout_file(tmp_path, patterns):
    dataset = load('stereofolder', write(tmp_path, patterns), split='all')
    pairs = [dataset.get_data_info(index)['pair'] for index in range(len(dataset))]
    assert [[pair.left, pair.right, pair.disparity] for pair in pairs] == [
        [tmp_path / pattern.format(name) for pattern in patterns] for name in ('a1', 'b2')
    ]
    np.testing.assert_allclose(dataset[1]['data_samples']['truth'], textured_pair()[2], atol=0.01)
    assert not any(dataset.left_out.values())


@pytest.mark.parametrize(
    'patterns',
    [
        ('SPLIT/left/{}.png', 'SPLIT/right/{}.png', 'SPLIT/disparity/{}.pfm'),
        ('left/SPLIT/{}.png', 'right/SPLIT/{}.png', 'disparity/{}.pfm'),
    ],
)
def test_splits_lie_inside_or_around_and_val_stands_in_for_test(tmp_path, patterns):
    for split, names in {'train': 'ab', 'valid': 'c'}.items():
        write(tmp_path, [pattern.replace('SPLIT', split) for pattern in patterns], names, (8, 8))
    assert lefts(load('stereofolder', tmp_path, split='train')) == ['a.png', 'b.png']
    dataset = load('stereofolder', tmp_path, is_domain=True)
    assert (dataset.split, lefts(dataset)) == ('val', ['c.png'])
    assert not any(dataset.left_out.values())


def test_automatic_splits_stay_as_pairs_are_added(tmp_path):
    def splits(root):
        return [set(lefts(load('stereofolder', root, split=s))) for s in ('train', 'val', 'test')]

    before = splits(write(tmp_path / 'set', names=range(30), size=(8, 8)))
    assert sum(map(len, before)) == len(set.union(*before)) == 30
    write(tmp_path / 'set', names=range(30, 40), size=(8, 8))
    assert all(old <= new for old, new in zip(before, splits(tmp_path), strict=True))


def test_a_layout_file_gives_patterns_and_a_scale(tmp_path):
    write(tmp_path, ('{}.png', '{}b.png', '{}_values.png'))
    with pytest.raises(InputError, match=r'write layout\.yaml'):
        load('stereofolder', tmp_path)
    lines = 'left: *.png\nright: *b.png\ndisparity: *_values.png\n'
    (tmp_path / 'layout.yaml').write_text(f'{lines}scale: 128\n')
    dataset = load('stereofolder', tmp_path, split='all')
    assert lefts(dataset) == ['a1.png', 'b2.png']
    assert dataset[0]['data_samples']['truth'][0, 0] == 18
    for text, message in {
        f'{lines}scale: 1/256': "got '1/256'",
        f'{lines}scael: 4': 'has scael',
        'left: *.png': 'lacks right and disparity',
        lines.replace('*b', '*c'): 'fits no file',
        lines.replace('*b', '*/*b'): 'got 1, 2, 1',
    }.items():
        (tmp_path / 'layout.yaml').write_text(text)
        with pytest.raises(InputError, match=message):
            load('stereofolder', tmp_path)


def test_check_dataset_gives_the_range_and_pictures(tmp_path, capsys):
    root = write(tmp_path / 'data')
    found = check(capsys, 'folder', root, '--split', 'all', '--show-dir', tmp_path / 'out')
    assert found['problems'] == []
    figures = found['splits']['all']
    assert (figures['pairs'], figures['compared'], figures['range_for_all']) == (2, 2, 32)
    assert figures['largest_disparity'] == pytest.approx(textured_pair()[2].max())
    assert sorted(path.name for path in (tmp_path / 'out/all').iterdir()) == ['a1.png', 'b2.png']
    assert command('check_dataset', 'stereo', root) == 0
    output = capsys.readouterr().out
    assert 'max_disparity=32' in output
    assert 'A training also needs pairs in' in output


def test_check_dataset_names_every_bad_file(tmp_path, capsys):
    write(tmp_path, names=['good', 'swapped', 'cut', 'small', 'depth', 'single', 'unlabelled'])
    left, right, truth = textured_pair(1)
    save(tmp_path / 'left/swapped.png', right)
    save(tmp_path / 'right/swapped.png', left)
    cut = tmp_path / 'right/cut.png'
    cut.write_bytes(cut.read_bytes()[:3000])
    save(tmp_path / 'disparity/small.pfm', truth[:60])
    save(tmp_path / 'disparity/depth.pfm', 100 / truth)
    (tmp_path / 'right/single.png').unlink()
    (tmp_path / 'disparity/unlabelled.pfm').unlink()
    problems = '\n'.join(check(capsys, 'stereo', tmp_path)['problems'])
    for expected in (
        'swapped.png: the left and right views seem to be swapped',
        'right/cut.png is cut short',
        'small.pfm is 240x60',
        'depth.pfm: the labels seem to be depths',
        'left/single.png: left out, among the views without the other view',
        'left/unlabelled.png: left out',
    ):
        assert expected in problems
    assert 'good' not in problems


def test_a_wrong_scale_is_found_until_it_is_stated(tmp_path, capsys, monkeypatch):
    write(tmp_path, (*PLAIN[:2], 'disp/{}.png'), ['a'])
    save(tmp_path / 'disp/a.png', textured_pair()[2] / 16)
    (problem,) = check(capsys, 'stereo', tmp_path)['problems']
    assert 'about 0.06' in problem
    assert 'check_views: false' in problem
    for text in ('check_views: false', 'scale:\N{NO-BREAK SPACE}16'):
        (tmp_path / 'layout.yaml').write_text(text)
        assert check(capsys, 'stereo', tmp_path)['problems'] == []
    monkeypatch.delattr(checks, '_read_pair')  # Unchanged files are not read again.
    assert check(capsys, 'stereo', tmp_path)['problems'] == []


def test_check_dataset_finds_nothing_in_the_real_scenes(capsys):
    found = check(capsys, 'middlebury', real('middlebury_scenes'))
    assert (found['problems'], found['splits']['all']['compared']) == ([], 37)


@pytest.fixture
def config(tmp_path):
    path = tmp_path / 'own.py'
    path.write_text(
        f'_base_ = {str(NARROW)!r}\n'
        "own = dict(_delete_=True, type='StereoFolder', pipeline=[dict(type='PackPair')])\n"
        'train_dataloader = dict(dataset=own)\n'
        'val_dataloader = dict(dataset=own)\n'
        'test_dataloader = dict(dataset=own)\n'
    )
    return path


def test_a_folder_is_trained_on_and_its_copy_is_scored_without_those_pairs(
    config, tmp_path, capsys
):
    root = write(tmp_path / 'data', names=range(12), size=(48, 96))
    run, other = tmp_path / 'run', write(tmp_path / 'other', names='xyz', size=(48, 80))
    flags = ['--data-root', root, '--work-dir', run, '--smoke']
    assert command('train', config, *flags) == 0
    assert "of the model's 64" in next(run.rglob('*.log')).read_text()
    copy = shutil.copytree(root, tmp_path / 'copy')
    for path in copy.rglob('*.png'):
        Image.open(path).copy().save(path, compress_level=0)
    assert command('calibrate', config, run, '--domain', f'copy:train={copy}') == 1
    assert 'would promise too much' in capsys.readouterr().err
    assert command('test', config, run, '--domains', f'copy={copy}', f'Other={other}') == 0
    domains = results_in(run)['domains']
    held_out = len(load('stereofolder', root, split='test'))
    assert (domains['copy']['split'], domains['copy']['images']) == ('test', held_out)
    assert (domains['Other']['split'], domains['Other']['images']) == ('all', 3)


def test_check_dataset_names_a_pair_that_is_in_two_splits(tmp_path, capsys):
    shutil.copytree(write(tmp_path / 'train', names='a'), tmp_path / 'val')
    assert command('check_dataset', 'stereo', tmp_path) == 1
    assert f'{tmp_path}/val/left/a.png in val is a copy of' in capsys.readouterr().out


def test_training_is_refused_if_most_labels_are_beyond_the_range(config, tmp_path, capsys):
    root = tmp_path / 'data'
    for split in ('train', 'val'):
        write(root / split, names='a')
    save(root / 'train/disparity/a.pfm', np.full((120, 240), 70, np.float32))
    flags = ['--data-root', root, '--work-dir', tmp_path / 'run', '--smoke']
    (root / 'layout.yaml').write_text('check_views: false')
    assert command('train', config, *flags) == 1
    assert 'set model.head.max_disparity=80' in capsys.readouterr().err
    assert not (tmp_path / 'run').exists()

    write(root / 'train', names='a')
    beyond = int((textured_pair()[2] >= 16).sum())
    save(root / 'train/disparity/b.pfm', np.ones((120, 240), np.float32))
    for side in ('left', 'right'):
        shutil.copy(root / f'train/{side}/a.png', root / f'train/{side}/b.png')
    assert command('train', config, *flags, *options(model__head__max_disparity=16)) == 0
    assert f'{beyond:,} of 57,600 disparities' in next(tmp_path.rglob('run/*/*.log')).read_text()
