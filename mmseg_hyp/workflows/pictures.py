"""``--show`` and ``--show-dir``.

MMSegmentation's own hook draws only rank 0's share of the images, and only at their stored size.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg_hyp.config.options import Options
from mmseg_hyp.task import Task


class PictureHook(Hook):
    """Draws each tested image with its label and its prediction, if the options ask for that.

    Attributes:
        subfolder: The current domain's folder below ``--show-dir``.
    """

    def __init__(self, task: Task, options: Options) -> None:
        self.task, self.options = task, options
        self.subfolder = ''

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        if not (self.options.show or self.options.show_dir):
            return
        for sample in outputs:
            name, picture = self.task.draw_sample(sample, runner.test_dataloader.dataset)
            if self.options.show_dir:
                path = Path(self.options.show_dir, self.subfolder, name)
                mmcv.imwrite(picture[..., ::-1], str(path))
            if self.options.show:
                runner.visualizer.show(picture, name.stem, self.options.wait_time)
