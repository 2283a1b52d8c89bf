_base_ = './runtime.py'

default_hooks = dict(
    chunked_loss=dict(type='ChunkedLossHook'),
    # With this interval, MMSegmentation's test.py draws every image under --show and --show-dir.
    visualization=dict(type='SegVisualizationHook', interval=1),
)
visualizer = dict(
    type='SegLocalVisualizer', name='visualizer', vis_backends=[dict(type='LocalVisBackend')]
)
val_evaluator = dict(type='HierarchyMetric', hierarchy='cityscapes')
test_evaluator = dict(type='HierarchyMetric', hierarchy='cityscapes')

# Every image is tested at its own size, whichever dataset it comes from.
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='PackSegInputs'),
]
tta_model = dict(type='MeanProbabilityTTAModel')
tta_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(
        type='TestTimeAug',
        transforms=[
            [
                dict(type='Resize', scale_factor=factor, keep_ratio=True)
                for factor in (0.5, 0.75, 1.0, 1.25, 1.5, 1.75)
            ],
            [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)],
            [dict(type='LoadAnnotations')],
            [dict(type='PackSegInputs')],
        ],
    ),
]
