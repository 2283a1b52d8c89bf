"""Synthetic lines. ``docs/horizon.md`` gives the overrides for each row of Tables 1 and 6."""

_base_ = '../_base_/horizon.py'

model = dict(
    head=dict(
        alpha=dict(low=-1.5707963, high=1.5707963),
        rho=dict(low=-50 / 224, high=50 / 224, open_ends=True),
    )
)
train_dataloader = dict(dataset=dict(type='Lines', labelled='first'))
val_dataloader = dict(dataset=dict(type='Lines'))
test_dataloader = dict(dataset=dict(type='Lines'))
