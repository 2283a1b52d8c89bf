"""Importing this module makes the OpenMMLab stack run, and registers this package's parts.

Configs name it in ``custom_imports``. In a script, import it before ``mmseg.apis``,
``mmseg.models`` or ``mmseg.utils``, which do not import without it.
"""

from importlib import import_module

from mmseg_hyp import compat

compat.apply()

for _module in (
    'tasks.segmentation.datasets.augmentation',
    'tasks.segmentation.datasets.catalogue',
    'tasks.segmentation.datasets.folder',
    'tasks.segmentation.datasets.merged',
    'tasks.segmentation.datasets.wilddash',
    'tasks.segmentation.datasets.working_size',
    'engine.batching',
    'engine.checkpoint_guard',
    'engine.parts',
    'engine.pretrained',
    'engine.transformers_backbone',
    'tasks.segmentation.feature_hook',
    'tasks.segmentation.metric',
    'tasks.segmentation.models.cosine_head',
    'tasks.segmentation.models.detail_head',
    'tasks.segmentation.models.feature_crops',
    'tasks.segmentation.models.hssn_head',
    'tasks.segmentation.models.hssn_segmentor',
    'tasks.segmentation.models.hyperbolic_head',
    'tasks.segmentation.models.parts',
    'tasks.horizon.bin_loss',
    'tasks.horizon.datasets',
    'tasks.horizon.fitting',
    'tasks.horizon.metric',
    'tasks.horizon.model',
    'tasks.horizon.photos',
    'tasks.stereo.aggregation',
    'tasks.stereo.augmentation',
    'tasks.stereo.census',
    'tasks.stereo.datasets',
    'tasks.stereo.features',
    'tasks.stereo.folder',
    'tasks.stereo.guided',
    'tasks.stereo.head',
    'tasks.stereo.metric',
    'tasks.stereo.model',
    'tasks.segmentation.task',
    'tasks.horizon.task',
    'tasks.stereo.task',
):
    import_module(f'mmseg_hyp.{_module}')
