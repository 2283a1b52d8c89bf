"""For fine-tuning in a few thousand steps. The learning rates were chosen on CamVid's `val`."""

train_cfg = dict(type='ResumableIterBasedTrainLoop', max_iters=1500, val_interval=750)
optim_wrapper = dict(
    type='OptimWrapper',
    constructor='RiemannianOptimWrapperConstructor',
    optimizer=dict(type='AdamW', lr=2e-3, weight_decay=0.01, fused=True),
)
param_scheduler = dict(type='PolyLR', power=0.9, by_epoch=False)
