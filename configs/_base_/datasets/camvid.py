_base_ = './cityscapes.py'

camvid = dict(type='CamVid', data_root='data/camvid')

train_dataloader = dict(
    batch_sampler=dict(total=4),
    num_workers=1,
    dataset=dict(
        **camvid,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='ScaledCrop', ratio_range=(0.7, 1.4), crop_size=(224, 224)),
            dict(type='RandomFlip', prob=0.5),
            dict(type='ColourDistortion'),
            dict(type='PackSegInputs'),
        ],
    ),
)
val_dataloader = dict(num_workers=1, dataset=dict(**camvid, split='val'))
test_dataloader = dict(num_workers=1, dataset=dict(**camvid, split='test'))
