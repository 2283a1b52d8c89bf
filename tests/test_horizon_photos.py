"""A user's own photos with a CSV of horizons."""

import csv
import json

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from benchmarks.turned_photos import turned_view
from mmseg_hyp import Predictor
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.horizon import geometry
from mmseg_hyp.tasks.horizon.photos import Photos
from mmseg_hyp.tasks.horizon.transforms import SquareView
from tests.helpers import REPOSITORY, command, results_in
from tests.test_horizon_data import distances, write_hlw

CONFIG = REPOSITORY / 'configs/horizon/own_r18.py'
WIDTH, HEIGHT = 301, 201
HEADER = 'image,x1,y1,x2,y2'


def sky(left, right):
    """A photo that is white above the line between these rows of its first and last column."""
    rows = np.linspace(left, right, WIDTH) - np.arange(HEIGHT)[:, None]
    return Image.fromarray(np.uint8(255 * (rows + 0.5).clip(0, 1))).convert('RGB')


def write_photos(root, count=30, seed=0):
    (root / 'images').mkdir(parents=True)
    rows = [HEADER]
    for index, (left, right) in enumerate(
        np.random.default_rng(seed).integers(60, 140, (count, 2))
    ):
        sky(left, right).save(root / f'images/IMG_{index}.jpg')
        rows.append(f'IMG_{index}.jpg,0,{left},{WIDTH - 1},{right}')
    return write_table(root, *rows)


def write_table(root, *rows):
    (root / 'labels.csv').write_text('\n'.join(rows))
    return root


def names_in(root, split):
    dataset = Photos(root, split)
    return {dataset.get_data_info(index)['name'] for index in range(len(dataset))}


@pytest.fixture
def root(tmp_path):
    return write_photos(tmp_path / 'own')


@pytest.fixture(scope='module')
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp('photos')
    flags = ['--data-root', write_photos(folder / 'own'), '--work-dir', folder / 'run']
    assert command('train', CONFIG, *flags, '--smoke') == 0
    return folder / 'own', folder / 'run/iter_3.pth'


@pytest.mark.parametrize('extension', ['jpg', 'png', 'tif', 'webp'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_points_refer_to_the_photo_as_a_viewer_shows_it(tmp_path, orientation, extension):
    exif, photo = Image.Exif(), sky(60, 110)
    exif[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)
    photo.info['exif'] = exif.tobytes()
    stored = ImageOps.exif_transpose(photo)  # the inverse of what a viewer does
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(tmp_path / f'a.{extension}', exif=exif)
    write_table(tmp_path, HEADER, f'a.{extension},0,60,300,110')
    item = Photos(tmp_path, 'all', short_side=100, pipeline=[SquareView(64)])[0]
    assert item['data_samples']['ori_shape'].tolist() == [HEIGHT, WIDTH]
    expected = (distances(item['data_samples']['labels'][0].numpy(), 64) + 0.5).clip(0, 1)
    assert np.abs(item['inputs'][0].numpy() / 255 - expected).max() < 0.3


@pytest.mark.parametrize(
    'text',
    [
        'a.jpg,10,60,290,110.5',
        'y2;X1;file name;x2;Y1;note\n110,5;10;a.jpg;290;60;calm, 2.5 m',
        'id,x0,x1,y0,y1,path\n7,10,290,60,110.5,a.jpg',
        'Sea\nphoto,LeftX,LeftY,RightX,RightY,image_width,image_height\na.jpg,10,60,290,110.5,301,201',
        'image,y,x,y,x\na.jpg,60,10,110.5,290',
        '# image,y1,x1,y2,x2\na.jpg,60,10,110.5,290',
        'image,gps_x,gps_y,x1 (px),y1 (px),x2 (px),y2 (px)\na.jpg,1,2,10,60,290,110.5',
        '# origin: centre\na.jpg,-140,40,140,-10.5',
    ],
)
def test_columns_are_found_by_their_names(tmp_path, text):
    sky(60, 110).save(tmp_path / 'a.jpg')
    dataset = Photos(write_table(tmp_path, text), 'all')
    assert not list(dataset.find_problems(range(1)))
    line = dataset.get_data_info(0)['lines'][0]
    assert [line @ (-140, 40, 1), line @ (140, -10.5, 1)] == pytest.approx([0, 0])


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('IMG_0.jpg,-150,20,150,25', '# origin: centre'),
        ('IMG_0.jpg,-5000,20,5000,25', '# origin: centre'),
        ('IMG_0.jpg,-60,-20,100,-25', '# origin: centre'),
        ('IMG_0.jpg,0,0.4,1,0.5', 'fractions or percentages'),
        ('IMG_0.jpg,0,40,100,50', 'fractions or percentages'),
        ('image,xmin,ymin,xmax,ymax\nIMG_0.jpg,0,40,300,50', 'not two points'),
        ('x1,y1,x2,y2,split\n0,40,300,50,train', 'no column of image files'),
        ('IMG_0,0,40,300,50', 'with their extensions'),
    ],
)
def test_other_coordinates_are_refused(root, text, message):
    with pytest.raises(InputError, match=message):
        Photos(write_table(root, text), 'all')


