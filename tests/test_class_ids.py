"""Ids keep their meaning, and classes are matched by name between a model and any folder."""

import shutil

import numpy as np
import pytest

from mmseg_hyp.checkpoints.reading import read_checkpoint
from mmseg_hyp.workflows.check import survey
from tests.folders import CONFIG, NETWORK, ids, photo, save, score, train, write_folder
from tests.helpers import TINY, command, results_in

REGROUPED = 'green: [pear]\nother: [background, apple]\n'


def permuted(mask, path):
    """The ids in the order of ``REGROUPED``."""
    save(np.uint8([1, 2, 0])[mask], path.with_suffix('.png'))


def confusion(domain):
    return domain['levels']['L0']['confusion']


@pytest.fixture(scope='module')
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp('run')
    root = write_folder(folder / 'data')
    assert train(root, folder, steps=20) == 0
    return folder, confusion(score(folder, folder, '--data-root', root)['folder'])


def test_the_work_directory_has_the_table(run):
    assert (run[0] / 'class_ids.csv').read_text().split() == [
        'id,name',
        '0,background',
        '1,apple',
        '2,pear',
    ]


def test_a_moved_and_regrouped_folder_keeps_its_ids(run, tmp_path):
    root = shutil.copytree(run[0] / 'data', tmp_path / 'moved')
    (root / 'hierarchy.yaml').write_text(REGROUPED)
    domain = score(run[0], tmp_path, '--data-root', root)['folder']
    assert confusion(domain) == run[1]
    assert domain['levels']['L1']['classes'] == ['other', 'green']


@pytest.mark.parametrize('config', [CONFIG, 'configs/own/hssn_r18.py'])
def test_regrouping_relabels_nothing_in_a_check_a_resumed_run_or_a_new_one(tmp_path, config):
    root = write_folder(
        tmp_path / 'data', mask=lambda m, p: save(m * (m < 2), p.with_suffix('.png')), first=7
    )
    assert train(root, tmp_path / 'a', config=config) == 0
    before = survey('folder', root, 'val').pixels
    (root / 'hierarchy.yaml').write_text(REGROUPED)
    assert survey('folder', root, 'val').pixels == before
    assert train(root, tmp_path / 'a', '--resume', steps=3, config=config) == 0
    assert train(root, tmp_path / 'b', config=config) == 0
    for name in 'ab':
        classes = read_checkpoint(tmp_path / name)['meta']['dataset_meta']['classes']
        assert classes == ('background', 'apple', 'pear')
        domain = score(tmp_path / name, tmp_path, '--data-root', root, config=config)['folder']
        assert domain['levels']['L0']['per_class']['pixels'] == [6144, 3072, 0]


def test_domains_are_scored_under_their_names_in_any_order_of_classes(run, tmp_path):
    by_tree = write_folder(tmp_path / 'a', mask=permuted, tree=REGROUPED)
    by_table = write_folder(tmp_path / 'b', mask=permuted, tree=None)
    (by_table / 'class_ids.csv').write_text('0,Pear\n1,background\n2,apple\n')
    bare = write_folder(tmp_path / 'c', tree=None)
    folders = [f'Day={by_tree}', f'night={by_table}', f'camvid2={bare}']
    domains = score(run[0], tmp_path, '--domains', *folders)
    assert {name: confusion(domain) for name, domain in domains.items()} == dict.fromkeys(
        ['Day', 'night', 'camvid2'], run[1]
    )


def test_a_domain_without_splits_is_scored_whole_unless_it_was_trained_on(tmp_path):
    for name, first in (('seen', 0), ('unseen', 50)):
        for number in range(20):
            save(photo(ids(first + number)), tmp_path / name / f'images/{number}.png')
            save(ids(first + number), tmp_path / name / f'masks/{number}.png')
        (tmp_path / name / 'class_ids.csv').write_text('0,a\n1,b\n2,c')
    assert train(tmp_path / 'seen', tmp_path / 'run') == 0
    (tmp_path / 'seen').rename(tmp_path / 'moved')
    folders = [f'{name}={tmp_path / name}' for name in ('moved', 'unseen')]
    domains = score(tmp_path / 'run', tmp_path, '--domains', *folders)
    assert [domain['split'] for domain in domains.values()] == ['test', 'all']
    assert domains['unseen']['images'] == 20


