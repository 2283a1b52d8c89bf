"""The folder for the pictures that a report shows of one domain."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class PictureFolder:
    """A folder below a work directory. Results name its pictures by their paths below that."""

    folder: Path
    work_dir: Path

    def save_example(self, picture: np.ndarray, name: str, caption: str) -> dict[str, str]:
        """Save RGB pixels as a JPEG, and return an item for a domain's ``examples``."""
        path = self.folder / f'{name}.jpg'
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path, quality=90)
        return {'caption': caption, 'picture': path.relative_to(self.work_dir).as_posix()}
