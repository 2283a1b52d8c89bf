"""Telling which kind of model a released checkpoint holds."""

import re

from mmseg_hyp.checkpoints.reading import Checkpoint, weights_of
from mmseg_hyp.errors import InputError

#: HSSN has a logit for each of Cityscapes' 19 classes and 7 groups.
_HSSN_LOGITS = 26


def detect_kind(checkpoint: Checkpoint) -> tuple[str, str]:
    """Return ``'flat_hyp'``, ``'flat_euc'``, ``'hssn'`` or ``'cdn'``, and the evidence in words.

    Euclidean and hyperbolic files have the same keys. They differ in the stored training config,
    and in the offsets, which a Euclidean run leaves at zero.
    """
    weights = weights_of(checkpoint)
    if any(name.startswith('feature_extraction.') for name in weights):
        if 'best_RMSE' in checkpoint:
            raise InputError(
                'the file stores best_RMSE, so it is a CDN depth model, whose bins are depths. '
                'Only disparity models, which store best_EPE, can be converted'
            )
        return 'cdn', 'it has the layers of a stereo network'

    config = str(checkpoint.get('meta', {}).get('config'))
    settings = re.findall(r'^[^#\n]*\bhyperbolic\s*=\s*(True|False)\b', config, re.MULTILINE)
    if 'True' in settings:
        return 'flat_hyp', 'its training config has hyperbolic=True'
    if 'offsets' in weights and weights['offsets'].any():
        if settings:
            raise InputError(
                'the file contradicts itself: its training config has hyperbolic=False, but its '
                'gyroplane offsets were trained. Convert an unmodified copy of the released file'
            )
        return 'flat_hyp', 'its gyroplane offsets were trained'

    for name in ('decode_head.conv_seg.weight', 'decode_head.1.conv_seg.weight'):
        if name in weights and len(weights[name]) == _HSSN_LOGITS:
            return 'hssn', f'its classifier has {_HSSN_LOGITS} outputs'
    return 'flat_euc', 'it has no trained gyroplane offsets, HSSN classifier or stereo layers'
