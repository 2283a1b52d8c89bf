"""Your own photos with a CSV of their horizons, in minutes on a CPU. See ``docs/horizon.md``."""

_base_ = '../_base_/horizon.py'

model = dict(
    # The last stage is left out and the first is frozen, which halves the time of a step.
    backbone=dict(
        num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(2,), frozen_stages=1
    ),
    head=dict(
        in_channels=256,
        grid=4,
        bins=64,
        alpha='quantiles',
        rho='quantiles',
        normalisation='softmax',
        decoding='refined',
        smoothing=1.5,
        loss=dict(kind='cross_entropy', hinge=0, sigma=1.5),
    ),
)

photos = dict(type='Photos', data_root='data/own', short_side=192)
whole = [dict(type='SquareView', size=128)]
# Most photos are nearly level, so the tilts have to come from here.
augmented = [
    dict(type='SquareView', size=128, smallest=0.7, flip=0.5, rotate=12, shift=0.3, inside=True)
]
train_dataloader = dict(
    batch_sampler=dict(total=16),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type='InfiniteSampler'),
    dataset=dict(photos, pipeline=augmented),
)
val_dataloader = dict(num_workers=0, dataset=dict(photos, pipeline=whole))
test_dataloader = dict(num_workers=0, dataset=dict(photos, pipeline=whole))

train_cfg = dict(_delete_=True, type='ResumableIterBasedTrainLoop', max_iters=500, val_interval=250)
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(lr=1e-3, weight_decay=0.01))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, end=20, by_epoch=False),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
default_hooks = dict(
    logger=dict(log_metric_by_epoch=False),
    checkpoint=dict(by_epoch=False, interval=250, save_best=None),
)
log_processor = dict(by_epoch=False)
