"""Test-time augmentation whose logits describe the merged prediction."""

import math
from collections.abc import Sequence

import torch
from mmengine.structures import PixelData
from mmseg.models import SegTTAModel
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmseg_hyp.tasks.segmentation.models.stock_heads import last_head


@MODELS.register_module()
class MeanProbabilityTTAModel(SegTTAModel):
    """``SegTTAModel`` whose ``seg_logits`` are the logarithms of the mean probabilities.

    The stock model merges the labels but keeps the logits of the last view, so calibration scores
    would describe another prediction. An HSSN model is averaged over its nodes, and then decoded.
    """

    def merge_preds(
        self, data_samples_list: Sequence[Sequence[SegDataSample]]
    ) -> list[SegDataSample]:
        return [self._merge_views(views) for views in data_samples_list]

    def _merge_views(self, views: Sequence[SegDataSample]) -> SegDataSample:
        head = last_head(self.module)
        outputs = [view.get('node_logits', view.seg_logits).data for view in views]
        if len(outputs[0]) == 1:  # A binary head's seg_logits already hold probabilities.
            merged = torch.stack(outputs).float().mean(0)
            labels = (merged > head.threshold).to(merged)
        else:
            total = outputs[0].float().softmax(0)
            for output in outputs[1:]:
                total += output.float().softmax(0)
            merged = total.clamp_min_(torch.finfo().tiny).log_().sub_(math.log(len(views)))
            labels = merged.argmax(0, keepdim=True)
        sample = views[0]
        sample.seg_logits = PixelData(data=merged)
        sample.pred_sem_seg = PixelData(data=labels)
        if hasattr(head, 'finish_prediction'):
            head.finish_prediction(sample)
        return sample
