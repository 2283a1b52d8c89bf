"""A mask gives the ids that were drawn, however it was saved, or is refused with the cause."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from mmseg_hyp.tasks.segmentation.datasets.folder import Folder
from mmseg_hyp.workflows.check import survey
from tests.folders import ids, photo, save, write_folder

TWO = 'rest: [background]\nfruit: [apple]\n'
LABELMAP = (
    '# label:color_rgb:parts:actions\npear:30,220,30::\nbackground:20,20,20::\napple:220,30,30::\n'
)


def optimised(colours, seed):
    """A palette image whose indices are in an order of their own."""
    palette, indices = np.unique(colours.reshape(-1, 3), axis=0, return_inverse=True)
    order = np.roll(np.arange(len(palette)), seed)
    image = Image.fromarray(np.uint8(order.argsort()[indices].reshape(colours.shape[:2])))
    image.putpalette(palette[order].astype(np.uint8).tobytes())
    return image


def as_png(convert):
    return lambda mask, path: save(convert(mask, int(path.name)), path.with_suffix('.png'))


def with_palette(mask, _):
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 128, 128, 128, 255, 255, 255])
    return image


def rgba(colour, alpha):
    return np.uint8(
        np.dstack([*np.broadcast_to(colour, (*alpha.shape, 3)).transpose(2, 0, 1), alpha])
    )


READABLE = {
    'tiff': (3, lambda mask, path: save(mask, path.with_suffix('.TIF'), compression='tiff_lzw')),
    'float tiff': (3, lambda mask, path: tifffile.imwrite(f'{path}.tiff', np.float32(mask))),
    'bmp': (3, lambda mask, path: save(mask, path.with_suffix('.bmp'))),
    'grey palette for show': (3, as_png(with_palette)),
    'optimised grey': (3, as_png(lambda mask, seed: optimised(np.dstack([mask] * 3), seed))),
    'ids in alpha': (3, as_png(lambda mask, _: rgba(0, mask))),
    'ids on transparency': (3, as_png(lambda mask, _: rgba(mask[..., None], 255 * (mask > 0)))),
    '1 bit': (2, as_png(lambda mask, _: mask > 0)),
    '1-bit tiff': (2, lambda mask, path: save(mask > 0, path.with_suffix('.tif'))),
    'boolean array': (2, lambda mask, path: tifffile.imwrite(f'{path}.tif', mask > 0)),
    'white is zero': (3, lambda m, p: tifffile.imwrite(f'{p}.tif', m, photometric='miniswhite')),
    'alpha of black': (2, as_png(lambda mask, _: rgba(0, 255 * mask))),
    'alpha of white': (2, as_png(lambda mask, _: rgba(255, 255 * mask))),
    'grey and alpha': (2, as_png(lambda mask, _: np.dstack([0 * mask, 255 * mask]))),
    'red strokes': (2, as_png(lambda mask, _: rgba(mask[..., None] * [255, 0, 0], 255 * mask))),
}


@pytest.mark.parametrize('kind', READABLE)
def test_masks_give_the_ids_that_were_drawn(tmp_path, kind):
    classes, mask = READABLE[kind]
    write_folder(tmp_path, mask=mask, classes=classes, **({'tree': TWO} if classes == 2 else {}))
    assert survey('folder', tmp_path, 'train').problems == []
    for number, sample in enumerate(Folder(tmp_path, 'train').samples):
        assert np.array_equal(sample.read_label(), ids(number, classes))


@pytest.mark.parametrize('convert', [lambda m, _: photo(m), lambda m, n: optimised(photo(m), n)])
def test_colours_need_a_labelmap_and_are_then_read_by_colour(tmp_path, convert):
    write_folder(tmp_path, mask=as_png(convert))
    assert 'labelmap.txt' in survey('folder', tmp_path, 'train').problems[0]
    (tmp_path / 'labelmap.txt').write_text(LABELMAP)
    assert survey('folder', tmp_path, 'train').problems == []
    for number, sample in enumerate(Folder(tmp_path, 'train').samples):
        assert np.array_equal(sample.read_label(), ids(number))

    save(photo(ids(0)) + 1, tmp_path / 'masks/train/0.png')
    assert 'colours that labelmap.txt lacks' in survey('folder', tmp_path, 'train').problems[0]


def test_an_opaque_mask_among_alpha_masks_is_all_object(tmp_path):
    write_folder(tmp_path, mask=READABLE['alpha of black'][1], classes=2, tree=TWO)
    save(rgba(0, np.full((48, 64), 255)), tmp_path / 'masks/train/0.png')
    assert (Folder(tmp_path, 'train').samples[0].read_label() == 1).all()


def test_white_cannot_be_a_class_in_one_file_and_ignored_in_another(tmp_path):
    write_folder(tmp_path, classes=2, tree=TWO)
    save(ids(0, 2) > 0, tmp_path / 'masks/train/0.png')
    assert 'give the id 255 a line' in survey('folder', tmp_path, 'train').problems[0]
    (tmp_path / 'class_ids.csv').write_text('0,background\n1,apple\n255,apple\n')
    assert survey('folder', tmp_path, 'train').problems == []
    assert np.array_equal(Folder(tmp_path, 'train').samples[0].read_label(), ids(0, 2))


@pytest.mark.parametrize(
    ('convert', 'cause'),
    [
        (lambda mask, _: np.uint8(255 * (mask > 0)), '255, which means "ignore"'),
        (lambda mask, _: mask > 0, '255, which means "ignore"'),
        (lambda mask, _: rgba(0, 255 * (mask > 0)), '255, which means "ignore"'),
        (lambda mask, _: 0 * mask, 'may be blank'),
    ],
)
def test_masks_in_which_one_class_remains_are_refused(tmp_path, convert, cause):
    write_folder(tmp_path, mask=as_png(convert))
    (problem,) = survey('folder', tmp_path, 'val').problems
    assert "only one class, 'background'" in problem
    assert cause in problem


def coloured(palette, order):
    """Masks whose class k has the colour ``palette[k]`` and the index ``order[k]``."""

    def convert(mask, _):
        image = Image.fromarray(np.uint8(order)[mask])
        image.putpalette(np.uint8(palette)[np.argsort(order)].tobytes())
        return image

    return as_png(convert)


@pytest.mark.parametrize(
    'palette', [[(0, 0, 0), (128, 0, 0), (0, 128, 0)], [(0, 0, 0), (9, 90, 9), (200, 9, 9)]]
)
def test_a_palette_that_was_reordered_alike_in_every_file_is_refused(tmp_path, palette):
    write_folder(tmp_path, mask=coloured(palette, [0, 1, 2]))
    assert survey('folder', tmp_path, 'train').problems == []
    write_folder(tmp_path, mask=coloured(palette, [1, 0, 2]))
    assert 'image optimiser' in survey('folder', tmp_path, 'train').problems[0]


def test_a_palette_of_white_and_black_must_agree_with_the_grey_ones(tmp_path):
    write_folder(tmp_path, mask=coloured([(0, 0, 0), (1, 1, 1)], [1, 0]), classes=2, tree=TWO)
    coloured([(0, 0, 0), (255, 255, 255)], [1, 0])(ids(0, 2), tmp_path / 'masks/train/0')
    assert 'do not agree' in survey('folder', tmp_path, 'train').problems[0]


def test_a_black_and_white_mask_among_masks_of_ids_is_refused(tmp_path):
    write_folder(tmp_path)
    save(np.uint8(255 * (ids(0) > 0)), tmp_path / 'masks/train/0.png')
    assert '0.png is black and white' in survey('folder', tmp_path, 'train').problems[0]
    with_border = ids(1)
    with_border[0] = 255
    save(with_border, tmp_path / 'masks/train/1.png')
    assert survey('folder', tmp_path, 'train').problems == []


def test_a_mask_of_several_pages_is_refused(tmp_path):
    def two_pages(mask, path):
        tifffile.imwrite(f'{path}.tif', np.stack([mask, mask]), photometric='minisblack')

    write_folder(tmp_path, mask=two_pages)
    assert 'several pages' in survey('folder', tmp_path, 'train').problems[0]
