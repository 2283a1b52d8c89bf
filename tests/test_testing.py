"""The test command."""

import numpy as np
import pytest
import torch
from mmengine.runner import TestLoop as Loop
from mmengine.runner.checkpoint import CheckpointLoader
from PIL import Image
from torchmetrics.functional.classification import multiclass_confusion_matrix

from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.tasks.segmentation.scenes import write_scenes
from tests.formats import TRAIN_IDS, blocks, write
from tests.helpers import REPOSITORY, TINY, command, options, results_in, run

STOCK = """
_base_ = 'mmseg::fcn/fcn_r18-d8_4xb2-80k_cityscapes-512x1024.py'
model = dict(pretrained=None, backbone=dict(strides=(1, 2, 2, 2)), test_cfg=%s)
pipeline = [dict(type=name) for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')]
train_dataloader = val_dataloader = test_dataloader = dict(
    num_workers=0, persistent_workers=False, dataset=dict(pipeline=pipeline)
)
"""


@pytest.fixture
def domains(tmp_path):
    names = ('mapillary', 'acdc', 'idd')
    for name in names:
        write(name, tmp_path / 'data' / name, frames=blocks(5))
    return ['--domains', *(f'{name}={tmp_path / "data" / name}' for name in names)]


@pytest.fixture
def scored(monkeypatch):
    """The datasets that have been run through the model."""
    seen, original = [], Loop.run
    monkeypatch.setattr(
        Loop,
        'run',
        lambda loop: seen.append(type(loop.dataloader.dataset).__name__) or original(loop),
    )
    return seen


def test_each_domain_scores_as_its_saved_predictions_do(trained, domains, tmp_path):
    flags = ['--work-dir', tmp_path, '--out', tmp_path / 'out', '--show-dir', tmp_path / 'shown']
    assert command('test', TINY, trained, *domains, *flags) == 0
    results = results_in(tmp_path)
    assert (results['protocol'], results['checkpoint']) == ('standard', str(trained))
    entries = results['domains']
    assert {name: entry['images'] for name, entry in entries.items()} == {
        'mapillary': 5, 'acdc': 5, 'acdc/fog': 3, 'acdc/night': 2, 'idd': 5,
    }  # fmt: skip
    truth = torch.tensor(np.take(TRAIN_IDS, [values for _, values in blocks(5)]))
    files = sorted((tmp_path / 'out/acdc').iterdir())
    predicted = torch.tensor(np.array([Image.open(path) for path in files])).long()
    for name, frames in (('acdc', slice(5)), ('acdc/fog', slice(0, 5, 2))):
        expected = multiclass_confusion_matrix(
            predicted[frames], truth[frames], 19, ignore_index=255
        )
        assert entries[name]['levels']['L0']['confusion'] == expected.tolist()
    # IDD's frames all have one name, in different drives.
    for folder in ('out', 'shown'):
        assert len(list((tmp_path / folder / 'idd').rglob('*.png'))) == 5


def test_two_ranks_give_the_figures_of_one_on_an_odd_count(trained, domains, tmp_path):
    write_scenes(tmp_path / 'more', 'train', range(21))
    domains = [*domains, f'cityscapes:train={tmp_path / "more"}']
    assert command('test', TINY, trained, *domains, '--work-dir', tmp_path / '1') == 0
    flags = ['--work-dir', tmp_path / '2', '--show-dir', tmp_path / 'shown']
    run(REPOSITORY / 'tools/dist_test.sh', TINY, trained, 2, *domains, *flags)
    one, two = (results_in(tmp_path / ranks)['domains'] for ranks in '12')
    assert list(one) == list(two)
    for name, entry in one.items():
        assert (
            two[name]['levels']['L0']['per_class']['pixels']
            == entry['levels']['L0']['per_class']['pixels']
        )
        assert two[name]['metrics'] == pytest.approx(entry['metrics'], abs=0.01)
        assert two[name]['intervals'].keys() == entry['intervals'].keys()
        for key, interval in entry['intervals'].items():
            assert two[name]['intervals'][key] == pytest.approx(interval, abs=0.01)
    assert one['cityscapes:train']['intervals']
    assert [image['path'] for image in one['idd']['worst']] == [
        image['path'] for image in two['idd']['worst']
    ]
    assert len(list((tmp_path / 'shown/mapillary').iterdir())) == 5


