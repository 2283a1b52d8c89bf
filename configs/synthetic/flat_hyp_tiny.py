"""The demo's model: a narrow ResNet-18 from random weights, on the scenes that the demo draws."""

_base_ = [
    '../_base_/models/segformer_head_r18.py',
    '../_base_/datasets/cityscapes.py',
    '../_base_/schedules/adamw_short.py',
]

model = dict(
    data_preprocessor=dict(size=(128, 128)),
    backbone=dict(stem_channels=24, base_channels=16, init_cfg=None),
    decode_head=dict(
        type='HyperbolicHead',
        base='SegformerHead',
        margin=0.5,
        in_channels=(16, 32, 64, 128),
        channels=48,
    ),
)
synthetic = dict(data_root='work_dirs/demo/synthetic/clear')
train_dataloader = dict(
    batch_sampler=dict(total=4),
    num_workers=0,
    dataset=dict(
        **synthetic,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='RandomCrop', crop_size=(128, 128)),
            dict(type='RandomFlip', prob=0.5),
            dict(type='ColourDistortion', hue_delta=4),
            dict(type='PackSegInputs'),
        ],
    ),
)
val_dataloader = dict(num_workers=0, dataset=synthetic)
test_dataloader = dict(num_workers=0, dataset=synthetic)

train_cfg = dict(max_iters=1000, val_interval=1000)
optim_wrapper = dict(
    optimizer=dict(lr=5e-3),
    offsets=dict(type='RiemannianAdam', lr=1e-3),
    normals=dict(type='Adam', lr=0.1),
)
randomness = dict(seed=0)
