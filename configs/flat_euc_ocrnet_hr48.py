_base_ = [
    '_base_/models/ocrnet_hr48.py',
    '_base_/datasets/cityscapes.py',
    '_base_/schedules/sgd_80k.py',
]

optim_wrapper = dict(
    paramwise_cfg=dict(
        custom_keys={'backbone': dict(lr_mult=0.2), 'backbone.layer1': dict(lr_mult=0.1)}
    )
)
