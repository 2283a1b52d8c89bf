import itertools

import numpy as np
import pytest
from mmseg.datasets import ADE20KDataset, PascalVOCDataset
from PIL import Image

from mmseg_hyp import Predictor
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.workflows.check import survey
from tests.helpers import command, options, results_in

SMALL = options(
    model__backbone__stem_channels=4,
    model__backbone__base_channels=4,
    model__decode_head__in_channels='(4,8,16,32)',
    model__decode_head__channels=8,
    train_dataloader__num_workers=0,
    val_dataloader__num_workers=0,
    test_dataloader__num_workers=0,
)


def write(root, pattern='{kind}/{split}', values=(0, 1), count=2, tree='a: [no]\nb: [1]\n'):
    for split in ('train', 'val'):
        mask = np.repeat(np.array(values, np.uint16 if max(values) > 255 else np.uint8), 20)
        mask = np.tile(mask, (40, 1))
        for kind, picture in (('images', np.uint8(np.dstack([mask * 90] * 3))), ('masks', mask)):
            folder = root / pattern.format(kind=kind, split=split)
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                Image.fromarray(picture).save(folder / f'{split}{number}.png')
    (root / 'hierarchy.yaml').write_text(tree)
    return root


@pytest.mark.parametrize(
    ('preset', 'dataset', 'sizes'),
    [('voc', PascalVOCDataset, (21, 5)), ('ade20k', ADE20KDataset, (150, 29, 5))],
)
def test_presets_hold_the_stock_datasets_classes(preset, dataset, sizes):
    assert Hierarchy.load(preset).for_classes(dataset.METAINFO['classes']).sizes == sizes


@pytest.mark.parametrize('method', ['flat_euc', 'flat_hyp', 'hssn'])
def test_two_oddly_named_classes_train_test_and_predict_with_any_head(tmp_path, method):
    root = write(tmp_path / 'däta x', '{split}/{kind}')
    flags = ['--data-root', root, '--work-dir', tmp_path, *SMALL]
    assert command('train', f'configs/own/{method}_r18.py', '--smoke', *flags) == 0
    # The results go into the work directory that stands for the checkpoint.
    assert command('test', f'configs/own/{method}_r18.py', tmp_path, *flags[:2], *SMALL) == 0
    domain = results_in(tmp_path)['domains']['folder']
    assert (domain['split'], domain['levels']['L0']['classes']) == ('val', ['no', '1'])

    (root / 'hierarchy.yaml').unlink()
    result = Predictor(tmp_path)(root / 'val/images/val0.png')
    hits = result.labels[0] == np.asarray(Image.open(root / 'val/masks/val0.png'))
    assert 100 * hits.mean() == pytest.approx(domain['metrics']['L0/aAcc'])
    assert result.hierarchy.levels[1] == ('a', 'b')


@pytest.mark.parametrize(
    'table',
    [
        'id,name\n7,Traffic_Light\n300,on\n9,\n',
        '\ufeffID;Name\r\n\r\n9;\r\n300; on \r\n7;"Traffic_Light"\r\n',
        'Our classes\nname,colour,id\nTraffic_Light,red,7.0\non,,300\n,,9',
        '7\tTraffic_Light\n8\ttraffic light\n300\ton\n9\t\n',
    ],
)
def test_a_table_names_the_ids(tmp_path, table):
    write(tmp_path, values=(300, 7, 9, 255), tree='things: [on, traffic light]')
    (tmp_path / 'class_ids.csv').write_bytes(table.encode())
    dataset = Folder(tmp_path, 'val')
    assert dataset.metainfo['classes'] == ('Traffic_Light', 'on')
    assert dataset.samples[0].read_label()[0, ::20].tolist() == [1, 0, 255, 255]


@pytest.mark.parametrize(
    ('values', 'table', 'message'),
    [
        ((0, 255), None, '"0,no" and "255,1"'),
        ((0, 2), None, 'list every id in class_ids.csv'),
        ((0, 1), '0,no\n0,1', 'line 2: the id 0 is repeated'),
        ((0, 1), 'no\n1', 'line 1: expected an id and a name'),
        ((0, 1), '0,noo\n1,1', "'noo' (did you mean 'no'?)"),
    ],
)
def test_a_mistake_in_the_folder_is_named(tmp_path, capsys, values, table, message):
    write(tmp_path, values=values)
    if table:
        (tmp_path / 'class_ids.csv').write_text(table)
    assert command('check_dataset', 'folder', tmp_path, '--split', 'train') == 1
    assert message in capsys.readouterr().out


def test_a_folder_without_splits_is_divided_and_new_images_move_none(tmp_path):
    def splits():
        sets = (Folder(tmp_path, split).samples for split in ('train', 'val', 'test'))
        return [{sample.image.name for sample in samples} for samples in sets]

    write(tmp_path, '{kind}', count=20)
    before = splits()
    assert sum(map(len, before)) == len(set.union(*before)) == 40 < 2 * len(before[0])
    write(tmp_path, '{kind}', count=30)
    assert all(old <= new for old, new in zip(before, splits(), strict=True))


def test_a_stock_dataset_that_reduces_its_zero_label_gets_its_preset(tmp_path):
    write(tmp_path, values=(0, 1, 150))
    config = tmp_path / 'stock.py'
    config.write_text(f"""
_base_ = 'mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py'
model = dict(backbone=dict(num_layers=[1] * 4), decode_head=dict(channels=8))
load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations'), dict(type='PackSegInputs')]
own = dict(num_workers=0, persistent_workers=False, dataset=dict(
    data_root={str(tmp_path)!r}, img_suffix='.png', pipeline=load,
    data_prefix=dict(img_path='images/val', seg_map_path='masks/val')))
train_dataloader, val_dataloader, test_dataloader = own, own, own
""")
    assert command('train', config, '--smoke', '--work-dir', tmp_path) == 0
    assert command('test', config, tmp_path, '--work-dir', tmp_path) == 0
    levels = results_in(tmp_path)['domains']['ade20k']['levels']
    assert levels['L0']['per_class']['pixels'] == [1600, *[0] * 148, 1600]
    assert Predictor(tmp_path)(tmp_path / 'images/val/val0.png').labels.shape == (3, 40, 60)


def test_splits_under_their_longer_names_are_not_mixed(tmp_path):
    write(tmp_path, count=9)
    for kind, (old, new) in itertools.product(
        ('images', 'masks'), (('train', 'Training'), ('val', 'validation'))
    ):
        (tmp_path / kind / old).rename(tmp_path / kind / new)
    assert [len(Folder(tmp_path, split)) for split in ('train', 'val')] == [9, 9]


def test_the_check_names_the_ids_as_training_does(tmp_path):
    write(tmp_path, values=(0, 0, 1))
    (tmp_path / 'other.yaml').write_text('all: [1, no]')
    found = survey('folder', tmp_path, 'val', hierarchy=str(tmp_path / 'other.yaml'))
    assert found.pixels == {'no': 3200, '1': 1600, 'ignored': 0} and not found.problems
    assert 'unknown class' in survey('folder', tmp_path, 'val', hierarchy='voc').problems[0]
