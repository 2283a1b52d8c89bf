"""Converting disparities to depths."""

import math
from dataclasses import dataclass

import numpy as np

from mmseg_hyp.errors import InputError


@dataclass(frozen=True)
class Camera:
    """A rectified pair of cameras, for which depth = focal length x baseline / (disparity + doffs).

    Attributes:
        focal_length: In pixels of the given images.
        baseline: The distance between the cameras. Depths are in its unit.
        doffs: The x of the right view's principal point minus that of the left, in pixels.

    Example:
        >>> Camera(100, 0.5, doffs=-5).depth(np.array([30.0, 5, 0]))
        array([ 2., inf, inf], dtype=float32)
    """

    focal_length: float
    baseline: float
    doffs: float = 0

    def __post_init__(self) -> None:
        for name, value in (('focal length', self.focal_length), ('baseline', self.baseline)):
            if not 0 < value < math.inf:
                raise InputError(f'the {name} must be a positive number, got {value}')
        if not math.isfinite(self.doffs):
            raise InputError(f'doffs must be a number of pixels, got {self.doffs}')

    def depth(self, disparity: np.ndarray) -> np.ndarray:
        """Return float32 depths along the optical axis. Rays that never meet give infinity."""
        with np.errstate(divide='ignore'):
            depth = self.focal_length * self.baseline / np.maximum(disparity + self.doffs, 0)
        return np.abs(depth).astype(np.float32)  # A divisor of -0.0 gives minus infinity.
