_base_ = 'flat_euc_dinov2.py'

model = dict(decode_head=dict(type='HyperbolicHead', base='DetailHead', margin=0.5))
optim_wrapper = dict(
    offsets=dict(type='RiemannianAdam', lr=1e-3),
    normals=dict(type='Adam', lr=0.1),
)
