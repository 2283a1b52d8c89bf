"""The functions that select this package's parts in any config."""

import copy

import pytest
from mmengine import Config

from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.engine.parts import select_engine_parts
from mmseg_hyp.task import task_of
from mmseg_hyp.tasks.segmentation.models.parts import select_model_parts
from tests.helpers import REPOSITORY

SHIPPED = sorted(
    str(path.relative_to(REPOSITORY))
    for path in REPOSITORY.glob('configs/**/*.py')
    if '_base_' not in path.parts
)


def select(config):
    """Select the parts, and check that selecting them again changes nothing."""
    results = []
    for _ in range(2):
        select_engine_parts(config)
        if 'model' in config and task_of(config).name == 'segmentation':
            select_model_parts(config)
        results.append(copy.deepcopy(config.to_dict()))
    assert results[0] == results[1]
    return config


@pytest.mark.parametrize('name', SHIPPED)
def test_the_shipped_configs_select_the_parts_themselves(name):
    config = Config.fromfile(REPOSITORY / name)
    before = copy.deepcopy(config.to_dict())
    assert select(config).to_dict() == before


def test_a_stock_config_gets_the_parts_and_still_describes_a_stock_model(tmp_path):
    path = tmp_path / 'stock.py'
    path.write_text("_base_ = 'mmseg::beit/beit-base_upernet_8xb2-160k_ade20k-640x640.py'")
    config = Config.fromfile(path)
    config.model.decode_head.loss_decode.class_weight = [1.0] * 150
    stock_model = ModelSpec.from_config(config.to_dict(), {}).model
    select(config)
    assert ModelSpec.from_config(config.to_dict(), {}).model == stock_model
    assert config.model.decode_head.loss_decode.type == 'MaskedCrossEntropyLoss'
    assert config.default_hooks.chunked_loss.type == 'ChunkedLossHook'
    assert config.default_hooks.checkpoint.type == 'AtomicCheckpointHook'
    assert config.train_cfg.type == 'ResumableIterBasedTrainLoop'
    assert config.val_cfg.type == 'SyncBuffersValLoop'
    assert config.tta_model.type == 'MeanProbabilityTTAModel'
    assert config.optim_wrapper.constructor == 'RiemannianOptimWrapperConstructor'
    assert config.optim_wrapper.base_constructor == 'LayerDecayOptimizerConstructor'


def test_an_hssn_cascade_is_decoded_inside_a_tta_wrapper():
    heads = [dict(type='FCNHead'), dict(type='HSSNHead', base='OCRHead')]
    segmentor = dict(type='CascadeEncoderDecoder', decode_head=heads)
    model = select(Config(dict(model=dict(type='SegTTAModel', module=segmentor)))).model
    assert model.type == 'MeanProbabilityTTAModel'
    assert (model.module.type, model.module.base) == ('HSSNSegmentor', 'CascadeEncoderDecoder')


def test_the_runners_defaults_are_kept():
    settings = dict(train_cfg=dict(by_epoch=True), val_cfg={}, find_unused_parameters=True)
    config = select(Config(settings))
    assert config.train_cfg == dict(type='ResumableEpochBasedTrainLoop')
    assert config.val_cfg == dict(type='SyncBuffersValLoop')
    assert config.default_hooks.checkpoint == dict(type='AtomicCheckpointHook', interval=1)
    assert config.model_wrapper_cfg.find_unused_parameters


def test_custom_and_disabled_parts_are_left_alone():
    settings = dict(
        train_cfg=dict(type='CustomLoop'),
        val_cfg=None,
        default_hooks=dict(checkpoint=None),
        optim_wrapper=dict(constructor='CustomConstructor', generator={}, discriminator={}),
        model_wrapper_cfg=dict(type='MMSeparateDistributedDataParallel'),
    )
    assert select(Config(copy.deepcopy(settings))).to_dict() == settings
