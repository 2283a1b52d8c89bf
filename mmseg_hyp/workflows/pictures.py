"""``--show`` and ``--show-dir``.

MMSegmentation's hook draws only rank 0's share of the images, and only at their stored size.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_hyp.data.image_format import read_picture
from mmseg_hyp.reporting.overlays import blend
from mmseg_hyp.tasks.horizon.metric import LineResult
from mmseg_hyp.tasks.horizon.pictures import draw_horizon
from mmseg_hyp.tasks.segmentation.samples import labels_of, prediction_of
from mmseg_hyp.tasks.stereo.examples import StereoExample
from mmseg_hyp.tasks.stereo.pictures import draw_stereo
from mmseg_hyp.utils.files import output_name


@HOOKS.register_module()
class PictureHook(Hook):
    """Draws each tested image with its label and its prediction.

    Args:
        folder: Where to save the pictures, if anywhere.
        show: Show each in a window.
        wait_time: Seconds for which it is shown; 0 waits for a key.
    """

    def __init__(self, folder: str | None, show: bool = False, wait_time: float = 0) -> None:
        self.folder, self.show, self.wait_time = folder, show, wait_time
        self.subfolder = ''

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        dataset = runner.test_dataloader.dataset
        for sample in outputs:
            if 'distributions' in sample:
                name = output_name(sample['img_path'], dataset.metainfo)
                picture = draw_stereo(StereoExample.of(sample, sample['distributions'].maps()))
            elif isinstance(sample, Mapping):
                result = LineResult.of(sample)
                name = Path(f'{result.index}_{Path(result.path).stem}.png')
                picture = draw_horizon(result, sample['edges'], dataset.pixels(result.index))
            else:
                name = output_name(sample.img_path, dataset.metainfo)
                picture = _overlays(sample, dataset.metainfo['palette'])
            if self.folder:
                mmcv.imwrite(picture[..., ::-1], str(Path(self.folder, self.subfolder, name)))
            if self.show:
                runner.visualizer.show(picture, name.stem, self.wait_time)


def _overlays(sample: Any, palette: Sequence[Sequence[int]]) -> np.ndarray:
    """The image under its label, and beside it under its prediction. Void is black."""
    image = mmcv.imresize(read_picture(Path(sample.img_path)), sample.ori_shape[::-1])
    fields = sample.to_dict()
    maps = [labels_of(fields)] if 'gt_sem_seg' in fields else []
    maps.append(prediction_of(fields))
    return np.hstack([np.asarray(blend(image, own.long().cpu().numpy(), palette)) for own in maps])
