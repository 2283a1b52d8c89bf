"""What a prediction's ``seg_logits`` hold.

* A segmentor passes on one tensor from its head, but HSSN has two results: logits for every node
  and labels for the leaves. A head may now define ``finish_prediction(sample)``. It runs after
  sliding windows are joined, padding is cut and flips are undone.
* ``SegTTAModel`` merges the labels but keeps the last augmentation's logits, so calibration under
  ``--tta`` would describe another prediction. The logits now are those of the mean probabilities.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.models import BaseSegmentor, SegTTAModel
from mmseg.structures import SegDataSample

from mmseg_hyp.compat._wrapping import wrap
from mmseg_hyp.tasks.segmentation.models.coarse import last_head


def apply() -> None:
    wrap(BaseSegmentor, 'postprocess_result', _postprocess)
    SegTTAModel.merge_preds = _merge


def _postprocess(
    original: Callable[..., Any], segmentor: BaseSegmentor, *args: Any, **kwargs: Any
) -> Any:
    samples = original(segmentor, *args, **kwargs)
    if finish := _finisher(segmentor):
        for sample in samples:
            finish(sample)
    return samples


def _finisher(segmentor: BaseSegmentor) -> Callable[[SegDataSample], None] | None:
    return getattr(last_head(segmentor), 'finish_prediction', None)


def _merge(model: SegTTAModel, images: Sequence[Sequence[SegDataSample]]) -> list[SegDataSample]:
    segmentor, merged = model.module, []
    finish = _finisher(segmentor)
    for views in images:
        outputs = [view.get('node_logits', view.seg_logits).data for view in views]
        if len(outputs[0]) == 1:  # a binary head's seg_logits are probabilities already
            logits = torch.stack(outputs).float().mean(0)
            labels = (logits > segmentor.decode_head.threshold).to(logits)
        else:
            total = outputs[0].float().softmax(0)
            for output in outputs[1:]:
                total += output.float().softmax(0)
            logits = total.clamp_min_(torch.finfo().tiny).log_().sub_(math.log(len(views)))
            labels = logits.argmax(0, keepdim=True)
        sample = views[0]
        sample.seg_logits, sample.pred_sem_seg = PixelData(data=logits), PixelData(data=labels)
        if finish:
            finish(sample)
        merged.append(sample)
    return merged
