"""Prints, as JSON, what importing the plugin does to the OpenMMLab stack. Run it as a script."""

import importlib
import json
import sys
import types
import warnings

import torch

PACKAGES = ('mmengine', 'mmcv', 'mmseg')


def is_ours(value):
    """Return whether this package defines a function or class, even under ``functools.wraps``."""
    if isinstance(value, classmethod | staticmethod):
        value = value.__func__
    if isinstance(value, types.FunctionType):
        return value.__globals__.get('__name__', '').startswith('mmseg_hyp')
    return isinstance(value, type) and value.__module__.startswith('mmseg_hyp')


def replaced_attributes():
    """List the stack's functions, methods and registered parts that are now this package's."""
    from mmengine.registry import Registry
    from mmengine.runner.checkpoint import CheckpointLoader

    found, stock_classes, registries = set(), set(), []
    for module_name, module in list(sys.modules.items()):
        if module_name.partition('.')[0] not in PACKAGES:
            continue
        for name, value in vars(module).items():
            if is_ours(value):
                found.add(f'{module_name}.{name}')
            elif isinstance(value, Registry):
                registries.append(value)
            elif isinstance(value, type) and value.__module__ == module_name:
                stock_classes.add(name)
                members = vars(value).items()
                found |= {f'{module_name}.{name}.{key}' for key, item in members if is_ours(item)}
    for registry in registries:
        for name, value in registry.module_dict.items():
            if name in stock_classes and is_ours(value):
                found.add(f'{registry.name}[{name!r}]')
    for scheme in ('', 'http://', 'https://'):
        if is_ours(CheckpointLoader._schemes[scheme]):
            found.add(f'CheckpointLoader[{scheme!r}]')
    return sorted(found)


def stock_results():
    """Train and run a stock model, in the ways that a global patch could change."""
    from mmengine import ConfigDict
    from mmengine.hooks import CheckpointHook
    from mmengine.optim import build_optim_wrapper
    from mmengine.registry import init_default_scope
    from mmengine.structures import PixelData
    from mmseg.registry import MODELS
    from mmseg.structures import SegDataSample

    init_default_scope('mmseg')
    torch.manual_seed(0)
    settings = ConfigDict(
        type='EncoderDecoder',
        backbone=dict(type='ResNet', depth=18, stem_channels=4, base_channels=4),
        decode_head=dict(type='FCNHead', in_channels=32, channels=4, num_classes=3),
        test_cfg=dict(mode='whole'),
    )
    tta = MODELS.build(dict(type='SegTTAModel', module=settings))
    head = tta.module.decode_head
    samples = [SegDataSample(gt_sem_seg=PixelData(data=torch.arange(36).view(1, 6, 6) % 3))]

    tied_accuracy = head.loss_by_feat(torch.zeros(1, 3, 3, 3), samples)['acc_seg'].item()
    logits = torch.randn(1, 3, 3, 3, requires_grad=True)
    loss = head.loss_by_feat(logits, samples)['loss_ce']
    (gradient,) = torch.autograd.grad(loss, logits, create_graph=True)
    (second_order,) = torch.autograd.grad(gradient.square().sum(), logits)

    views = [
        SegDataSample(seg_logits=PixelData(data=view), metainfo={'img_path': 'a.png'})
        for view in torch.randn(2, 3, 2, 2)
    ]
    (merged,) = tta.merge_preds([views])

    wrapper_settings = dict(
        optimizer=dict(type='SGD', lr=0.1), paramwise_cfg=dict(bias_lr_mult=2.0)
    )
    optimizer = build_optim_wrapper(head, wrapper_settings).optimizer
    groups_in_step = []
    optimizer.register_step_pre_hook(
        lambda *_: groups_in_step.extend(group['lr'] for group in optimizer.param_groups)
    )
    optimizer.step()
    return {
        'tied_accuracy': tied_accuracy,
        'second_order': second_order.flatten().tolist(),
        'tta': [merged.seg_logits.data.tolist(), merged.pred_sem_seg.data.tolist()],
        'optimizer': [type(optimizer).__name__, groups_in_step],
        'max_keep_ckpts': CheckpointHook(max_keep_ckpts=1).max_keep_ckpts,
    }


if __name__ == '__main__':
    warnings.simplefilter('ignore')
    # Without these two patches, MMSegmentation's models cannot be imported or built.
    for patch in ('python', 'ops'):
        importlib.import_module(f'mmseg_hyp.compat.{patch}').apply()
    before = stock_results()
    importlib.import_module('mmseg_hyp.plugin')
    report = {'before': before, 'after': stock_results(), 'replaced': replaced_attributes()}
    print(json.dumps(report))
