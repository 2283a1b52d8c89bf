"""What the horizon configs share: ResNet-18 and the recipe of "Hinge-Wasserstein"."""

_base_ = './runtime.py'

model = dict(
    type='HorizonEstimator',
    data_preprocessor=dict(
        type='ImgDataPreprocessor', mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    ),
    backbone=dict(
        type='ResNet',
        depth=18,
        init_cfg=dict(type='Pretrained', checkpoint='hf://timm/resnet18.a1_in1k'),
    ),
    head=dict(
        type='HorizonHead',
        in_channels=512,
        bins=100,
        normalisation='softplus',
        decoding='mode',
        loss=dict(type='BinLoss', kind='w1', hinge=0.01, sigma=4),
    ),
)
custom_hooks = [dict(type='FitBinsHook')]

train_dataloader = dict(
    batch_size=None,
    batch_sampler=dict(type='GlobalBatchSampler', total=40),
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type='DefaultSampler', shuffle=True),
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        split='train', pipeline=[dict(type='SquareView', size=224, smallest=0.85, flip=0.5)]
    ),
)
val_dataloader, test_dataloader = (
    dict(
        batch_size=40,
        num_workers=4,
        sampler=dict(type='DefaultSampler', shuffle=False),
        collate_fn=dict(type='default_collate'),
        dataset=dict(split=split, pipeline=[dict(type='SquareView', size=224)]),
    )
    for split in ('val', 'test')
)
val_evaluator = dict(type='HorizonMetric')
test_evaluator = dict(type='HorizonMetric')

train_cfg = dict(type='ResumableEpochBasedTrainLoop', max_epochs=500, val_interval=1)
optim_wrapper = dict(
    type='AmpOptimWrapper',
    constructor='RiemannianOptimWrapperConstructor',
    optimizer=dict(type='AdamW', lr=2e-4, weight_decay=1e-4, fused=True),
)
# The learning rate rises for five epochs, and then stays constant.
param_scheduler = dict(type='LinearLR', start_factor=0.1, end=6)
default_hooks = dict(
    logger=dict(log_metric_by_epoch=True),
    checkpoint=dict(by_epoch=True, interval=1, save_best='AUC', rule='greater'),
)
log_processor = dict(by_epoch=True)
