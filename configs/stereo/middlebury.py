"""A small network for real scenes, which trains on a CPU. The settings were chosen on `val`."""

_base_ = '../_base_/runtime.py'

model = dict(
    type='StereoEstimator',
    backbone=dict(type='CensusFeatures'),
    neck=dict(type='GuidedAggregation'),
    head=dict(
        type='ScaledHead',
        max_disparity=192,
        output_weights=(0.2, 0.3, 1.0),
        normalisation='softmax',
        loss='cross_entropy',
        sampled_pixels=1024,
    ),
)

scenes = dict(type='Middlebury', data_root='data/middlebury', pipeline=[dict(type='PackPair')])
# The sides are not multiples of 16, so the model learns to ignore the padding that it adds.
augmentation = dict(type='AugmentPair', crop_size=(92, 282))
train_dataloader = dict(
    batch_size=None,
    batch_sampler=dict(type='GlobalBatchSampler', total=2),
    num_workers=0,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    collate_fn=dict(type='default_collate'),
    dataset=dict(scenes, split='train', pipeline=[augmentation, dict(type='PackPair')]),
)
test_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    collate_fn=dict(type='default_collate'),
    dataset=dict(scenes, split='test'),
)
val_dataloader = dict(test_dataloader, dataset=dict(scenes, split='val'))
val_evaluator = dict(type='StereoMetric')
test_evaluator = dict(type='StereoMetric')

train_cfg = dict(type='ResumableIterBasedTrainLoop', max_iters=4000, val_interval=2000)
optim_wrapper = dict(
    type='OptimWrapper',
    constructor='RiemannianOptimWrapperConstructor',
    optimizer=dict(type='AdamW', lr=1e-2, betas=(0.9, 0.98), weight_decay=0.01, fused=True),
    clip_grad=dict(max_norm=1),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, end=20, by_epoch=False),
    dict(type='PolyLR', power=1, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval=500))
