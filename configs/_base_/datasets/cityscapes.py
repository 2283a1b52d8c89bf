_base_ = '../segmentation.py'

train_dataloader = dict(
    # The batch is global. A batch_size, which counts images per rank, would override it.
    batch_size=None,
    batch_sampler=dict(type='GlobalBatchSampler', total=8),
    num_workers=2,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(
        type='Cityscapes',
        data_root='data/cityscapes',
        split='train',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(
                type='ScaledCrop', scale=(2048, 1024), ratio_range=(0.5, 2), crop_size=(512, 1024)
            ),
            dict(type='RandomFlip', prob=0.5),
            dict(type='ColourDistortion'),
            dict(type='PackSegInputs'),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='Cityscapes', data_root='data/cityscapes', split='val', pipeline=_base_.test_pipeline
    ),
)
test_dataloader = val_dataloader
