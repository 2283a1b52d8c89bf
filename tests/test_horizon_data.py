import csv
import math

import numpy as np
import pytest
from PIL import Image

from mmseg_hyp.tasks.horizon import geometry
from mmseg_hyp.tasks.horizon.datasets import HLW, Lines
from mmseg_hyp.tasks.horizon.metadata import read_metadata
from mmseg_hyp.tasks.horizon.transforms import SquareView
from tests.helpers import real

ROWS = 'a/1.jpg,-5000,12.5,5000,-80.25\nb/2.jpg,-5000,0,5000,3\n'


def write_hlw(root, count=6, size=(301, 201), version=1):
    """Photos that are white above a horizon and black below it, in every split."""
    (root / 'images/site').mkdir(parents=True)
    (root / 'split').mkdir()
    width, height = size
    x, y = np.arange(width) - (width - 1) / 2, (height - 1) / 2 - np.arange(height)[:, None]
    rows = []
    for index, (slope, rise) in enumerate(
        np.random.default_rng(0).uniform(-0.15, 0.15, (count, 2))
    ):
        sky = (y - slope * x - rise * height + 0.5).clip(0, 1)
        Image.fromarray(np.uint8(255 * sky)).convert('RGB').save(
            root / f'images/site/{index}.jpg', quality=95
        )
        points = [-5000, rise * height - 5000 * slope, 5000, rise * height + 5000 * slope]
        rows.append(
            ','.join(map(str, [f'site/{index}.jpg', *[height, width] * (version - 1), *points]))
        )
    (root / 'metadata.csv').write_text('\n'.join(rows))
    for split in ('train', 'val', 'test'):
        (root / f'split/{split}.txt').write_text(''.join(f'site/{n}.jpg\n' for n in range(count)))
    return root


def distances(label, size):
    """Each pixel's signed distance from a labelled line, in pixels of the square."""
    axis = np.arange(size) - (size - 1) / 2
    return -axis * math.sin(label[0]) - axis[:, None] * math.cos(label[0]) - label[1] * size


@pytest.mark.parametrize('size', [(301, 201), (200, 333), (1403, 997)])
@pytest.mark.parametrize(
    'view',
    [
        {},
        dict(flip=1),
        dict(smallest=0.5),
        dict(rotate=180),
        dict(shift=0.1),
        dict(smallest=0.7, flip=0.5, rotate=60, shift=0.1),
    ],
)
def test_the_label_lies_on_the_drawn_horizon_after_any_view(tmp_path, size, view):
    dataset = HLW(write_hlw(tmp_path, size=size), pipeline=[SquareView(96, **view)])
    axis = np.arange(96) - 47.5
    inside = np.hypot(axis, axis[:, None]) < 33
    for item in map(dataset.__getitem__, range(6)):
        sky = item['inputs'][0].numpy() / 255
        expected = (distances(item['data_samples']['labels'][0].numpy(), 96) + 0.5).clip(0, 1)
        if np.abs(sky - expected)[inside].mean() > 0.5:  # turned upside down
            expected = 1 - expected
        # The horizon is about 60 pixels long here, so this is a tenth of a pixel on average.
        assert abs((sky - expected)[inside].sum()) < 6
        assert np.abs(sky - expected)[inside].max() < 0.3


def test_a_flip_negates_alpha_and_the_papers_formula_holds(tmp_path):
    write_hlw(tmp_path)
    _, left, _, right = read_metadata(tmp_path / 'metadata.csv')['site/0.jpg'].points
    alpha = math.atan((right - left) / 10000)
    rho = math.cos(alpha) * (left + right) / (2 * 201)
    for flip, sign in ((0, 1), (1, -1)):
        labels = HLW(tmp_path, pipeline=[SquareView(32, flip=flip)])[0]['data_samples']['labels']
        assert labels[0].tolist() == pytest.approx([sign * alpha, rho])
        assert labels[1].isnan().all()


