"""The geometry of lines in an image, on NumPy arrays.

The origin is the image's centre, x points right and y points up. A line has two representations.
Its coefficients, of shape (..., 3), are the a, b and c of ax + by + c = 0, at any scale. Its
parameters, of shape (..., 2), are the alpha and rho of -x sin(alpha) + y cos(alpha) = rho.

Alpha is in [-pi/2, pi/2), and rho is signed. A vertical line has alpha = -pi/2 and rho = x. NaN
stands for a missing line, and is propagated.
"""

import numpy as np

PARAMETERS = ('alpha', 'rho')
#: The horizon error at which an image stops counting towards the AUC.
_AUC_LIMIT = 0.25


def line_through(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the coefficients (..., 3) of the line through two points (..., 2), in any order."""
    x1, y1 = first[..., 0], first[..., 1]
    x2, y2 = second[..., 0], second[..., 1]
    return np.stack([y1 - y2, x2 - x1, x1 * y2 - x2 * y1], -1)


def to_line(parameters: np.ndarray) -> np.ndarray:
    """Convert the parameters (..., 2) of lines to their coefficients (..., 3)."""
    alpha, rho = parameters[..., 0], parameters[..., 1]
    return np.stack([-np.sin(alpha), np.cos(alpha), -rho], -1)


def to_parameters(line: np.ndarray) -> np.ndarray:
    """Convert the coefficients (..., 3) of lines to their parameters (..., 2).

    Example:
        >>> to_parameters(line_through(np.array([3.0, 0.0]), np.array([3.0, 1.0]))).round(4)
        array([-1.5708,  3.    ])
    """
    a, b, c = line[..., 0], line[..., 1], line[..., 2]
    scale = np.hypot(a, b) * np.where(b == 0, np.sign(a), np.sign(b))
    return np.stack([np.arctan2(-a / scale, b / scale), -c / scale], -1)


def to_pixels(height: int, width: int) -> np.ndarray:
    """Return the 3 x 3 matrix that maps (x, y, 1) to (column, row, 1) in an image of this size.

    The centre of the top left pixel is at column 0 and row 0.
    """
    return np.array([[1, 0, (width - 1) / 2], [0, -1, (height - 1) / 2], [0, 0, 1]])


def end_points(parameters: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return where a line meets the first and last column of an image.

    For a line that is steeper than 45 degrees, they are the first and last row instead.

    Args:
        parameters: Alpha, and rho in pixels, of shape (2,).
        height: The image's height.
        width: Its width.

    Returns:
        The column and row of two points, of shape (2, 2). They may lie outside the image.

    Example:
        >>> end_points(np.array([0.0, 10.0]), 101, 200).tolist()
        [[0.0, 40.0], [199.0, 40.0]]
    """
    a, b, c = to_line(parameters) @ np.linalg.inv(to_pixels(height, width))
    if abs(a) <= abs(b):
        return np.array([(column, -(a * column + c) / b) for column in (0, width - 1)])
    return np.array([(-(b * row + c) / a, row) for row in (0, height - 1)])


def horizon_error(predicted: np.ndarray, true: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Compute the horizon error between predicted and true lines.

    The error is the larger of the vertical distances between the two lines at the left and right
    borders, divided by the image's height. It is finite but unbounded: for a nearly vertical line,
    a tiny rotation makes it huge.

    Args:
        predicted: The predicted parameters, of shape (..., 2), with rho in pixels.
        true: The true parameters, in the same form.
        size: The image's height and width in pixels, of shape (..., 2).

    Returns:
        The errors, of shape (...).
    """
    borders = size[..., 1:] * np.array([-0.5, 0.5])
    heights = [
        (line[..., 1:] + borders * np.sin(line[..., :1])) / np.cos(line[..., :1])
        for line in (predicted, true)
    ]
    return np.abs(heights[0] - heights[1]).max(-1) / size[..., 0]


def horizon_auc(errors: np.ndarray, protocol: str = 'standard') -> float:
    """Compute the area under the cumulative distribution of horizon errors up to 0.25.

    Args:
        errors: The horizon error of each of N images, of shape (N,).
        protocol: ``'standard'`` for the exact area, or ``'paper'`` for the authors' trapezoid rule,
            which gives a perfect model 94.

    Returns:
        The area, in percent.

    Example:
        >>> horizon_auc(np.array([0.0, 0.125, 3.0])), round(horizon_auc(np.zeros(3), 'paper'), 6)
        (50.0, 94.0)
    """
    if protocol == 'paper':
        fractions = (errors[:, None] < np.arange(25) / 100).mean(0)
        return float((fractions[1:] + fractions[:-1]).sum() / 2 / _AUC_LIMIT)
    return float(100 * (1 - errors / _AUC_LIMIT).clip(0).mean())
