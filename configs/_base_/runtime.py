custom_imports = dict(imports=['mmseg_hyp.plugin'])
default_scope = 'mmseg'
env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),  # Without a GPU, gloo is used instead.
)
model_wrapper_cfg = dict(type='AnyDeviceDistributedDataParallel')
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type='AtomicCheckpointHook', by_epoch=False, interval=2000, max_keep_ckpts=2),
)
log_processor = dict(by_epoch=False)

val_cfg = dict(type='SyncBuffersValLoop')
test_cfg = dict(type='TestLoop')