def test_unknown_classes_and_misspelled_datasets_are_named(run, tmp_path, streets, capsys):
    root = write_folder(tmp_path, tree='all: [background, plum, fig]', first=9)
    assert command('test', CONFIG, run[0], '--domains', f'day={root}', *NETWORK) == 1
    assert "the model lacks the classes 'plum', 'fig'" in capsys.readouterr().err
    assert command('test', CONFIG, run[0], '--domains', f'citiscapes={streets}', *NETWORK) == 1
    assert 'did you mean cityscapes?' in capsys.readouterr().err


def test_a_copied_hierarchy_without_the_table_of_the_training_is_ambiguous(tmp_path, capsys):
    root = write_folder(tmp_path / 'day', mask=permuted)
    (root / 'class_ids.csv').write_text('0,pear\n1,background\n2,apple\n')
    assert train(root, tmp_path / 'run') == 0
    night = write_folder(tmp_path / 'night', mask=permuted, first=20)
    assert command('test', CONFIG, tmp_path / 'run', '--data-root', night, *NETWORK) == 1
    assert 'are ambiguous' in capsys.readouterr().err


def test_an_own_folder_is_a_domain_of_a_street_model(trained, tmp_path):
    root = write_folder(tmp_path / 'data', tree='all: [car, road, sky]')
    assert command('test', TINY, trained, '--domains', f'mine={root}', '--work-dir', tmp_path) == 0
    level = results_in(tmp_path)['domains']['mine']['levels']['L0']
    pixels = dict(zip(level['classes'], level['per_class']['pixels'], strict=True))
    assert {name for name, count in pixels.items() if count} == {'car', 'road', 'sky'}
    assert level['classes_in_mean']['mIoU'] == ['road', 'sky', 'car']


def with_validation(tmp_path, step):
    (tmp_path / 'config.py').write_text(f"""
_base_ = 'mmseg_hyp::own/flat_euc_r18.py'
val_dataloader = dict(batch_size=2, dataset=dict(pipeline=[
    dict(type='LoadImageFromFile'), dict(type='LoadAnnotations'), {step}, dict(type='PackSegInputs')
]))
""")
    root = write_folder(tmp_path / 'data')
    save(photo(ids(0))[:40], root / 'images/val/1.png')
    save(ids(0)[:40], root / 'masks/val/1.png')
    return train(root, tmp_path / 'run', config=tmp_path / 'config.py')


def test_validation_may_resize_and_batch_images_of_mixed_sizes(tmp_path, capsys):
    assert with_validation(tmp_path, "dict(type='Resize', scale=(32, 32), keep_ratio=True)") == 0
    assert 'L0/mIoU' in capsys.readouterr().out


def test_a_validation_that_changes_the_labels_is_refused_before_training(tmp_path, capsys):
    assert with_validation(tmp_path, "dict(type='Pad', size_divisor=16)") == 1
    assert 'label of a 64x40 image into one of 64x48' in capsys.readouterr().err
    assert not list(tmp_path.glob('run/*.pth'))


def test_calibration_takes_all_of_another_folder_that_has_no_splits(tmp_path, capsys):
    run = tmp_path / 'run'
    assert train(write_folder(tmp_path / 'data'), run, '--seed', 0, steps=20) == 0
    for number in range(8):
        mask = ids(50 + number)
        save(photo(np.roll(mask, 3, 1)), tmp_path / f'new/images/{number}.png')
        save(mask, tmp_path / f'new/masks/{number}.png')
    given = [CONFIG, run, '--domain', f'new={tmp_path / "new"}']
    for flags, images in ((['--all-images'], 8), ([], 4)):
        assert command('calibrate', *given, *flags, *NETWORK) == 0
        assert f'of {images} images' in capsys.readouterr().out
