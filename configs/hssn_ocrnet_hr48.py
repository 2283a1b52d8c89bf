_base_ = 'flat_euc_ocrnet_hr48.py'

model = dict(
    type='HSSNSegmentor',
    base='CascadeEncoderDecoder',
    decode_head=[
        _base_.fcn_stage,
        dict(
            _base_.ocr_stage,
            type='HSSNHead',
            base='OCRHead',
            hierarchy='cityscapes',
            classes='cityscapes',
        ),
    ],
)