@pytest.mark.parametrize(('shape', 'size'), [(33, 33), (224, 224), ((64, 96), 64)])
def test_synthetic_images_show_their_labelled_lines(shape, size):
    dataset = Lines('test', shape, count=5, pipeline=[SquareView(size)])
    for index in range(10):
        item = dataset[index]
        labels = [
            label for label in item['data_samples']['labels'].numpy() if np.isfinite(label).all()
        ]
        assert len(labels) == {'clear': 1, 'ambiguous': 2}[dataset.get_data_info(index)['subset']]
        nearest = np.min([np.abs(distances(label, size)) for label in labels], 0)
        line, ink = (
            np.cos(np.minimum(nearest, math.pi / 2)) ** 2,
            1 - item['inputs'][0].numpy() / 255,
        )
        assert np.abs(ink - line)[line > 0.1].max() < 0.003
        assert ink[line < 0.1].max() < 0.103
        assert ink[nearest > 2].mean() == pytest.approx(0.05, abs=0.005)


def test_synthetic_sets_are_seeded_and_apart():
    def first_lines(*arguments, **settings):
        dataset = Lines(*arguments, **settings)
        return np.array([dataset.get_data_info(index)['lines'][0] for index in range(len(dataset))])

    train, test = first_lines('train'), first_lines('test')
    assert (len(train), len(test)) == (4000, 1000)
    assert np.array_equal(train, first_lines('train', labelled='first'))
    for other in (test, first_lines('val'), first_lines('train', seed=1)):
        assert not np.isin(other, train).any()
    assert np.abs(geometry.to_parameters(train)).max(0) == pytest.approx(
        [math.pi / 2, 50], rel=0.01
    )
    assert len(Lines('train', labelled='first').get_data_info(1)['lines']) == 1


def test_real_rows_give_the_lines_through_their_points():
    path = real('hlw') / 'metadata.csv'
    rows = read_metadata(path)
    with path.open() as stream:
        plain = {name: tuple(map(float, numbers)) for name, *numbers in csv.reader(stream)}
    assert {name: row.points for name, row in rows.items()} == plain
    points = np.array(list(plain.values())).reshape(-1, 2, 2)
    alpha, rho = geometry.to_parameters(geometry.line_through(points[:, 0], points[:, 1])).T
    for x, y in points.transpose(1, 2, 0):
        assert -x * np.sin(alpha) + y * np.cos(alpha) == pytest.approx(rho, abs=1e-6)
    assert 1.3 < np.abs(alpha).max() <= math.pi / 2


def test_a_worked_example():
    line = geometry.line_through(np.array([5000, -82.76]), np.array([-5000, -12.09]))
    alpha, rho = geometry.to_parameters(line)
    assert (math.degrees(alpha), rho) == pytest.approx((-0.405, -47.42), abs=0.005)


