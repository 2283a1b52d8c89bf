import numpy as np
import pytest
from PIL import Image

from mmseg_hyp.rbc.stereo import read_disparity
from mmseg_hyp.tasks.stereo.datasets import BY_NAME, PackPair
from tests.helpers import NARROW, command, real, results_in

VALUES = np.array([[1.5, 2, 3], [4, np.inf, 200]], np.float32)
KNOWN = np.where(np.isinf(VALUES), np.nan, VALUES)


def write_pfm(path, values=VALUES, header='Pf\n3 2\n-1\n', dtype='<f4'):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.encode() + values[::-1].astype(dtype).tobytes())
    return path


def write_png(path, values=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((2, 3, 3), 9, np.uint8) if values is None else values).save(path)
    return path


def write_scene(root, frames, disparity, scene):
    for side in ('left', 'right'):
        write_png(root / frames / scene / side / '0006.png')
    write_pfm(root / disparity / scene / 'left/0006.pfm')


def write_kitti(root, folders, numbers=(0, 170)):
    for name in (f'{number:06}_{frame}.png' for number in numbers for frame in (10, 11)):
        for folder in folders[:2]:
            write_png(root / 'training' / folder / name)
        if '_10' in name:
            write_png(root / 'training' / folders[2] / name, np.uint16([[0, 384, 256]] * 2))


def load(name, root, **settings):
    return BY_NAME[name](root, pipeline=[PackPair()], **settings)


@pytest.mark.parametrize(
    ('header', 'dtype', 'values'),
    [
        ('Pf\n3 2\n-1.0\n', '<f4', VALUES),
        ('Pf \n3 2 \n1\n', '>f4', VALUES),
        ('Pf\r\n3  2\r\n-0.003922 \r\n', '<f4', VALUES),
        ('PF\n3 2\n255\n', '>f4', np.dstack([VALUES] * 3)),
        ('Pf\n3 2\n-1\n', '<f4', -VALUES),
    ],
)
def test_every_form_of_pfm_reads_alike(tmp_path, header, dtype, values):
    found = read_disparity(write_pfm(tmp_path / 'd.pfm', values, header, dtype))
    np.testing.assert_array_equal(found, KNOWN, strict=True)


def test_a_first_value_that_looks_like_white_space_is_kept(tmp_path):
    values = np.frombuffer(b' \n A' * 6, '<f4').reshape(2, 3)
    assert np.array_equal(read_disparity(write_pfm(tmp_path / 'd.pfm', values)), values)


def test_pngs_need_sixteen_bits_or_a_scale(tmp_path):
    deep = write_png(tmp_path / 'deep.png', np.uint16([[0, 384]]))
    shallow = write_png(tmp_path / 'shallow.png', np.uint8([[0, 6]]))
    for found in (read_disparity(deep), read_disparity(shallow, 4)):
        np.testing.assert_array_equal(found, np.float32([[np.nan, 1.5]]), strict=True)
    with pytest.raises(ValueError, match=r'shallow.png has 8 bits'):
        read_disparity(shallow)


@pytest.mark.parametrize('header', ['Pf\n3000 2000\n-1\n', 'Pf\n0 0\n-1\n', 'Pf\n3 2\nx\n', ''])
def test_a_damaged_pfm_is_named(tmp_path, header):
    with pytest.raises(ValueError, match=r'd.pfm is cut short'):
        read_disparity(write_pfm(tmp_path / 'd.pfm', header=header))


def test_the_real_files_read_as_under_pillow():
    paths = [*real('sceneflow').rglob('*.pfm'), *real('middlebury').rglob('*.pfm')]
    assert len(paths) == 2
    for path in paths:
        expected = np.nan_to_num(np.asarray(Image.open(path)), posinf=np.nan)
        np.testing.assert_array_equal(read_disparity(path), expected)


