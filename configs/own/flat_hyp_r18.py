_base_ = 'flat_euc_r18.py'

model = dict(decode_head=dict(type='HyperbolicHead', base='SegformerHead'))
optim_wrapper = dict(offsets=dict(type='RiemannianAdam', lr=1e-3))
