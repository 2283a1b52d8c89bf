_base_ = 'flat_euc_r18.py'

model = dict(
    type='HSSNSegmentor',
    decode_head=dict(
        type='HSSNHead', base='SegformerHead', hierarchy='cityscapes', classes='cityscapes'
    ),
)
