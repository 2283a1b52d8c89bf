_base_ = [
    '../_base_/models/segformer_head_r18.py',
    '../_base_/datasets/camvid.py',
    '../_base_/schedules/adamw_short.py',
]
