"""What the formats of drawn shapes share. Later shapes cover earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmseg_hyp.data.class_table import BACKGROUND, OPTIONAL_NAMES, ClassTable
from mmseg_hyp.data.label_tables import IGNORED
from mmseg_hyp.data.labels import IdLabel
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import name_key


@dataclass(frozen=True)
class ShapeLabel(IdLabel):
    """Shapes that name their classes, which ``classes`` gives ids."""

    classes: ClassTable

    def blank_canvas(self, height: int, width: int) -> np.ndarray:
        """Ids (H, W) of the background, or ignored if there is no such class."""
        return np.full((height, width), self.classes.id_of.get(BACKGROUND, IGNORED), np.uint8)

    def ids_of(self, names: Sequence[str]) -> list[int]:
        """The id of each name. Call this within ``reading``."""
        known = {**dict.fromkeys(OPTIONAL_NAMES, IGNORED), **self.classes.id_of}
        if unknown := sorted({name for name in names if name_key(name) not in known}):
            raise InputError(
                f'has shapes called {", ".join(map(repr, unknown))}, which the hierarchy lacks: '
                'add those classes, or rename the shapes'
            )
        return [known[name_key(name)] for name in names]
