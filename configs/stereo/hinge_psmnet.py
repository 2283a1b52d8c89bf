"""CDN on PSMNet with hinge-W1, on Scene Flow. ``docs/stereo.md`` gives the rows of each table."""

_base_ = '../_base_/runtime.py'

model = dict(
    type='StereoEstimator',
    backbone=dict(type='PSMFeatures'),
    neck=dict(type='PSMAggregation'),
    head=dict(type='DisparityHead', max_disparity=192, normalisation='softplus', hinge=0.01),
)

scene_flow = dict(type='SceneFlow', data_root='data/sceneflow')
train_dataloader = dict(
    batch_size=None,
    batch_sampler=dict(type='GlobalBatchSampler', total=8),
    num_workers=4,
    sampler=dict(type='DefaultSampler', shuffle=True),
    collate_fn=dict(type='default_collate'),
    dataset=dict(scene_flow, split='train', pipeline=[dict(type='PackPair', crop_size=(256, 512))]),
)
test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    collate_fn=dict(type='default_collate'),
    dataset=dict(scene_flow, split='test', pipeline=[dict(type='PackPair')]),
)
test_evaluator = dict(type='StereoMetric', edges='image')
# Scene Flow has no validation split.
val_cfg = None

train_cfg = dict(type='ResumableEpochBasedTrainLoop', max_epochs=10)
optim_wrapper = dict(
    type='OptimWrapper',
    constructor='RiemannianOptimWrapperConstructor',
    optimizer=dict(type='Adam', lr=1e-3, fused=True),
)
default_hooks = dict(checkpoint=dict(by_epoch=True, interval=1))
log_processor = dict(by_epoch=True)
