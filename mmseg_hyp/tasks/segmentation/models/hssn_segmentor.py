"""Any stock segmentor, with the decoding that an HSSN head needs.

A segmentor passes one tensor on from its head, but HSSN has two results: logits for all nodes, and
labels for the leaves. The labels must be decoded last, after sliding windows are joined, padding is
removed and flips are undone.
"""

import functools
from typing import Any

from mmseg.models import BaseSegmentor
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.models.hssn_head import HSSNMixin
from mmseg_hyp.tasks.segmentation.models.stock_heads import last_head


@MODELS.register_module('HSSNSegmentor')
def build_hssn_segmentor(base: str | type = 'EncoderDecoder', **settings: Any) -> BaseSegmentor:
    """Build the segmentor of type ``base``, and let it decode the predictions of its HSSN head."""
    segmentor_class = MODELS.get(base) if isinstance(base, str) else base
    if segmentor_class is None:
        raise InputError(
            f"base must name a registered segmentor, such as 'EncoderDecoder', got {base!r}"
        )
    segmentor = segmentor_class(**settings)
    add_hssn_decoding(segmentor)
    return segmentor


def add_hssn_decoding(segmentor: Any) -> None:
    """Give a built segmentor :class:`HSSNDecodingMixin`, if its last head is an HSSN head."""
    head = last_head(segmentor)
    if isinstance(head, HSSNMixin) and not isinstance(segmentor, HSSNDecodingMixin):
        segmentor.__class__ = _with_hssn_decoding(segmentor.__class__)
        head.has_decoding_segmentor = True


@functools.cache
def _with_hssn_decoding(stock: Any) -> type:
    return type(f'HSSN{stock.__name__}', (HSSNDecodingMixin, stock), {'__module__': __name__})


class HSSNDecodingMixin(BaseSegmentor):
    """Has the HSSN head decode each prediction, after the stock post-processing."""

    def postprocess_result(self, *args: Any, **kwargs: Any) -> list[SegDataSample]:
        samples = super().postprocess_result(*args, **kwargs)
        for sample in samples:
            last_head(self).finish_prediction(sample)
        return samples
