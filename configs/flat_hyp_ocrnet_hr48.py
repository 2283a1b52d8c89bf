_base_ = 'flat_euc_ocrnet_hr48.py'

model = dict(
    decode_head=[
        _base_.fcn_stage,
        dict(_base_.ocr_stage, type='HyperbolicHead', base='OCRHead', curvature=1.0, margin=4e-3),
    ]
)
optim_wrapper = dict(
    offsets=dict(type='RiemannianSGD', lr=1e-4, momentum=0.9),
    normals=dict(type='SGD', lr=1e-3),
)
