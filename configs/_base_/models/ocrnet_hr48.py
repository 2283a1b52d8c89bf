_base_ = './preprocessing.py'

norm_cfg = dict(type='SyncBN')
branch_widths = (48, 96, 192, 384)
any_stage = dict(
    in_index=(0, 1, 2, 3),
    in_channels=branch_widths,
    input_transform='resize_concat',
    dropout_ratio=0,
    num_classes=19,
    norm_cfg=norm_cfg,
)

# A derived config can only replace a whole list, so the two stages are named for it to reuse.
fcn_stage = dict(
    any_stage,
    type='FCNHead',
    channels=sum(branch_widths),
    kernel_size=1,
    num_convs=1,
    concat_input=False,
    loss_decode=dict(type='CrossEntropyLoss', loss_weight=0.4),
)
ocr_stage = dict(any_stage, type='OCRHead', channels=512, ocr_channels=256)

model = dict(
    type='CascadeEncoderDecoder',
    num_stages=2,
    backbone=dict(
        type='HRNet',
        extra={
            f'stage{len(widths)}': dict(
                block=block,
                num_modules=modules,
                num_branches=len(widths),
                num_blocks=(4,) * len(widths),
                num_channels=widths,
            )
            for block, modules, widths in (
                ('BOTTLENECK', 1, (64,)),
                ('BASIC', 1, branch_widths[:2]),
                ('BASIC', 4, branch_widths[:3]),
                ('BASIC', 3, branch_widths),
            )
        },
        norm_cfg=norm_cfg,
        init_cfg=dict(type='Pretrained', checkpoint='open-mmlab://msra/hrnetv2_w48'),
    ),
    decode_head=[fcn_stage, ocr_stage],
    test_cfg=dict(mode='whole'),
)
