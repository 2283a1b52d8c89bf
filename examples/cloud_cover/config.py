custom_imports = dict(imports=['mmseg_hyp.plugin', 'cloud_cover'])
task = 'cloud_cover'

model = dict(type='CloudCoverModel')

train_dataloader = dict(
    batch_size=8,
    dataset=dict(type='Skies', count=64),
    sampler=dict(type='InfiniteSampler'),
    collate_fn=dict(type='default_collate'),
)
test_dataloader = dict(
    batch_size=4,
    dataset=dict(type='Skies', count=24, seed=1),
    sampler=dict(type='DefaultSampler', shuffle=False),
    collate_fn=dict(type='default_collate'),
)
test_evaluator = dict(type='CloudCoverMetric')

train_cfg = dict(by_epoch=False, max_iters=100)
test_cfg = dict()
optim_wrapper = dict(optimizer=dict(type='Adam', lr=0.1))
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=100))
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
