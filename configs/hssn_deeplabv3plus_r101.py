_base_ = 'flat_euc_deeplabv3plus_r101.py'

model = dict(
    type='HSSNSegmentor',
    decode_head=dict(
        type='HSSNHead',
        base='DepthwiseSeparableASPPHead',
        hierarchy='cityscapes',
        classes='cityscapes',
    ),
)