def test_an_interrupted_run_goes_on_with_what_is_left(
    trained, domains, tmp_path, scored, monkeypatch
):
    arguments = ['test', TINY, trained, *domains, '--work-dir', tmp_path]
    recording = Loop.run

    def interrupt_the_third(loop):
        if len(scored) == 2:
            raise KeyboardInterrupt
        return recording(loop)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, 'run', interrupt_the_third)
        assert command(*arguments) == 130
    assert results_in(tmp_path)['pending'] == ['idd']
    assert command(*arguments) == 0
    assert scored == ['Mapillary', 'ACDC', 'IDD']
    resumed = results_in(tmp_path)
    assert resumed['pending'] == []

    assert command(*arguments) == 0
    assert len(scored) == 6
    fresh = results_in(tmp_path)['domains']
    assert [(n, e['metrics']) for n, e in fresh.items()] == [
        (n, e['metrics']) for n, e in resumed['domains'].items()
    ]


@pytest.mark.parametrize('change', ['nothing', 'weights', 'files', 'protocol', 'bins'])
def test_a_domain_is_kept_only_if_nothing_has_changed(trained, domains, tmp_path, scored, change):
    checkpoint = CheckpointLoader.load_checkpoint(str(trained))
    torch.save(checkpoint, tmp_path / 'model.pth')
    arguments = ['test', TINY, tmp_path / 'model.pth', '--work-dir', tmp_path]
    assert command(*arguments, *domains[:2]) == 0
    if change == 'weights':
        checkpoint['state_dict']['decode_head.conv_seg.normals'] *= 2
        torch.save(checkpoint, tmp_path / 'model.pth')
    if change == 'files':
        write('mapillary', tmp_path / 'data/mapillary', frames=blocks(5)[::-1])
    flags = {'protocol': ['--protocol', 'paper'], 'bins': options(test_evaluator__bins=5)}
    assert command(*arguments, *domains[:3], *flags.get(change, [])) == 0
    assert scored.count('Mapillary') == (1 if change == 'nothing' else 2)


def test_every_domain_is_checked_before_the_first_image(trained, domains, tmp_path, scored, capsys):
    broken = [next((tmp_path / 'data').rglob(pattern)) for pattern in ('*_rgb_anon.png', '*.json')]
    for path in broken:
        path.write_bytes(path.read_bytes()[:200])
    assert command('test', TINY, trained, *domains, '--work-dir', tmp_path) == 1
    error = capsys.readouterr().err
    assert all(str(path) in error for path in broken)
    assert not scored


def test_the_protocol_reaches_labels_and_means_and_is_named_everywhere(
    trained, domains, tmp_path, capsys
):
    next((tmp_path / 'data/mapillary').rglob('*.jpg')).unlink()
    assert (
        command('test', TINY, trained, *domains[:2], '--work-dir', tmp_path, '--protocol', 'paper')
        == 0
    )
    entry = results_in(tmp_path)['domains']['mapillary']
    assert sum(entry['levels']['L0']['per_class']['pixels']) < 4 * 32 * 48
    assert len(entry['levels']['L0']['classes_in_mean']['cwECE_top1']) == 19
    assert entry['left_out']['labels_without_image'] == 1
    summary = capsys.readouterr().out.rpartition('tiny: ')[2]
    assert summary.startswith('paper protocol')
    assert 'left out 1 labels without image' in summary
    assert 'without fence' in summary
    for name in ('report.html', 'tables.md', 'tables.tex'):
        assert 'paper protocol' in (tmp_path / name).read_text()
    for name in ('results.csv', 'classes.csv'):
        assert ',paper,' in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ('test_cfg', 'flags'),
    [
        ("dict(mode='whole')", []),
        ("dict(mode='slide', crop_size=(48, 48), stride=(32, 32))", []),
        ("dict(mode='whole')", ['--tta']),
    ],
)
def test_a_stock_model_scores_as_under_its_own_metric(tmp_path, test_cfg, flags):
    config = tmp_path / 'stock.py'
    config.write_text(STOCK % test_cfg)
    for split in ('train', 'val'):
        write('cityscapes train ids', tmp_path, split)
    places = ['--data-root', tmp_path, '--work-dir', tmp_path]
    assert command('train', config, *places, '--smoke') == 0
    assert command('test', config, tmp_path / 'iter_3.pth', *places, *flags) == 0
    metrics = results_in(tmp_path)['domains']['cityscapes']['metrics']
    assert metrics['aAcc'] > 0
    for measure in ('mIoU', 'mAcc', 'aAcc'):
        assert metrics[f'L0/{measure}'] == pytest.approx(metrics[measure], abs=0.006)


