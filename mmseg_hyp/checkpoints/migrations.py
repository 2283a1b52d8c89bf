"""Bringing what earlier releases stored up to the current format.

Everything that is known about an earlier checkpoint or saved config is here, so that the rest of
the package sees only the current format.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import Config

from mmseg_hyp.checkpoints.printed_config import PARSING_ERRORS, parse_printed_config
from mmseg_hyp.utils.settings import datasets_in, nested_dicts

#: Format 1 did not record a model's task. It had segmentation and these two.
_FORMAT_1_HEADS = {'HorizonHead': 'horizon', 'DisparityHead': 'stereo'}


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Update a checkpoint's ``meta.mmseg_hyp`` in memory. The weights never change."""
    meta = checkpoint.get('meta', {})
    metadata = meta.get('mmseg_hyp', {})
    if metadata.get('format_version') == 1:
        if text := metadata.pop('card', None):
            metadata['model_spec'] = json.dumps(_spec_of_format_1(text, meta.get('cfg', '')))
        metadata['format_version'] = 2


def _spec_of_format_1(text: str, printed_config: str) -> dict[str, Any]:
    spec = json.loads(text)
    types = [part.get('type') for part in nested_dicts(spec['model'])]
    tasks = [task for head, task in _FORMAT_1_HEADS.items() if head in types]
    spec['task'] = tasks[0] if tasks else 'segmentation'
    classes = [branch[-1] for branch in spec['branches']]
    spec['training_data'] = _training_folder(printed_config, classes)
    return spec


def _training_folder(printed_config: str, classes: Sequence[str]) -> dict[str, Any] | None:
    """Describe an own folder from the config. Its ids counted the classes, unless it named them."""
    try:
        dataset = datasets_in(parse_printed_config(printed_config)['train_dataloader'])[0]
    except PARSING_ERRORS:
        return None
    if dataset.get('type') != 'Folder':
        return None
    return {
        'root': str(Path(dataset['data_root']).expanduser().resolve()),
        'class_ids': list(enumerate(classes)),
        'listed_order': classes,
        'is_incomplete': True,
    }


def resume_overrides(config: Config, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config values without which a checkpoint could not be resumed.

    Release 0.1.0 kept the gyroplanes' normals in the main optimiser, and such a run goes on so.
    """
    optimisers = checkpoint.get('optimizer', {}).get('optimizers', ())
    if len(optimisers) == 2 and 'normals' not in config.optim_wrapper:
        return {'optim_wrapper.normals': False}
    return {}


def migrate_config(config: Config) -> None:
    """Update a config that a training saved. Release 0.1.0 saved where it had last resumed."""
    if config.get('resume'):
        config.load_from = None


def is_unmarked_saved_config(text: str) -> bool:
    """Recognise the configs that releases before 0.3.0 saved: they have our hook and no base."""
    inherits = re.search(r'\b_base_"?\s*[=:]|\bread_base\(', text)
    return 'CheckpointGuard' in text and not inherits
