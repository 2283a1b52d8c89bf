"""Choosing the number of steps from the size of the training set and from the device."""

import torch
from mmengine import Config

from mmseg_hyp.errors import InputError

KEY = 'training_length'


def fill_in_length(config: Config, images: int) -> None:
    """Set ``train_cfg.max_iters`` by the config's rule, unless it is set already.

    Args:
        config: Its ``training_length`` has a rule for ``cpu`` and one for ``gpu``. Each gives
            ``steps_per_image``, and the ``least`` and ``most`` steps.
        images: The number of training images. Each tile of a large image counts as one.
    """
    loop = config.get('train_cfg') or {}
    if loop.get('max_iters', 0) is not None:
        return
    device = 'gpu' if torch.cuda.is_available() else 'cpu'
    try:
        rule = config[KEY][device]
        steps = min(max(round(rule['steps_per_image'] * images), rule['least']), rule['most'])
    except (KeyError, TypeError):
        raise InputError(
            f'train_cfg.max_iters is None, so {KEY}.{device} needs the numbers steps_per_image, '
            'least and most'
        ) from None
    loop['max_iters'] = steps