def test_a_flat_model_is_scored_under_any_tree(trained, streets, tmp_path):
    deeper = Hierarchy(tuple(('all', *branch) for branch in Hierarchy.load('cityscapes').branches))
    deeper.save(tmp_path / 'tree.yaml')
    flags = ['--data-root', streets, '--work-dir', tmp_path, '--hierarchy', tmp_path / 'tree.yaml']
    assert command('test', TINY, trained, *flags) == 0
    metrics = results_in(tmp_path)['domains']['cityscapes']['metrics']
    assert metrics['L1/aAcc'] < metrics['L2/aAcc'] == 100


@pytest.mark.parametrize(
    ('flags', 'message'),
    [
        (['--domains', 'kitti'], 'choose from acdc'),
        (['--domains', 'cityscapes', 'Cityscapes=x'], 'given twice'),
        (['--domains', 'cityscapes:validation'], 'split must be one of'),
        (['--domains', 'cityscapes', 'acdc/hail'], 'it has fog, night'),
        (['--domains', 'cityscapes', 'idd'], 'no folder data/idd'),
        (['--domains', 'cityscapes', 'acdc/fog', 'acdc'], 'scores acdc/fog too'),
        (['--domains', 'idd'], '--data-root is for cityscapes'),
        (['--hierarchy', 'nowhere.yaml'], 'neither a file nor a preset'),
        (['--launcher', 'pytorch'], 'needs torchrun'),
        (options(model__decode_head__curvature=2), 'another curvature'),
        (options(model__decode_head__channels=8), 'shapes differ'),
        (options(model__backbone__depth=34), 'it lacks backbone'),
    ],
)
def test_mistakes_end_in_a_short_message(
    trained, streets, tmp_path, monkeypatch, capsys, flags, message
):
    monkeypatch.chdir(tmp_path)
    assert command('test', TINY, trained, '--data-root', streets, *flags) == 1
    assert message in capsys.readouterr().err


def test_a_missing_config_or_checkpoint_is_named(capsys):
    assert command('test', 'configs/flat_hyp_deeplabv3_r101.py', 'a.pth') == 1
    assert 'did you mean configs/flat_hyp_deeplabv3plus_r101.py' in capsys.readouterr().err
    assert command('test', TINY, 'nowhere.pth') == 1
    assert 'no checkpoint file nowhere.pth' in capsys.readouterr().err


def test_a_stock_dataset_without_its_converted_labels_is_told_the_cure(streets, tmp_path, capsys):
    config = tmp_path / 'stock.py'
    config.write_text(STOCK % "dict(mode='whole')")
    assert command('train', config, '--data-root', streets, '--work-dir', tmp_path, '--smoke') == 1
    assert '--domains cityscapes=' in capsys.readouterr().err


def test_the_config_that_training_saved_tests_the_model_and_stays_as_it_is(trained):
    saved = trained.with_name(TINY.name)
    before = saved.read_text()
    assert command('test', saved, trained, '--protocol', 'paper') == 0
    assert saved.read_text() == before
