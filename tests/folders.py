"""Small own folders for tests, written with other libraries than the ones that read them."""

import numpy as np
from PIL import Image

from tests.helpers import command, options, results_in

CONFIG = 'configs/own/flat_euc_r18.py'
TREE = 'rest: [background]\nfruit: [apple, pear]\n'
#: No download, a narrow network, and small crops.
NETWORK = options(
    model__backbone__init_cfg=None,
    model__backbone__stem_channels=8,
    model__backbone__base_channels=4,
    model__decode_head__in_channels='(4,8,16,32)',
    model__decode_head__channels=8,
    model__data_preprocessor__size='(48,48)',
    train_dataloader__dataset__pipeline__2__crop_size='(48,48)',
    train_dataloader__num_workers=0,
    val_dataloader__num_workers=0,
    test_dataloader__num_workers=0,
    optim_wrapper__optimizer__lr=0.01,
)


def ids(number, classes=3):
    """Blocks of every class, (48, 64), in another arrangement for each number."""
    blocks = np.random.default_rng(number).permutation(np.arange(12) % classes)
    return blocks.reshape(3, 4).repeat(16, 0).repeat(16, 1).astype(np.uint8)


def photo(mask):
    return np.uint8([(20, 20, 20), (220, 30, 30), (30, 220, 30)])[mask]


def save(picture, path, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(path, **settings)


def write_folder(root, image=None, mask=None, classes=3, tree=TREE, first=0, count=3):
    """``image`` and ``mask`` are called with the ids and a path without its extension."""
    for offset, split in enumerate(('train', 'val')):
        for number in range(count):
            values = ids(first + 100 * offset + number, classes)
            paths = [root / kind / split / str(number) for kind in ('images', 'masks')]
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
            (image or (lambda v, path: save(photo(v), path.with_suffix('.png'))))(values, paths[0])
            (mask or (lambda v, path: save(v, path.with_suffix('.png'))))(values, paths[1])
    if tree:
        (root / 'hierarchy.yaml').write_text(tree)
    return root


def train(root, work_dir, *flags, steps=2, config=CONFIG, more=()):
    settings = [*NETWORK, f'train_cfg.max_iters={steps}', *more]
    return command('train', config, '--data-root', root, '--work-dir', work_dir, *flags, *settings)


def score(checkpoint, out, *flags, config=CONFIG):
    assert command('test', config, checkpoint, '--work-dir', out, *flags, *NETWORK) == 0
    return results_in(out)['domains']