@pytest.mark.parametrize(
    'text',
    [
        '\ufeff' + ROWS.replace('\n', '\r\n'),
        'filename,x1,y1,x2,y2\n\n' + ROWS + ',,,,\n\n',
        'Horizons,,,,\nname, left x, left y, right x, right y\n' + ROWS.replace(',', ' , '),
        'sep=;\n' + ROWS.replace(',', ';').replace('.5', ',5').replace('.25', ',25'),
        ROWS.replace(',', '\t').replace('/', '\\'),
        ROWS.replace('\n', ',,\n').replace('a/1.jpg', '"a/1.jpg"').replace(',5000', ',5E+03'),
        'filename,height,width,x1,y1,x2,y2\n' + ROWS.replace('.jpg', '.jpg,480,640'),
        ROWS + ROWS,
    ],
)
def test_metadata_as_people_save_it(tmp_path, text):
    (tmp_path / 'metadata.csv').write_bytes(text.encode())
    assert {name: row.points for name, row in read_metadata(tmp_path / 'metadata.csv').items()} == {
        'a/1.jpg': (-5000, 12.5, 5000, -80.25),
        'b/2.jpg': (-5000, 0, 5000, 3),
    }


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('', 'no rows'),
        ('a.jpg,1,2,3,4,5\n', 'row 1 has 6 columns'),
        (ROWS + '\nc.jpg,480,640,1,2,3,4\n', 'row 4 has 7 columns'),
        (ROWS + 'c.jpg,1,,3,4\n', "row 3 has '' where a number"),
        (ROWS + 'c.jpg,1,#VALUE!,3,4\n', 'row 3 has .#VALUE'),
        (ROWS + 'a/1.jpg,1,2,3,4\n', 'row 3 gives a/1.jpg another horizon'),
        ('a.jpg;-5.000;1,5;5.000;2\n', 'row 1 .* thousands'),
        ('a.jpg,"-5,000",1,"5,000",2\n', 'row 1 .* thousands'),
        ('a.jpg\t-5,000\t445\t5,000\t-62\n', 'row 1 .* thousands'),
        ('name,x1,y1,x2,z2\n' + ROWS, 'row 1 .* not two points'),
        ('a.jpg,1,?,3,4\n' + ROWS + 'c.jpg,1\n', '2 rows .*\n.* row 1 .*\n.* row 4 '),
    ],
)
def test_ambiguous_metadata_names_the_row(tmp_path, text, message):
    (tmp_path / 'metadata.csv').write_text(text)
    with pytest.raises(ValueError, match=message):
        read_metadata(tmp_path / 'metadata.csv')


@pytest.mark.parametrize('mode', ['L', 'CMYK', 'exif', 'I;16'])
def test_other_kinds_of_photo_load_alike(tmp_path, mode):
    dataset = HLW(write_hlw(tmp_path), pipeline=[SquareView(64)])
    before, path = dataset[0]['inputs'].int(), tmp_path / 'images/site/0.jpg'
    photo, exif = Image.open(path), Image.Exif()
    exif[0x0112] = 6
    if mode == 'exif':
        photo.save(path, exif=exif)
    elif mode == 'I;16':
        Image.fromarray(np.asarray(photo)[..., 0].astype(np.uint16) * 257).save(path, 'PNG')
    else:
        photo.convert(mode).save(path)
    assert (dataset[0]['inputs'] - before).abs().max() < 12


def test_rows_without_a_line_are_left_out_and_vertical_ones_kept(tmp_path):
    write_hlw(tmp_path, 4)
    rows = ['nan,0,1,1', '0,inf,1,1', '3,3,3,3', '20.1,-5000,20.1,5000']
    (tmp_path / 'metadata.csv').write_text(
        '\n'.join(f'site/{n}.jpg,{r}' for n, r in enumerate(rows))
    )
    dataset = HLW(tmp_path, pipeline=[SquareView(32)])
    assert dataset.description['left_out'] == {'images_without_a_finite_line': 3}
    assert dataset[0]['data_samples']['labels'][0].tolist() == pytest.approx([-math.pi / 2, 0.1])


def test_every_bad_photo_is_listed(tmp_path):
    folder = write_hlw(tmp_path / 'wrapper', version=2) / 'images/site'
    (folder / '1.jpg').unlink()
    (folder / '2.jpg').write_bytes((folder / '2.jpg').read_bytes()[:900])
    Image.new('RGB', (150, 100)).save(folder / '4.jpg')
    faults = list(HLW(tmp_path).find_problems(range(6)))
    for fault, text in zip(
        faults, ('1.jpg is missing', '2.jpg is cut', '4.jpg is 150x100'), strict=True
    ):
        assert text in fault
    (tmp_path / 'wrapper/split/val.txt').write_text('site/9.jpg')
    with pytest.raises(ValueError, match=r'lacks: site/9\.jpg'):
        HLW(tmp_path, 'val')
