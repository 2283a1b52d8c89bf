"""DINOv2-B, fine-tuned on Cityscapes, for GPUs. These are usual settings, and were not tuned."""

_base_ = [
    '../_base_/models/detail_head_dinov2.py',
    '../_base_/datasets/cityscapes.py',
    '../_base_/schedules/adamw_short.py',
]

model = dict(
    type='EncoderDecoder',
    data_preprocessor=dict(size=(728, 728), size_divisor=None),
    backbone=dict(name='facebook/dinov2-base', frozen_stages=-1, input_scale=1),
    decode_head=dict(channels=128, feature_channels=384, norm_cfg=dict(type='SyncBN')),
    train_cfg=None,
)

# A transformer does best at the size of its training crops, so larger images are cut into tiles.
working_resolution = 'tile:728'
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='ScaledCrop', scale=(2048, 1024), ratio_range=(0.5, 2), crop_size=(728, 728)),
            dict(type='RandomFlip', prob=0.5),
            dict(type='ColourDistortion'),
            dict(type='PackSegInputs'),
        ]
    )
)

train_cfg = dict(max_iters=40000, val_interval=4000)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3),
    layer_decay=0.9,
    paramwise_cfg=dict(custom_keys={'conv_seg': dict(lr_mult=10), 'backbone': dict(lr_mult=0.02)}),
)
