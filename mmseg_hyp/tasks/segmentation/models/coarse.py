"""Predictions whose logits stay at the head's resolution until a chunk of rows is read."""

import functools
from collections.abc import Sequence
from typing import Any

from mmseg.models import EncoderDecoder
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.structures import SegDataSample
from torch import Tensor

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.tasks.segmentation.models.embedding_norms import latest_norms
from mmseg_hyp.tasks.segmentation.models.hssn_segmentor import add_hssn_decoding
from mmseg_hyp.tasks.segmentation.models.stock_heads import last_head, require_classifier


def head_logits(segmentor: EncoderDecoder, inputs: Tensor, metas: list[dict[str, Any]]) -> Tensor:
    """Return the logits (N, K, h, w) that a prediction would resize."""
    head = last_head(segmentor)
    head.predict_by_feat = lambda logits, *_: logits
    try:
        return segmentor.encode_decode(inputs, metas)
    finally:
        del head.predict_by_feat


def predict_coarsely(segmentor: Any) -> None:
    """Make predictions carry ``coarse_logits`` in place of ``seg_logits`` and ``pred_sem_seg``.

    A model that slides a window, has one output channel or overrides ``predict`` keeps its
    full-size predictions. An HSSN head is decoded even if the model names a stock segmentor.
    """
    add_hssn_decoding(segmentor)
    head = last_head(segmentor)
    if (
        getattr(type(segmentor), 'predict', None) is EncoderDecoder.predict
        and (segmentor.test_cfg or {}).get('mode', 'whole') == 'whole'
        and getattr(type(head), 'predict_by_feat', None) is BaseDecodeHead.predict_by_feat
        and head.out_channels > 1
    ):
        segmentor.predict = functools.partial(_predict, segmentor)


def _predict(
    segmentor: EncoderDecoder, inputs: Tensor, samples: Sequence[SegDataSample]
) -> Sequence[SegDataSample]:
    if any(sample.get('flip') for sample in samples):
        return EncoderDecoder.predict(segmentor, inputs, samples)
    head = last_head(segmentor)
    batch = head_logits(segmentor, inputs, [sample.metainfo for sample in samples])
    norms = latest_norms(segmentor)
    for index, (logits, sample) in enumerate(zip(batch.contiguous(), samples, strict=True)):
        steps = (
            Resize(tuple(inputs.shape[2:]), head.align_corners, padding_of(sample)),
            Resize(tuple(sample.ori_shape[:2]), head.align_corners),
        )
        set_coarse_logits(segmentor, sample, Resized(logits, steps))
        if norms is not None:
            sample.coarse_norms = Resized(norms[index], steps)
    return samples


def is_coarse(segmentor: Any) -> bool:
    """Tell whether :func:`predict_coarsely` has changed a segmentor's predictions."""
    return getattr(segmentor.predict, 'func', None) is _predict


def why_no_norms(segmentor: Any) -> str | None:
    """Return why a prepared model's predictions cannot have the embeddings' norms, if so."""
    if last_head(segmentor) is None or not is_coarse(segmentor):
        return 'this way of predicting gives only logits'
    try:
        require_classifier(last_head(segmentor), 'give embeddings')
    except InputError as error:
        return str(error)
    return None


def padding_of(sample: SegDataSample) -> tuple[int, ...]:
    """Return the pixels that the data preprocessor added on the left, right, top and bottom."""
    return tuple(sample.get('img_padding_size', sample.get('padding_size', (0, 0, 0, 0))))


def set_coarse_logits(segmentor: Any, sample: SegDataSample, logits: Resized) -> None:
    """Store a prediction's logits in its sample, with the tree of an HSSN head."""
    sample.coarse_logits = logits
    if hasattr(head := last_head(segmentor), 'hierarchy'):
        sample.set_metainfo({'hierarchy': head.hierarchy})