def test_doubtful_rows_are_noted(root):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sky(60, 60).save(root / 'turned.jpg', exif=exif)
    rows = ['turned.jpg,100,0,101,300', 'IMG_1.jpg,0,900,300,900', 'IMG_2.jpg,,,,']
    dataset = Photos(write_table(root, HEADER, *rows), 'all')
    for note, text in zip(dataset.notes, ('IMG_2.jpg', '(row 3)', '(row 2)'), strict=True):
        assert note.endswith(text)
    left_out = {'images_without_a_finite_line': 1, 'images_without_label': 28}
    assert dataset.description['left_out'] == left_out


def test_every_bad_row_and_file_is_named_before_training(root, tmp_path, capsys):
    missing, cut, resized, *_ = sorted(names_in(root, 'train'))
    (root / 'images' / missing).unlink()
    (root / 'images' / cut).write_bytes((root / 'images' / cut).read_bytes()[:900])
    Image.new('RGB', (HEIGHT, WIDTH)).save(root / 'images' / resized)
    rows = [f'{row},301,201' for row in (root / 'labels.csv').read_text().splitlines()[1:]]
    write_table(root, f'{HEADER},width,height', *rows, 'a.jpg,1,two,3,4', 'IMG_3.jpg,0,1,300,2')
    assert command('train', CONFIG, '--data-root', root, '--work-dir', tmp_path, '--smoke') == 1
    error = capsys.readouterr().err
    for text in (
        f'names {missing}, which is missing',
        f'{cut} is cut short',
        f'{resized} is 201x301',
        "row 32 has 'two'",
        'row 33 gives IMG_3.jpg another horizon',
    ):
        assert error.count(text) == 1


def test_check_dataset_reads_every_split(root, tmp_path, capsys):
    assert command('check_dataset', 'photos', root) == 0
    assert command('check_dataset', 'hlw', write_hlw(tmp_path / 'hlw')) == 0
    assert capsys.readouterr().out.count('No problems') == 2
    (root / 'images/IMG_4.jpg').rename(root / 'images/other.jpg')
    assert command('check_dataset', 'photos', root, '--json') == 1
    found = json.loads(capsys.readouterr().out)
    assert sum(part['images'] for part in found['splits'].values()) == 29
    unlabelled, missing = sorted(found['problems'], key=lambda text: 'row' in text.split())
    assert 'row 6 names IMG_4.jpg' in missing
    assert unlabelled.startswith('images/other.jpg: left out')


def test_splits_are_apart_and_stay_when_photos_are_added(root, tmp_path):
    more, splits = write_photos(tmp_path / 'more', 60), ('train', 'val', 'test')
    parts = [names_in(root, split) for split in splits]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 30
    assert all(part < names_in(more, split) for part, split in zip(parts, splits, strict=True))


def test_the_frames_of_a_video_stay_together(root):
    def groups(name_of, group_of, header=HEADER):
        rows = [name_of(video, frame) for video in range(30) for frame in range(5)]
        write_table(root, header, 'IMG_0.jpg,0,60,300,60', *rows)
        parts = [names_in(root, split) - {'IMG_0.jpg'} for split in ('train', 'val', 'test')]
        return sum(len({*map(group_of, part)}) for part in parts)

    def before_number(name):
        return name.partition('_')[0]

    assert groups('clip{}_{}.jpg,0,60,300,60'.format, before_number) == 30
    assert groups('v{0}_{1}.jpg,0,60,300,60,{0}'.format, before_number, f'{HEADER},sequence') == 30
    assert groups('v{}_{}.jpg,0,60,300,60'.format, before_number) > 30
    assert 'column "sequence"' in Photos(root, 'train').notes[0]


