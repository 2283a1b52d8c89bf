import shutil
import zlib

import numpy as np
import pytest
from PIL import Image

from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.blocks import Blocks
from tests.helpers import NARROW, command, real, results_in
from tests.test_stereo_data import load

OF_2001 = ('im2.ppm', 'im6.ppm', 'disp2.pgm')
OF_2003 = ('im2.png', 'im6.png', 'disp2.png')
OF_2005 = ('view1.png', 'view5.png', 'disp1.png')
OF_EVAL = ('im0.png', 'im1.png', 'disp0GT.pfm')
OF_2014 = ('im0.png', 'im1.png', 'disp0.pfm')
TSUKUBA = ('scene1.row3.col3.ppm', 'scene1.row3.col4.ppm', 'truedisp.row3.col3.pgm')
THIRD = (427, 370)


def write(folder, names, size, shows=None):
    """Write a scene whose stored disparity is 48. Its picture follows from ``shows``."""
    random = np.random.default_rng(zlib.crc32((shows or folder.name).encode()))
    picture = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
    picture = picture.resize(size, Image.Resampling.NEAREST)
    stored = np.full(size[::-1], 48, np.float32 if names[2].endswith('pfm') else np.uint8)
    right = Image.fromarray(np.roll(picture, -16, 1))
    for name, image in zip(names, (picture, right, Image.fromarray(stored)), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name)


def folders(dataset):
    pairs = (dataset.get_data_info(index)['pair'] for index in range(len(dataset)))
    return [pair.disparity.parent.relative_to(dataset.root).as_posix() for pair in pairs]


def disparity(dataset, index=0):
    return float(dataset[index]['data_samples']['truth'][0, 0])


@pytest.mark.parametrize(
    ('names', 'size', 'scale'),
    [
        (OF_2001, (434, 383), 8),
        (OF_2003, (430, 381), 8),
        (OF_2003, (384, 288), 16),
        (TSUKUBA, (384, 288), 16),
        (OF_2003, (450, 375), 4),
        (OF_2001, (900, 750), 2),
        (OF_2001, (1800, 1500), 1),
        (OF_2005, THIRD, 3),
        (OF_2005, (695, 555), 2),
        (OF_2005, (1240, 1110), 1),
        (('Illum2/Exp0/view1.png', 'Illum2/Exp0/view5.png', 'disp1.png'), THIRD, 3),
        (OF_EVAL, (40, 30), 1),
        (OF_2014, (40, 30), 1),
    ],
)
def test_the_files_tell_the_scale_whatever_the_folder_is_called(tmp_path, names, size, scale):
    write(tmp_path / 'cones', names, size)
    assert disparity(load('middlebury', tmp_path)) == 48 / scale


def test_a_subset_selects_scenes_and_never_sets_their_scale(tmp_path):
    write(tmp_path / 'cones', OF_2003, (450, 375))
    write(tmp_path / 'Aloe', OF_2005, THIRD)
    with pytest.raises(InputError, match='middlebury/quarter or middlebury/third'):
        load('middlebury', tmp_path, subset='half')
    write(tmp_path / 'venus', OF_2003, (434, 383))
    dataset = load('middlebury', tmp_path, subset='quarter')
    assert folders(dataset) == ['cones', 'venus']
    assert [disparity(dataset, index) for index in range(2)] == [12, 6]
    assert dataset.description['left_out']['scenes_of_another_size'] == 1


@pytest.mark.parametrize('subset', [None, 'quarter'])
def test_files_of_an_unknown_scale_are_all_named(tmp_path, subset):
    write(tmp_path / 'cones', OF_2003, (450, 300))
    write(tmp_path / 'teddy', OF_2003, (450, 375))
    Image.fromarray(np.ones((375, 450), np.uint16)).save(tmp_path / 'teddy/disp2.png')
    with pytest.raises(InputError, match=r'(?s)cones/disp2.png is 450x300.*teddy/disp2.png has mo'):
        load('middlebury', tmp_path, subset=subset)


