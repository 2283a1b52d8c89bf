import pytest
import torch
from mmengine import Config
from mmengine.optim import build_optim_wrapper
from mmseg.registry import MODELS

from tests.helpers import REPOSITORY

CONFIGS = REPOSITORY / 'configs'
NETWORKS = {
    'deeplabv3plus_r101': 'deeplabv3plus/deeplabv3plus_r101-d8_4xb2-80k_cityscapes-512x1024.py',
    'ocrnet_hr48': 'ocrnet/ocrnet_hr48_4xb2-80k_cityscapes-512x1024.py',
}
#: The paper's learning rates, by the start of a parameter's name.
RATES = {
    'deeplabv3plus_r101': {
        'backbone.stem': 1e-3,
        'backbone.layer1': 1e-3,
        'backbone.layer2': 1.5e-3,
        'backbone.layer3': 1.5e-3,
        'backbone.layer4': 2e-3,
        '': 1e-2,
    },
    'ocrnet_hr48': {'backbone.layer1': 1e-3, 'backbone': 2e-3, '': 1e-2},
}


def shapes(settings):
    with torch.device('meta'):
        model = MODELS.build(settings)
    return {name: parameter.shape for name, parameter in model.named_parameters()}


@pytest.mark.parametrize('network', NETWORKS)
def test_the_networks_are_mmsegmentations(tmp_path, network):
    stock = tmp_path / 'stock.py'
    stock.write_text(f"_base_ = 'mmseg::{NETWORKS[network]}'")
    ours = Config.fromfile(CONFIGS / f'flat_euc_{network}.py')
    assert shapes(ours.model) == shapes(Config.fromfile(stock).model)


@pytest.mark.parametrize('network', NETWORKS)
@pytest.mark.parametrize('method', ['flat_euc', 'flat_hyp', 'hssn'])
def test_paper_configs_follow_the_recipe(method, network):
    config = Config.fromfile(CONFIGS / f'{method}_{network}.py')
    model = MODELS.build(config.model)
    optimizer = build_optim_wrapper(model, config.optim_wrapper).optimizer
    found = {
        parameter: (group['lr'], group['momentum'], group['weight_decay'])
        for group in optimizer.param_groups
        for parameter in group['params']
    }
    special = {'offsets': (1e-4, 0.9, 0), 'normals': (1e-3, 0, 0)}
    for name, parameter in model.named_parameters():
        rate = next(rate for start, rate in RATES[network].items() if name.startswith(start))
        expected = special.get(name.rpartition('.')[2], (rate, 0.9, 5e-5))
        assert found[parameter] == pytest.approx(expected), name

    head = model.decode_head[-1] if network == 'ocrnet_hr48' else model.decode_head
    assert next(head.conv_seg.parameters()).shape[:2] == (26 if method == 'hssn' else 19, 512)
    assert hasattr(head.conv_seg, 'offsets') == (method == 'flat_hyp')
    if method == 'hssn':
        assert head.proj_head.proj[0].in_channels == (384 if network == 'ocrnet_hr48' else 2048)
    assert (config.train_cfg.max_iters, config.train_dataloader.batch_sampler.total) == (80000, 8)


@pytest.mark.parametrize('method', ['flat_euc', 'flat_hyp', 'hssn'])
def test_camvid_configs_validate_on_val_and_test_on_test(method):
    config = Config.fromfile(CONFIGS / f'camvid/{method}_r18.py')
    for phase in ('train', 'val', 'test'):
        dataset = config[f'{phase}_dataloader'].dataset
        assert (dataset.type, dataset.split) == ('CamVid', phase)
