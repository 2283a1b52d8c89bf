"""What every task's prediction for one image can do."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from mmseg_hyp.utils.files import write_text

SUMMARY = 'prediction.json'
_SAVING: dict[str, Any] = {'.jpg': {'quality': 90}, '.png': {'compress_level': 1}}


class Prediction:
    """The result of ``Predictor``. Each task adds its own maps and values as attributes."""

    #: Reasons to doubt this prediction. ``Predictor`` also logs them.
    warnings: Sequence[str] = ()

    def select_pixels(self, pixels: Sequence[Sequence[int]]) -> None:
        """Choose the pixels (x, y) whose distributions are saved, for ``--pixels``."""
        raise NotImplementedError

    def pictures(self) -> Mapping[str, Image.Image]:
        """Return the maps and drawings, by file name."""
        return {}

    def each_picture(self) -> Iterator[tuple[str, Image.Image]]:
        """Yield the same one by one. A task with large pictures makes each only then."""
        return iter(self.pictures().items())

    def summary(self) -> dict[str, Any]:
        """Return everything that is not a picture, as plain values."""
        return {}

    def save(self, folder: str | os.PathLike[str], **fields: Any) -> None:
        """Write the pictures, and the summary with any more ``fields`` as ``prediction.json``."""
        folder = Path(folder).expanduser()
        pictures = self.each_picture()
        write_text(folder / SUMMARY, json.dumps({**fields, **self.summary()}, indent=1))
        for name, picture in pictures:
            picture.save(folder / name, **_SAVING.get(Path(name).suffix, {}))
            del picture  # The next one may need its memory.
