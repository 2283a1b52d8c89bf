_base_ = './cityscapes.py'

# Photographs are resized to the size of the training images, and maps or slides are cut into tiles.
# 'auto' decides from the training images. 'resize' and 'tile' say which, and ':360' adds the size.
working_resolution = 'auto'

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
