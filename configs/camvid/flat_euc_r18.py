_base_ = [
    '../_base_/models/segformer_head_r18.py',
    '../_base_/datasets/camvid.py',
    '../_base_/schedules/adamw_short.py',
]

# On so short a schedule the classifier needs a far higher rate than the rest (chosen on `val`).
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={'conv_seg': dict(lr_mult=15)}))
