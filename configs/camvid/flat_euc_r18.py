_base_ = [
    '../_base_/models/segformer_head_r18.py',
    '../_base_/datasets/camvid.py',
    '../_base_/schedules/adamw_short.py',
]

# On this short schedule, the classifier needs a much higher learning rate (chosen on `val`).
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={'conv_seg': dict(lr_mult=15)}))
