train_cfg = dict(type='ResumableIterBasedTrainLoop', max_iters=80000, val_interval=8000)
optim_wrapper = dict(
    type='OptimWrapper',
    constructor='RiemannianOptimWrapperConstructor',
    optimizer=dict(type='SGD', lr=0.01, momentum=0.9, weight_decay=5e-5),
)
# With no `end`, the curve spans max_iters. It covers every group, offsets and normals too.
param_scheduler = dict(type='PolyLR', power=0.9, eta_min=5e-5, by_epoch=False)
