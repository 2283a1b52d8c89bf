"""Horizon Lines in the Wild. ``docs/horizon.md`` gives the overrides for Tables 3 and 5."""

_base_ = '../_base_/horizon.py'

model = dict(head=dict(alpha='quantiles', rho='quantiles', loss=dict(hinge_target=True)))
train_dataloader = dict(dataset=dict(type='HLW', data_root='data/hlw'))
val_dataloader = dict(dataset=dict(type='HLW', data_root='data/hlw'))
test_dataloader = dict(dataset=dict(type='HLW', data_root='data/hlw'))
