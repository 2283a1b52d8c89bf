_base_ = [
    '_base_/models/deeplabv3plus_r101.py',
    '_base_/datasets/cityscapes.py',
    '_base_/schedules/sgd_80k.py',
]

optim_wrapper = dict(
    paramwise_cfg=dict(
        custom_keys={
            'backbone.stem': dict(lr_mult=0.1),
            'backbone.layer1': dict(lr_mult=0.1),
            'backbone.layer2': dict(lr_mult=0.15),
            'backbone.layer3': dict(lr_mult=0.15),
            'backbone.layer4': dict(lr_mult=0.2),
        }
    )
)
