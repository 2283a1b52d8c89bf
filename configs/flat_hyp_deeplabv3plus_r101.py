_base_ = 'flat_euc_deeplabv3plus_r101.py'

model = dict(
    decode_head=dict(
        type='HyperbolicHead',
        base='DepthwiseSeparableASPPHead',
        curvature=1.0,
        margin=4e-3,
        dropout_ratio=0,
    )
)
optim_wrapper = dict(
    offsets=dict(type='RiemannianSGD', lr=1e-4, momentum=0.9),
    normals=dict(type='SGD', lr=1e-3),
)
