"""``--show`` and ``--show-dir``.

MMSegmentation's hook draws only rank 0's share of the images, and only at their stored size.
"""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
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
        visualizer = runner.visualizer
        draw_on_any_rank = inspect.unwrap(type(visualizer).add_datasample)
        for sample in outputs:
            image = mmcv.imread(sample.img_path, channel_order='rgb')
            image = mmcv.imresize(image, sample.ori_shape[::-1])
            name = output_name(sample.img_path, runner.test_dataloader.dataset.metainfo)
            draw_on_any_rank(
                visualizer,
                name.stem,
                image,
                sample,
                show=self.show and runner.rank == 0,
                wait_time=self.wait_time,
                out_file=self.folder and str(Path(self.folder, self.subfolder, name)),
            )
