"""What made a results file, so that an interrupted test can keep the domains that it finished."""

import hashlib
import os
from pathlib import Path
from typing import Any

import mmcv
import mmengine
import mmseg
import torch
from mmengine import dist
from mmengine.runner import Runner

import mmseg_hyp
from mmseg_hyp.checkpoints.model_spec import calibration_under
from mmseg_hyp.config.loading import datasets_of
from mmseg_hyp.engine.checkpoint_guard import guard_of
from mmseg_hyp.reporting import results as result_files


def describe(dataset: Any) -> dict[str, Any]:
    """What a results file says about a dataset. Its ``fingerprint`` changes with its files."""
    digest = hashlib.sha256(os.fsencode(getattr(dataset, 'meaning', '')))
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        files = [Path(info[key]) for key in ('img_path', 'seg_map_path') if key in info]
        stats = [file.stat() for file in files if file.is_file()]
        info.pop('sample', None)  # the dataset's `meaning` says how its files are read
        digest.update(repr((info, [(stat.st_size, stat.st_mtime_ns) for stat in stats])).encode())
    own = getattr(dataset, 'description', {})
    return {'images': len(dataset), 'fingerprint': digest.hexdigest(), **own}


def heading_of(runner: Runner, checkpoint: str, protocol: str) -> dict[str, Any]:
    """What a results file says about a test. Its ``fingerprint`` covers weights and settings."""
    config = runner.cfg
    libraries = (mmseg_hyp, mmseg, mmengine, mmcv, torch)
    versions = {library.__name__: str(library.__version__) for library in libraries}
    trees = [getattr(metric, 'hierarchy', None) for metric in runner.test_evaluator.metrics]
    settings = [
        versions,
        trees,
        *(config.get(key) for key in ('model', 'test_cfg', 'test_evaluator', 'custom_hooks')),
        [dataset['pipeline'] for dataset in datasets_of(config, 'test')],
    ]
    digest = hashlib.sha256(repr(settings).encode())
    for tensor in runner.model.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
    metadata = guard_of(runner).loaded
    return {
        'format_version': result_files.FORMAT_VERSION,
        'config': config.filename,
        'checkpoint': checkpoint,
        'smoke': metadata.get('smoke', False),
        'calibration': calibration_under(metadata, next(filter(None, trees), None)),
        'protocol': protocol,
        'tta': 'module' in config.model,
        'amp': bool(config.test_cfg.get('fp16')),
        'versions': versions,
        'fingerprint': digest.hexdigest(),
    }


def finished_before(
    runner: Runner, heading: dict[str, Any], descriptions: dict[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """For each domain that need not run again, its entry and those of its subsets."""
    done: dict[str, dict[str, Any]] = {}
    path = Path(runner.work_dir, result_files.FILE_NAME)
    if dist.is_main_process() and path.exists():
        earlier = result_files.load(path)
        entries = earlier['domains'] if earlier.get('fingerprint') == heading['fingerprint'] else {}
        for name, description in descriptions.items():
            if entries.get(name, {}).get('fingerprint') == description['fingerprint']:
                done[name] = {
                    key: entry
                    for key, entry in entries.items()
                    if entry.get('part_of', key) == name
                }
    shared = [{} if len(done) == len(descriptions) else done]
    dist.broadcast_object_list(shared)
    return shared[0]