@pytest.mark.parametrize(
    'folders',
    [
        [(f'{s}/frames_cleanpass', f'{s}/disparity') for s in ('FlyingThings3D', 'Monkaa', 'x')],
        [
            ('frames_cleanpass', 'frames_disparity'),
            *((f'{s}_frames_cleanpass', f'{s}_disparity') for s in ('monkaa', 'driving')),
        ],
        [('frames_finalpass', 'disparity'), *[('frames_finalpass/TRAIN', 'disparity/TRAIN')] * 2],
    ],
)
def test_scene_flow_is_found_in_each_layout(tmp_path, folders):
    write_scene(tmp_path, *folders[0], 'TEST/A/0001')
    scenes = ('TRAIN/A/0001', 'funnyworld_x2', '15mm_focallength/scene_forwards/fast')
    for own, scene in zip(folders, scenes, strict=True):
        write_scene(tmp_path, *own, scene)
    assert len(load('sceneflow', tmp_path, split='train')) == 3
    (sample,) = (load('sceneflow', tmp_path)[index] for index in range(1))
    assert 'TEST' in sample['data_samples']['img_path']
    np.testing.assert_array_equal(
        sample['data_samples']['truth'], [[1.5, 2, 3], [4, *[np.nan] * 2]]
    )


def test_the_pass_is_chosen_and_the_subset_release_is_read(tmp_path):
    for kind in ('clean', 'final'):
        write_scene(tmp_path / 'whole', f'frames_{kind}pass', 'disparity', 'TEST/A/0001')
    assert 'cleanpass' in load('sceneflow', tmp_path).get_data_info(0)['img_path']
    assert 'finalpass' in load('sceneflow', tmp_path, subset='final').get_data_info(0)['img_path']
    write_scene(tmp_path / 'part/val', 'image_clean', 'disparity', '')
    write_pfm(tmp_path / 'part/val/disparity/left/0006.pfm', -VALUES)
    assert load('sceneflow', tmp_path / 'part')[0]['data_samples']['truth'][0, 0] == 1.5
    assert len(load('sceneflow', tmp_path)) == 1


@pytest.mark.parametrize(
    ('name', 'folders'),
    [
        ('kitti2015', ('image_2', 'image_3', 'disp_occ_0')),
        ('kitti2012', ('colored_0', 'colored_1', 'disp_occ')),
    ],
)
def test_kitti_is_split_and_is_not_taken_for_scene_flow(tmp_path, name, folders):
    write_kitti(tmp_path / 'data_scene_flow', folders, (0, 159, 160))
    assert [len(load(name, tmp_path, split=split)) for split in (None, 'train', 'val')] == [3, 2, 1]
    assert load(name, tmp_path)[0]['data_samples']['truth'][0, 1] == 1.5
    with pytest.raises(ValueError, match=f'It holds {name}'):
        load('sceneflow', tmp_path / 'data_scene_flow')


def test_rgba_and_grey_views_read_as_rgb_and_other_sizes_are_refused(tmp_path):
    write_scene(tmp_path, 'frames_cleanpass', 'disparity', 'TEST/A/0')
    folder = tmp_path / 'frames_cleanpass/TEST/A/0'
    write_png(folder / 'left/0006.png', np.full((2, 3, 4), 9, np.uint8))
    write_png(folder / 'right/0006.png', np.full((2, 3), 9, np.uint8))
    dataset = load('sceneflow', tmp_path)
    assert np.array_equal(dataset[0]['inputs'], np.full((2, 3, 2, 3), 9))
    write_png(folder / 'right/0006.png', np.zeros((2, 4), np.uint8))
    assert 'right/0006.png is 4x2' in next(dataset.find_problems(range(1)))


def test_a_small_pair_is_padded_to_the_crop_with_unknown_pixels():
    packed = PackPair((3, 3))({'views': np.ones((2, 2, 3, 3)), 'truth': KNOWN, 'img_path': ''})
    np.testing.assert_array_equal(packed['data_samples']['truth'], [*KNOWN, [np.nan] * 3])


def test_several_domains_are_tested_at_once(stereo_checkpoint, tmp_path):
    write_scene(tmp_path / 'flow', 'frames_cleanpass', 'disparity', 'TEST/A/0')
    write_scene(tmp_path / 'flow', 'frames_cleanpass', 'disparity', 'TEST/A/1')
    write_pfm(tmp_path / 'flow/disparity/TEST/A/1/left/0006.pfm', VALUES + 300)
    write_kitti(tmp_path / 'kitti', ('image_2', 'image_3', 'disp_occ_0'))
    domains = [f'sceneflow={tmp_path}/flow', f'kitti2015:val={tmp_path}/kitti']
    flags = ['--work-dir', tmp_path, '--domains', *domains]
    assert command('test', NARROW, stereo_checkpoint, *flags) == 0
    flow, kitti = results_in(tmp_path)['domains'].values()
    assert (flow['images'], flow['left_out']['pairs_without_a_valid_pixel']) == (2, 1)
    assert kitti['images'] == 1
