"""Recording what a tested run shares with its other seeds, so that ``report`` can pool them."""

import ast
import hashlib
from pathlib import Path
from typing import Any

from mmengine import Config

from mmseg_hyp.checkpoints.printed_config import PARSING_ERRORS
from mmseg_hyp.checkpoints.reading import Checkpoint, metadata_of
from mmseg_hyp.checkpoints.saved_configs import SAVED_KEY
from mmseg_hyp.utils.settings import datasets_of, nested_dicts

#: The keys in which the training configs of one experiment may differ.
_OWN_KEYS = {
    *('randomness', 'seed', 'work_dir', 'experiment_name', 'resume', 'launcher', SAVED_KEY),
    *('log_level', 'visualizer', 'vis_backends'),
}
#: A metric's arguments that change no score.
_OUTPUT_KEYS = {'output_dir', 'keep_results', 'keep_worst'}


def describe_experiment(config: Config, checkpoint: Checkpoint, file: str) -> dict[str, Any]:
    """Return a training's ``seed``, and a hash of the rest of it and of the test's ``config``.

    The result is empty for a checkpoint that does not record its training.
    """
    meta = checkpoint.get('meta', {})
    try:
        seed = int(meta['seed'])
        training = sorted(
            ast.dump(statement)
            for statement in ast.parse(meta['cfg']).body
            if isinstance(statement, ast.Assign)
            and getattr(statement.targets[0], 'id', '') not in _OWN_KEYS
        )
    except PARSING_ERRORS:
        return {}
    calibration = metadata_of(checkpoint).get('calibration', {})
    settings = [
        training,
        'best' if Path(file).name.startswith('best_') else meta.get('iter'),
        [value for value in calibration.values() if isinstance(value, str)]
        + [(fit['coverage'], fit['confidence']) for fit in calibration.get('sets', {}).values()],
        config.model,
        [dataset.get('pipeline') for dataset in datasets_of(config, 'test')],
        [
            {key: value for key, value in metric.items() if key not in _OUTPUT_KEYS}
            for metric in nested_dicts(config.test_evaluator)
        ],
    ]
    return {'seed': seed, 'experiment': hashlib.sha256(repr(settings).encode()).hexdigest()}
