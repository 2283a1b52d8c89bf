_base_ = 'flat_euc_r18.py'

# The paper's margin of 4e-3 learns slowly: at that norm, a logit is nearly a step in the angle.
model = dict(decode_head=dict(type='HyperbolicHead', base='SegformerHead', margin=0.5))
optim_wrapper = dict(
    offsets=dict(type='RiemannianAdam', lr=1e-3),
    normals=dict(type='Adam', lr=0.1),
)