def test_a_scene_in_several_forms_counts_once(tmp_path):
    write(tmp_path / 'teddyQ', OF_2003, (450, 375))
    write(tmp_path / 'trainingQ/Teddy', OF_EVAL, (450, 375))
    write(tmp_path / 'trainingH/Teddy', OF_EVAL, (900, 750))
    for kind in ('imperfect', 'perfect'):
        write(tmp_path / f'Piano-{kind}', OF_2014, (40, 30))
    write(tmp_path / 'Aloe', OF_2005, (641, 555))
    write(tmp_path / 'renamed', OF_2005, THIRD, shows='Aloe')
    for place in 'ab':
        write(tmp_path / place / 'data', OF_2014, (40, 30), shows=place)
    dataset = load('middlebury', tmp_path)
    assert folders(dataset) == ['Piano-perfect', 'a/data', 'b/data', 'renamed', 'trainingQ/Teddy']
    assert dataset.description['left_out']['other_forms_of_a_scene'] == 4
    assert folders(load('middlebury', tmp_path, split='val')) == ['renamed']
    assert folders(load('middlebury', tmp_path, subset='half')) == ['Aloe', 'trainingH/Teddy']


def test_views_are_found_in_the_other_archive_and_a_missing_one_is_named(tmp_path):
    write(tmp_path / 'data/trainingQ/Piano', OF_EVAL, (40, 30))
    (tmp_path / 'GT/trainingQ/Piano').mkdir(parents=True)
    shutil.move(tmp_path / 'data/trainingQ/Piano/disp0GT.pfm', tmp_path / 'GT/trainingQ/Piano')
    assert disparity(load('middlebury', tmp_path)) == 48
    (tmp_path / 'data/trainingQ/Piano/im1.png').unlink()
    (problem,) = load('middlebury', tmp_path).find_problems(range(1))
    assert 'data/trainingQ/Piano/im1.png' in problem


def test_a_renamed_scene_is_not_put_into_a_split(tmp_path):
    write(tmp_path / 'Art', OF_2005, THIRD)
    write(tmp_path / 'Books (1)', OF_2005, THIRD)
    assert folders(load('middlebury', tmp_path, split='test')) == ['Art']
    assert folders(load('middlebury', tmp_path, split='train')) == ['Books (1)']
    (tmp_path / 'Art').rename(tmp_path / 'first')
    with pytest.raises(InputError, match='first cannot be placed'):
        load('middlebury', tmp_path, split='train')


def test_the_real_scenes_are_split_and_their_variants_share_a_block():
    root = real('middlebury_scenes')
    splits = {split: load('middlebury', root, split=split) for split in ('train', 'val', 'test')}
    assert [len(dataset) for dataset in splits.values()] == [17, 10, 10]
    assert len(load('middlebury', root)) == 37
    infos = [splits['test'].get_data_info(index) for index in range(10)]
    sequence_of = {info['img_path']: info['sequence'] for info in infos}
    assert sorted(Blocks.of(sequence_of, sequence_of).sizes) == [1, 1, 1, 1, 2, 2, 2]


def test_a_test_keeps_out_the_scenes_of_the_training(tmp_path, capsys):
    for name in ('Books', 'Aloe', 'Art'):
        write(tmp_path / 'data' / name, OF_2005, THIRD)
    write(tmp_path / 'larger/Books', OF_2005, (695, 555))
    config, run = tmp_path / 'config.py', tmp_path / 'run'
    config.write_text(
        f'_base_ = {str(NARROW)!r}\n'
        f"train_dataloader = dict(dataset=dict(_delete_=True, type='Middlebury', data_root="
        f"{str(tmp_path / 'data')!r}, pipeline=[dict(type='PackPair', crop_size=(32, 96))]))\n"
    )
    assert command('train', config, '--work-dir', run, '--smoke') == 0
    domains = [f'{name}={tmp_path}/data' for name in ('middlebury', 'middlebury:train')]
    assert command('test', config, run, '--domains', *domains) == 0
    default, named = results_in(run)['domains'].values()
    assert (default['split'], default['images']) == ('test', 1)
    assert 'trained on 1 of these 1 pairs' in named['notes'][0]
    assert 'only the test split is scored' in capsys.readouterr().out
    assert command('test', config, run, '--domains', f'middlebury={tmp_path}/larger') != 0
    assert 'none is held out' in capsys.readouterr().err
