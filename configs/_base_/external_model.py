"""The settings of `evaluate`, and of `test` for an ONNX file without a config."""

_base_ = './segmentation.py'

# The model, its hierarchy and the datasets come from the arguments.
test_evaluator = dict(hierarchy=None)
test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='Folder', pipeline=_base_.test_pipeline),
)
val_evaluator = None
default_hooks = dict(_delete_=True, logger=_base_.default_hooks.logger)
visualizer = dict(_delete_=True, type='Visualizer')
