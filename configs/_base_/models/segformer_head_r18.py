_base_ = './preprocessing.py'

model = dict(
    type='EncoderDecoder',
    data_preprocessor=dict(size=(224, 224)),
    backbone=dict(
        type='ResNet',
        depth=18,
        init_cfg=dict(type='Pretrained', checkpoint='hf://timm/resnet18.a1_in1k'),
    ),
    decode_head=dict(
        type='SegformerHead',
        in_index=(0, 1, 2, 3),
        in_channels=(64, 128, 256, 512),
        channels=96,
        dropout_ratio=0,
        num_classes=19,
        norm_cfg=dict(type='BN'),
    ),
    test_cfg=dict(mode='whole'),
)