def test_stated_splits_are_kept(root):
    rows = [f'IMG_{n}.jpg,0,60,300,60,{"Train" if n > 1 else "testing"}' for n in range(30)]
    write_table(root, f'{HEADER},split', *rows, 'b.jpg,0,60,300,60,holdout')
    assert names_in(root, 'test') == {'IMG_0.jpg', 'IMG_1.jpg'}
    assert len(names_in(root, 'train')) + len(names_in(root, 'val')) == 28
    assert "row 32 has the split 'holdout'" in next(Photos(root).find_problems(range(1)))

    for split in ('train', 'valid'):
        (root / split).mkdir()
        sky(60, 60).save(root / split / 'a.jpg')
    write_table(root, 'train/a.jpg,0,60,300,60', 'valid\\a.jpg,0,60,300,60')
    assert names_in(root, 'val') == names_in(root, 'test') == {'valid/a.jpg'}


@pytest.mark.parametrize('shape', [(201, 301), (301, 201), (64, 64)])
def test_a_square_that_is_kept_inside_has_no_filled_corner(shape):
    square = SquareView(32, smallest=0.5, flip=0.5, rotate=40, shift=0.5, inside=True)
    corners = np.array([[x, y, 1] for x in (-0.5, 0.5) for y in (-0.5, 0.5)])
    reach = np.max([np.abs(corners @ square.draw(shape).T)[:, :2] for _ in range(500)], (0, 1))
    assert (reach <= np.array(shape[::-1]) / 2 + 1e-9).all()
    assert reach == pytest.approx(np.array(shape[::-1]) / 2, rel=0.05)


@pytest.mark.parametrize('points', [[(0, 60), (300, 110)], [(140, 0), (170, 200)]])
def test_end_points_are_on_the_borders(points):
    line = geometry.line_through(*np.array(points)) @ geometry.to_pixels(HEIGHT, WIDTH)
    found = geometry.end_points(geometry.to_parameters(line), HEIGHT, WIDTH)
    assert found == pytest.approx(np.array(points))


def test_infer_and_test_give_the_same_end_points_on_a_turned_photo(trained, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sky(60, 110).rotate(90, expand=True).save(tmp_path / 'a.jpg', exif=exif)
    write_table(tmp_path, 'a.jpg,0,60,300,110')
    flags = ['--domains', f'turned={tmp_path}', '--work-dir', tmp_path / 'run']
    assert command('test', CONFIG, trained[1], *flags, '--out', tmp_path / 'out') == 0
    assert command('infer', trained[1], tmp_path / 'a.jpg', '--out', tmp_path / 'infer') == 0
    with (tmp_path / 'out/horizons.csv').open() as stream:
        (row,) = csv.DictReader(stream)
    (summary,) = (tmp_path / 'infer').rglob('prediction.json')
    points = np.array(json.loads(summary.read_text())['end_points'])
    assert points[:, 0].tolist() == [0, WIDTH - 1]
    assert points.ravel() == pytest.approx([float(row[k]) for k in ('x1', 'y1', 'x2', 'y2')], abs=2)
    for photo in (tmp_path / 'a.jpg', Image.open(tmp_path / 'a.jpg')):
        assert Predictor(trained[1])(photo).end_points == pytest.approx(points, abs=0.5)


def test_the_config_exports(trained, tmp_path):
    assert command('export', trained[1], '--out', tmp_path / 'own.onnx') == 0


def test_domains_of_every_kind(trained, tmp_path):
    own, checkpoint = trained
    hlw, other = write_hlw(tmp_path / 'hlw'), write_photos(tmp_path / 'other', 7, seed=1)
    (hlw / 'split/test_seen.txt').write_text('site/1.jpg\n')
    domains = [f'own={own}', f'sea={other}', f'hlw/seen={hlw}', f'wild:val={hlw}']
    assert command('test', CONFIG, checkpoint, '--work-dir', tmp_path, '--domains', *domains) == 0
    assert {name: entry['images'] for name, entry in results_in(tmp_path)['domains'].items()} == {
        'own': len(names_in(own, 'test')),  # the model was trained on the rest
        'sea': 7,
        'hlw/seen': 1,
        'wild:val': 6,
    }


def test_the_benchmarks_labels_move_with_its_views():
    frame = np.zeros((360, 480, 3), np.uint8)
    frame[:180] = 255
    view, (x1, y1, x2, y2) = turned_view(frame, 11, np.array([-30, 40]))
    rows = y1 + (y2 - y1) / (x2 - x1) * (np.arange(view.shape[1]) - x1)
    assert view[..., 0].sum(0) / 255 - 0.5 == pytest.approx(rows, abs=0.15)
