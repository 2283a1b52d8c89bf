import math

import numpy as np
import pytest

from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.horizon import geometry
from mmseg_hyp.tasks.horizon.datasets import HLW
from tests.helpers import real
from tests.test_horizon_data import write_hlw

WIDTH, HEIGHT, COUNT = 301, 201, 12


def write_rows(root, points, first_line=''):
    rows = [f'site/{n}.jpg,{",".join(map(str, row))}' for n, row in enumerate(points)]
    (root / 'metadata.csv').write_text('\n'.join([first_line, *rows]))


def level_lines(xs, ys):
    return [(xs[0], y, xs[1], y + 2) for y in np.linspace(*ys, COUNT)]


@pytest.fixture
def root(tmp_path):
    return write_hlw(tmp_path, COUNT, (WIDTH, HEIGHT))


@pytest.mark.parametrize(
    ('xs', 'ys'),
    [
        ((0, WIDTH - 1), (80, 120)),
        ((0, WIDTH), (-40, 30)),
        ((30, 220), (40, 80)),
        ((10, 120), (70, 140)),
        ((-4850, 5150), (40, 80)),
        ((-5000, 5000), (70, 140)),
        ((-5000, 5000), (10, 90)),
        ((20, 70), (10, 60)),
    ],
)
def test_pixels_from_the_top_left_are_refused(root, xs, ys):
    write_rows(root, level_lines(xs, ys))
    with pytest.raises(InputError, match=r'metadata\.csv .* top left.*# origin: top-left'):
        HLW(root)


@pytest.mark.parametrize(
    ('xs', 'ys', 'first_line'),
    [
        ((-5000, 5000), (-150, 150), ''),
        ((-5000, 5000), (10, 90), '# origin: centre'),
        ((-150, 150), (90, 210), ''),
        ((0, 100), (-10, 60), ''),
        ((0, 1000), (-40, 40), ''),
        ((0, WIDTH), (10, 60), '# origin: centre'),
    ],
)
def test_centred_points_are_read_as_they_are(root, xs, ys, first_line):
    write_rows(root, level_lines(xs, ys), first_line)
    line = HLW(root).get_data_info(0)['lines'][0]
    assert line @ (xs[0], ys[0], 1) == line @ (xs[1], ys[0] + 2, 1) == 0


@pytest.mark.parametrize('first_line', ['# origin: top-left', '\ufeff"#Origin = Top left",,,,'])
def test_a_stated_top_left_origin_is_converted(root, first_line):
    # The centre is (150, 100). This line passes 20 pixels above it, and rises by 45 degrees.
    write_rows(root, [(150, 80, 200, 30)] * COUNT, first_line)
    parameters = geometry.to_parameters(HLW(root).get_data_info(0)['lines'][0])
    assert parameters == pytest.approx([math.pi / 4, 20 / math.sqrt(2)])


def test_an_unknown_origin_is_refused(root):
    write_rows(root, level_lines((0, 1), (0, 1)), '# origin: bottom-left')
    with pytest.raises(InputError, match="centre or top-left, got 'bottom-left'"):
        HLW(root)


@pytest.mark.parametrize('shape', [(48, 64), (480, 640), (1200, 1600), (3000, 2000)])
def test_real_rows_count_from_the_centre(shape):
    from mmseg_hyp.tasks.horizon.origin import looks_top_left

    path = real('hlw') / 'metadata.csv'
    points = np.loadtxt(path, delimiter=',', usecols=range(1, 5)).reshape(-1, 2, 2)
    for part in (points, *np.array_split(points, 20), *points[:, None]):
        assert not looks_top_left(part, [shape] * len(part))
    converted = points * (1, -1) + np.array(shape[::-1]) / 2
    assert looks_top_left(converted, [shape] * len(points))
