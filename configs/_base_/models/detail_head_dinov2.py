_base_ = './preprocessing.py'

model = dict(
    type='FeatureCropSegmentor',
    # A batch is padded to its largest image. The normalisation is replaced by the backbone's own.
    data_preprocessor=dict(size=None, size_divisor=1),
    backbone=dict(
        type='TransformersBackbone',
        name='facebook/dinov2-small',
        frozen_stages='all',
        input_scale=7 / 6,  # A patch then covers 12 pixels of the image.
        with_image=True,
    ),
    decode_head=dict(
        type='DetailHead',
        # These two are read from the backbone.
        in_index=None,
        in_channels=None,
        channels=48,
        dropout_ratio=0,
        num_classes=19,
        norm_cfg=dict(type='BN'),
    ),
    train_cfg=dict(crop_size=96, crops_per_image=3),
    test_cfg=dict(mode='whole'),
)
