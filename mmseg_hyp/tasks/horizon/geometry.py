"""Lines in an image, as numpy arrays.

The origin is the image's centre, x points right and y points up. A line is (..., 3): the a, b, c of
ax + by + c = 0, at any scale. Its parameters are (..., 2): the alpha and rho of
-x sin(alpha) + y cos(alpha) = rho, with alpha in [-pi/2, pi/2) and rho signed. A vertical line has
alpha = -pi/2 and rho = x. NaN stands for no line, and passes through.
"""

import numpy as np

PARAMETERS = ('alpha', 'rho')
#: The horizon error at which an image stops counting towards the AUC.
_AUC_LIMIT = 0.25


def line_through(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The line through two points (..., 2), in either order."""
    (x1, y1), (x2, y2) = np.moveaxis(first, -1, 0), np.moveaxis(second, -1, 0)
    return np.stack([y1 - y2, x2 - x1, x1 * y2 - x2 * y1], -1)


def to_line(parameters: np.ndarray) -> np.ndarray:
    alpha, rho = parameters[..., 0], parameters[..., 1]
    return np.stack([-np.sin(alpha), np.cos(alpha), -rho], -1)


def to_parameters(line: np.ndarray) -> np.ndarray:
    """The inverse of :func:`to_line`.

    Example:
        >>> to_parameters(line_through(np.array([3.0, 0.0]), np.array([3.0, 1.0]))).round(4)
        array([-1.5708,  3.    ])
    """
    a, b, c = line[..., 0], line[..., 1], line[..., 2]
    scale = np.hypot(a, b) * np.where(b == 0, np.sign(a), np.sign(b))
    return np.stack([np.arctan2(-a / scale, b / scale), -c / scale], -1)


def to_pixels(height: int, width: int) -> np.ndarray:
    """The matrix from (x, y, 1) to (column, row, 1), which count pixel centres from 0."""
    return np.array([[1, 0, (width - 1) / 2], [0, -1, (height - 1) / 2], [0, 0, 1]])


def horizon_error(predicted: np.ndarray, true: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The larger vertical gap of two lines at the left and right borders, over the height.

    It is not bounded: near the vertical, the least turn makes it huge. It stays finite.

    Args:
        predicted: Parameters (..., 2), with rho in pixels.
        true: Likewise.
        size: (..., 2): the image's height and width.
    """
    borders = size[..., 1:] * np.array([-0.5, 0.5])
    heights = [
        (line[..., 1:] + borders * np.sin(line[..., :1])) / np.cos(line[..., :1])
        for line in (predicted, true)
    ]
    return np.abs(heights[0] - heights[1]).max(-1) / size[..., 0]


def horizon_auc(errors: np.ndarray, protocol: str = 'standard') -> float:
    """The area under the cumulative distribution of errors up to 0.25, in percent.

    Under ``'paper'``, the authors' trapezoid rule is used, which gives a perfect model 94.

    Example:
        >>> horizon_auc(np.array([0.0, 0.125, 3.0])), round(horizon_auc(np.zeros(3), 'paper'), 6)
        (50.0, 94.0)
    """
    if protocol == 'paper':
        shares = (errors[:, None] < np.arange(25) / 100).mean(0)
        return float((shares[1:] + shares[:-1]).sum() / 2 / _AUC_LIMIT)
    return float(100 * (1 - errors / _AUC_LIMIT).clip(0).mean())
