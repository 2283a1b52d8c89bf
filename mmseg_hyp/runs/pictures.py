"""``--show`` and ``--show-dir``.

MMSegmentation's hook draws only rank 0's share of the images, and only at their stored size.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import mmcv
import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_hyp.files import output_name


@HOOKS.register_module()
class PictureHook(Hook):
    """Draws each tested image with its label (left) and its prediction (right).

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
        meta = runner.test_dataloader.dataset.metainfo
        palette = np.array([*meta['palette'], (0, 0, 0)], np.uint8)  # void is black
        for sample in outputs:
            image = mmcv.imread(sample.img_path, channel_order='rgb')
            image = mmcv.imresize(image, sample.ori_shape[::-1])
            maps = [sample.get(key) for key in ('gt_sem_seg', 'pred_sem_seg') if key in sample]
            colours = [palette.take(m.data[0].long().cpu().numpy(), 0, mode='clip') for m in maps]
            picture = np.hstack([cv2.addWeighted(image, 0.4, over, 0.6, 0) for over in colours])
            name = output_name(sample.img_path, meta)
            if self.folder:
                mmcv.imwrite(picture[..., ::-1], str(Path(self.folder, self.subfolder, name)))
            if self.show:
                runner.visualizer.show(picture, name.stem, self.wait_time)
