"""Telling the config that a training saved from one that a user wrote."""

import re
from pathlib import Path

from mmengine import Config

#: Training sets this key in the config that it saves.
SAVED_KEY = 'saved_by_training'


def is_saved(config: Config) -> bool:
    """Whether a training wrote this config's file. Inheriting from such a file does not count."""
    if not config.filename or not Path(config.filename).is_file():
        return False
    text = Path(config.filename).read_text(encoding='utf-8')
    if SAVED_KEY in text:
        return bool(config.get(SAVED_KEY))
    return _was_saved_without_key(text)


def _was_saved_without_key(text: str) -> bool:
    """Recognise the configs that earlier releases saved: they name our hook, and have no base."""
    inherits = re.search(r'\b_base_"?\s*[=:]|\bread_base\(', text)
    return 'CheckpointGuard' in text and not inherits
