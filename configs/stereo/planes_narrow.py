"""A narrow PSMNet on generated scenes, for a CPU. It sees disparities up to 64 px."""

_base_ = 'hinge_psmnet.py'

model = dict(
    backbone=dict(channels=8, blocks=(1, 1, 1, 1)),
    neck=dict(in_channels=8, channels=16),
    # With a third of the bins, this hinge is the paper's 0.01.
    head=dict(in_channels=16, max_disparity=64, hinge=0.03),
)

planes = dict(_delete_=True, type='Planes', pipeline=[dict(type='PackPair')])
train_dataloader = dict(
    batch_sampler=dict(total=4),
    num_workers=0,
    dataset=dict(planes, split='train', size=(48, 192)),
)
test_dataloader = dict(num_workers=0, dataset=dict(planes, split='test'))
val_dataloader = dict(
    _base_.test_dataloader,
    num_workers=0,
    dataset=dict(type='Planes', split='val', count=30, pipeline=[dict(type='PackPair')]),
)
val_evaluator = dict(type='StereoMetric')
val_cfg = dict(_delete_=True, type='SyncBuffersValLoop')

train_cfg = dict(
    _delete_=True, type='ResumableIterBasedTrainLoop', max_iters=1500, val_interval=750
)
optim_wrapper = dict(optimizer=dict(lr=4e-3))
param_scheduler = dict(type='CosineAnnealingLR', by_epoch=False)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=500))
log_processor = dict(by_epoch=False)
