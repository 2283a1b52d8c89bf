"""Telling the config that a training saved from one that a user wrote."""

from pathlib import Path

from mmengine import Config

from mmseg_hyp.checkpoints.migrations import is_unmarked_saved_config

#: Training sets this key in the config that it saves.
SAVED_KEY = 'saved_by_training'


def is_saved(config: Config) -> bool:
    """Whether a training wrote this config's file. Inheriting from such a file does not count."""
    if not config.filename or not Path(config.filename).is_file():
        return False
    text = Path(config.filename).read_text(encoding='utf-8')
    if SAVED_KEY in text:
        return bool(config.get(SAVED_KEY))
    return is_unmarked_saved_config(text)
