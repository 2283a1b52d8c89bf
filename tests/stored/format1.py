"""The config of the checkpoint and results beside it, which release 0.1.0 wrote."""

_base_ = '../../configs/synthetic/flat_hyp_tiny.py'

model = dict(
    backbone=dict(
        stem_channels=4,
        base_channels=4,
        num_stages=1,
        strides=(1,),
        dilations=(1,),
        out_indices=(0,),
    ),
    decode_head=dict(
        _delete_=True,
        type='HyperbolicHead',
        base='FCNHead',
        in_channels=4,
        channels=8,
        num_convs=1,
        num_classes=19,
        norm_cfg=dict(type='BN'),
    ),
)
optim_wrapper = dict(_delete_=True, type='OptimWrapper', optimizer=dict(type='AdamW', lr=0.02))
train_cfg = dict(max_iters=40)
