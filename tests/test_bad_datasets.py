"""A damaged or mistaken dataset gives a message with the file and the cure."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mmseg_hyp.workflows.check import survey
from tests import formats
from tests.formats import blocks, count, write
from tests.helpers import command


def only_problem(*arguments):
    (problem,) = survey(*arguments).problems
    return problem


@pytest.mark.parametrize(
    ('folder', 'found'), [('gtFine', '0 such labels'), ('leftImg8bit', '0 such images')]
)
def test_only_one_archive(tmp_path, folder, found):
    write('cityscapes', tmp_path)
    shutil.rmtree(tmp_path / folder)
    problem = only_problem('cityscapes', tmp_path)
    assert found in problem
    assert 'gtFine/val/*_gtFine_labelIds.png' in problem
    assert 'gtFine_trainvaltest.zip' in problem


@pytest.mark.parametrize(
    'there', ['cityscapes', 'mapillary', 'idd', 'acdc', 'bdd100k', 'wilddash', 'camvid']
)
def test_another_dataset_is_recognised(tmp_path, there):
    write(there, tmp_path)
    for asked in {variant.split()[0] for variant in formats.VARIANTS} - {there}:
        assert f'looks like {there}' in only_problem(asked, tmp_path, 'val').lower()


def test_cityscapes_and_idd_are_not_taken_for_each_other(tmp_path):
    for _, label in write('cityscapes', tmp_path / 'city'):
        formats.polygons(
            blocks(1)[0][1], label.with_name(label.name.replace('labelIds.png', 'polygons.json'))
        )
    assert 'looks like Cityscapes' in only_problem('idd', tmp_path / 'city')
    for _, label in write('idd merged', tmp_path / 'idd'):
        formats.save(np.full((64, 96), 7, np.uint8), label.with_name('005506_gtFine_labelids.png'))
    assert 'looks like IDD' in only_problem('cityscapes', tmp_path / 'idd')


def test_a_missing_folder_split_or_single_copy(tmp_path):
    assert 'no folder' in only_problem('bdd100k', tmp_path / 'nowhere')
    write('bdd100k', tmp_path / 'a', 'train')
    assert 'a split that is here: train' in only_problem('bdd100k', tmp_path)
    assert 'does not publish its test labels' in only_problem('bdd100k', tmp_path, 'test')
    write('bdd100k', tmp_path / 'b', 'train')
    assert 'more than once' in only_problem('bdd100k', tmp_path, 'train')


def test_a_split_whose_every_pixel_is_void(tmp_path):
    picture, values = blocks(1)[0]
    write('cityscapes', tmp_path, 'test', [(picture, np.full_like(values, 11))])
    assert 'every pixel of the test split is ignored' in only_problem(
        'cityscapes', tmp_path, 'test'
    )


def test_files_without_a_partner_are_left_out_by_name(tmp_path):
    pairs = write('bdd100k', tmp_path)
    pairs[0][1].unlink()
    pairs[2][0].unlink()
    found = survey('bdd100k', tmp_path)
    assert (found.images, found.pixels) == (1, count(blocks()[1:2]))
    assert [problem.split(': ')[0] for problem in found.problems] == [
        str(pairs[0][0]),
        str(pairs[2][1]),
    ]


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def upside_down(path):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.open(path).save(path, exif=exif)


def replace_with(pixels):
    return lambda path: formats.save(pixels, path)


@pytest.mark.parametrize(
    ('name', 'which', 'damage', 'message'),
    [
        ('cityscapes', 0, cut, 'cut short'),
        ('cityscapes', 1, cut, 'cut short'),
        ('bdd100k', 0, cut, 'cut short'),
        ('idd', 1, cut, 'cut short'),
        ('wilddash', 1, cut, 'cut short'),
        ('bdd100k', 0, lambda path: path.write_bytes(b''), 'cut short'),
        ('idd', 1, lambda path: path.write_text('[]'), 'damaged'),
        ('bdd100k', 0, upside_down, 'EXIF rotation'),
        ('bdd100k', 1, replace_with(np.zeros((96, 64), np.uint8)), 'is 96x64, but its label'),
        ('idd', 0, replace_with(np.zeros((32, 48), np.uint8)), 'is 48x32, but its label'),
        ('bdd100k', 1, replace_with(np.full((64, 96, 3), (0, 0, 142), np.uint8)), 'colour picture'),
        ('bdd100k', 1, replace_with(np.full((64, 96), 26, np.uint8)), 'table lacks (26)'),
        ('cityscapes', 1, replace_with(np.full((64, 96), 26001, np.uint16)), 'lacks (26001)'),
        ('wilddash', 1, replace_with(np.full((64, 96, 3), 9, np.uint8)), 'none of the segments'),
    ],
)
def test_a_bad_file_is_named_and_the_rest_is_counted(tmp_path, name, which, damage, message):
    path = write(name, tmp_path)[1][which]
    damage(path)
    found = survey(name, tmp_path)
    (problem,) = found.problems
    assert str(path) in problem
    assert message in problem
    assert (found.images, found.pixels) == (2, count(blocks()[::2]))


def test_mapillary_v2_labels_in_the_place_of_v1(tmp_path):
    write('mapillary v2.0', tmp_path)
    assert "paper's protocol" in only_problem('mapillary', tmp_path, 'val', 'paper')
    (tmp_path / 'validation/v2.0').rename(tmp_path / 'validation/v1.2')
    found = survey('mapillary', tmp_path)
    assert found.images == 0
    assert 'mapillary_v1.2 table lacks' in found.problems[0]
    assert 'v2.0' in found.problems[0]


def test_wilddash_index_and_list_problems(tmp_path):
    write('wilddash', tmp_path)
    listed = tmp_path / 'random_split/validation.txt'
    listed.write_text('au0000_100000\nzz9999_100000\n')
    assert only_problem('wilddash', tmp_path).startswith('zz9999_100000: left out')
    listed.write_text('zz9999_100000\n')
    assert 'names none of the frames' in only_problem('wilddash', tmp_path)
    (tmp_path / 'panoptic.json').unlink()
    assert 'panoptic.json' in only_problem('wilddash', tmp_path)


def test_the_command_lists_every_problem_at_once(tmp_path, capsys):
    pairs = write('cityscapes', tmp_path)
    assert command('check_dataset', 'cityscapes', tmp_path) == 0
    assert 'Layout: Cityscapes, labelIds' in capsys.readouterr().out
    cut(pairs[0][0])
    cut(pairs[0][1])
    pairs[1][1].unlink()
    assert command('check_dataset', 'cityscapes', tmp_path, '--split', 'val', '--json') == 1
    printed = json.loads(capsys.readouterr().out)
    assert len(printed.pop('problems')) == 3
    assert printed == {'images': 1, 'pixels': count(blocks()[2:])}


def test_idd_takes_in_neither_a_neighbour_nor_a_copy(tmp_path):
    write('idd', tmp_path / 'idd')
    for _, label in write('cityscapes', tmp_path / 'cityscapes'):
        name = label.name.replace('labelIds.png', 'polygons.json')
        formats.polygons(blocks(1)[0][1], label.with_name(name))
    assert survey('idd', tmp_path).pixels == count(blocks())
    write('idd merged', tmp_path / 'merged')
    assert 'more than once' in only_problem('idd', tmp_path)
