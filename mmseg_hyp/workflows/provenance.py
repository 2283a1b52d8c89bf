"""Recording what made a results file, so that an interrupted test can keep its finished domains."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mmcv
import mmengine
import mmseg
import torch
from mmengine import Config, dist

import mmseg_hyp
from mmseg_hyp.checkpoints.reading import FITTED_IMAGES
from mmseg_hyp.checkpoints.work_dirs import find_checkpoint
from mmseg_hyp.config.options import Options
from mmseg_hyp.engine.datasets import sample_infos
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.reporting import results as result_files
from mmseg_hyp.task import Entry
from mmseg_hyp.utils.settings import datasets_of


def describe_dataset(dataset: Any, fitted_images: int) -> Entry:
    """Return what a results file says about a dataset. The fingerprint changes with its files.

    Args:
        dataset: The dataset, without the images of a calibration.
        fitted_images: How many such images were taken out.
    """
    digest = hashlib.sha256(os.fsencode(getattr(dataset, 'meaning', '')))
    for info in sample_infos(dataset):
        info.pop('sample', None)  # The dataset's `meaning` says how its files are read.
        files = [Path(info[key]) for key in ('img_path', 'seg_map_path') if key in info]
        stats = [file.stat() for file in files if file.is_file()]
        digest.update(repr((info, [(stat.st_size, stat.st_mtime_ns) for stat in stats])).encode())

    entry: Entry = {'images': len(dataset), 'fingerprint': digest.hexdigest()}
    entry.update(getattr(dataset, 'description', {}))
    if fitted_images:
        left_out = entry.get('left_out', {})
        entry['left_out'] = {**left_out, 'images_used_for_calibration': fitted_images}
    return entry


def _caveats(metadata: Mapping[str, Any]) -> list[str]:
    """Return what every table must say about a run. Each sentence continues from its name."""
    calibration = metadata.get('calibration', {})
    caveats = [
        f'has prediction sets for {name} that were fitted to hold {fit["coverage"]:g}% of the '
        + (
            f'labels, with {fit["confidence"]:g}% confidence.'
            if fit['confidence']
            else 'labels, without a guarantee.'
        )
        for name, fit in calibration.get('sets', {}).items()
    ]
    if calibration and FITTED_IMAGES not in metadata:
        caveats.append(
            f'was calibrated on {calibration["fitted_on"]} without a record of the images, which '
            'may be among these: calibrate again to keep them apart.'
        )
    return caveats


def describe_test(
    config: Config, options: Options, model: TrainedModel, checkpoint_file: str
) -> dict[str, Any]:
    """Return what a results file says about a test. The fingerprint covers weights and settings."""
    libraries = (mmseg_hyp, mmseg, mmengine, mmcv, torch)
    versions = {library.__name__: str(library.__version__) for library in libraries}
    settings = [
        versions,
        model.spec.branches,
        model.calibration,
        options.show_dir,
        [config.get(key) for key in ('model', 'test_cfg', 'test_evaluator', 'custom_hooks')],
        [dataset.get('pipeline') for dataset in datasets_of(config, 'test')],
    ]
    digest = hashlib.sha256(repr(settings).encode())
    for tensor in model.model.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
    return {
        'format_version': result_files.FORMAT_VERSION,
        'task': model.task.name,
        'config': config.filename,
        'checkpoint': checkpoint_file,
        'ensemble': [find_checkpoint(file) for file in options.ensemble],
        'smoke': model.metadata.get('smoke', False),
        'calibration': model.calibration or None,
        'caveats': _caveats(model.metadata),
        'protocol': config.protocol,
        'tta': 'module' in config.model,
        'amp': bool(config.test_cfg.get('fp16')),
        'tf32': False,  # Files without this key may come from a GPU that used TF32.
        'versions': versions,
        'fingerprint': digest.hexdigest(),
    }


def finished_domains(
    work_dir: Path, heading: Mapping[str, Any], descriptions: Mapping[str, Entry]
) -> dict[str, dict[str, Entry]]:
    """Return the entries, with their subsets', of each domain that need not run again.

    There are none for a heading without a fingerprint, whose weights are unknown.
    """
    finished: dict[str, dict[str, Entry]] = {}
    path = work_dir / result_files.FILE_NAME
    if dist.is_main_process() and heading['fingerprint'] and path.exists():
        earlier = result_files.load(path)
        entries = earlier['domains'] if earlier.get('fingerprint') == heading['fingerprint'] else {}
        for name, description in descriptions.items():
            if entries.get(name, {}).get('fingerprint') == description['fingerprint']:
                finished[name] = {
                    key: entry
                    for key, entry in entries.items()
                    if entry.get('part_of', key) == name
                }
    shared = [{} if len(finished) == len(descriptions) else finished]
    dist.broadcast_object_list(shared)
    return shared[0]
