import cv2
import numpy as np
import pytest

from benchmarks.view_checks import cases, real_pairs
from mmseg_hyp.tasks.stereo.label_checks import label_problem
from mmseg_hyp.tasks.stereo.view_checks import match_views
from tests.helpers import SAMPLES, real


def textured_pair(seed=0, height=120, width=240):
    """Return views of a random texture on waves, whose disparities run from 6 to 26 px."""
    random = np.random.default_rng(seed)
    texture = random.integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    right = cv2.resize(texture, (width, height), interpolation=cv2.INTER_CUBIC)
    rows, columns = np.indices((height, width), np.float32)
    truth = 9 + 14 * rows / height + 3 * np.sin(columns / 15)
    return cv2.remap(right, columns - truth, rows, cv2.INTER_LINEAR), right, truth


def verdict(left, right, truth):
    matches = match_views(left, right)
    problem = matches.problem() or label_problem(matches, truth)
    return problem and (problem.kind, problem.is_certain)


@pytest.mark.parametrize(
    ('case', 'expected'),
    [
        ('As published', None),
        ('Four times the size', None),
        ('Right view dark and noisy', None),
        ('Swapped', ('swapped', True)),
        ('Right view 2 px lower', ('unrectified', False)),
        ('Right view 8 px lower', ('unrectified', True)),
        ('Left view twice', ('same', True)),
        ('Left view and its JPEG', ('same', False)),
        ('Right view of another scene', ('unrelated', False)),
        ('Labels doubled', ('scale', True)),
        ('Depth for disparity', ('depth', True)),
        ("The right view's labels", ('right', True)),
        ('Labels upside down', ('flipped', True)),
    ],
)
def test_each_mistake_is_told_apart(case, expected):
    pair, other = (textured_pair(seed, 200, 300) for seed in range(2))
    assert verdict(*cases(pair, other[1])[case]) == expected


def test_converging_cameras_are_not_called_swapped():
    left, right, truth = textured_pair()
    assert verdict(left, np.roll(right, 16, 1), truth) == ('negative', False)


def test_the_share_beyond_a_range_is_in_pixels_of_a_large_pair():
    left, right, truth = cases(textured_pair(0, 200, 300), np.zeros((1, 1, 3), np.uint8))[
        'Four times the size'
    ]
    matches = match_views(left, right)
    assert matches.reduction > 1
    assert matches.share_beyond(64) == pytest.approx(np.mean(truth >= 64), abs=0.08)


@pytest.mark.parametrize('shape', [(1, 1), (2, 3), (33, 33), (1, 900), (200, 300)])
def test_blank_and_tiny_views_give_no_verdict(shape):
    blank = np.zeros((*shape, 3), np.uint8)
    for right in (blank, blank + 1):
        assert verdict(blank, right, np.ones(shape, np.float32)) is None
        assert match_views(blank, right).share_beyond(1) is None


def test_no_real_pair_raises_an_alarm_until_it_is_swapped():
    for name in ('middlebury_scenes', 'middlebury', 'kitti2015', 'sceneflow'):
        real(name)
    for left, right, truth in real_pairs(SAMPLES):
        assert verdict(left, right, truth) is None
        assert verdict(right, left, truth) == ('swapped', True)
