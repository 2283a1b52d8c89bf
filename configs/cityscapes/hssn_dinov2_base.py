_base_ = 'flat_euc_dinov2_base.py'

model = dict(
    type='HSSNSegmentor',
    decode_head=dict(
        type='HSSNHead', base='DetailHead', hierarchy='cityscapes', classes='cityscapes'
    ),
)
