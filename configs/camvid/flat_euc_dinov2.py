"""A light head on a frozen DINOv2. The settings were chosen on CamVid's `val`."""

_base_ = [
    '../_base_/models/detail_head_dinov2.py',
    '../_base_/datasets/camvid.py',
    '../_base_/schedules/adamw_short.py',
]

# The backbone sees each image unchanged, so its features are computed once and kept on disk.
# The model crops and mirrors the features instead.
train_dataloader = dict(
    batch_sampler=dict(total=8),
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='ToWorkingResolution', one_tile=True),
            dict(type='PackSegInputs'),
        ]
    ),
)
default_hooks = dict(feature_cache=dict(type='FeatureCacheHook', max_gigabytes=20))

train_cfg = dict(max_iters=2000, val_interval=1000)
optim_wrapper = dict(
    optimizer=dict(lr=3e-3),
    # The backbone's rates apply only if you lower model.backbone.frozen_stages.
    layer_decay=0.9,
    paramwise_cfg=dict(custom_keys={'conv_seg': dict(lr_mult=10), 'backbone': dict(lr_mult=0.01)}),
)
