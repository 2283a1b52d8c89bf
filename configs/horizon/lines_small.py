"""Synthetic lines at 64x64 under a narrow network, for a CPU."""

_base_ = 'lines_r18.py'

model = dict(
    backbone=dict(
        stem_channels=16,
        base_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(2,),
        zero_init_residual=True,
        init_cfg=None,
    ),
    head=dict(in_channels=64, grid=4),
)
small = dict(size=64, pipeline=[dict(type='SquareView', size=64)])
# Rotations and shifts keep the network from memorising which of two lines was labelled.
augmented = [dict(type='SquareView', size=64, flip=0.5, rotate=180, shift=0.05)]
train_dataloader = dict(
    num_workers=0, persistent_workers=False, dataset=dict(small, pipeline=augmented)
)
val_dataloader = dict(num_workers=0, dataset=small)
test_dataloader = dict(num_workers=0, dataset=small)

train_cfg = dict(max_epochs=20, val_interval=20)
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(lr=3e-3),
    # At the backbone's learning rate, W1 drives many bins to zero, and they never recover.
    # The factor was chosen on `val`, for plain W1.
    paramwise_cfg=dict(custom_keys={'head': dict(lr_mult=0.03)}),
)
param_scheduler = dict(_delete_=True, type='CosineAnnealingLR', by_epoch=False)
default_hooks = dict(logger=dict(interval=100), checkpoint=dict(interval=10, save_best=None))
