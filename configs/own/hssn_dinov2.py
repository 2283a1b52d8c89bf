_base_ = 'flat_euc_dinov2.py'

model = dict(
    type='HSSNSegmentor',
    base='FeatureCropSegmentor',
    decode_head=dict(type='HSSNHead', base='DetailHead'),
)
