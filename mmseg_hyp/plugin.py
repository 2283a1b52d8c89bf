"""Importing this module patches the OpenMMLab stack and registers every part with it.

Configs name it in ``custom_imports``. In a script, import it before ``mmseg.apis``,
``mmseg.models`` or ``mmseg.utils``, which do not import without it.
"""

from importlib import import_module

from mmseg_hyp import compat

compat.apply()

for _module in (
    'datasets.augmentation',
    'datasets.catalogue',
    'datasets.folder',
    'datasets.wilddash',
    'engine.batching',
    'engine.checkpoint_guard',
    'engine.pretrained',
    'evaluation.metric',
    'models.hssn_head',
    'models.hyperbolic_head',
    'models.masked_losses',
    'rbc.bin_loss',
    'rbc.horizon.datasets',
    'rbc.horizon.fitting',
    'rbc.horizon.metric',
    'rbc.horizon.model',
    'rbc.stereo.aggregation',
    'rbc.stereo.datasets',
    'rbc.stereo.features',
    'rbc.stereo.head',
    'rbc.stereo.metric',
    'rbc.stereo.model',
):
    import_module(f'mmseg_hyp.{_module}')
