"""Running the study's jobs. Several processes can share them, and any of them can be stopped."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from mmseg_hyp.errors import InputError
from mmseg_hyp.studies.heads.design import HEADS, Design
from mmseg_hyp.studies.heads.frames import Frames, find_frames
from mmseg_hyp.studies.heads.schedule import TRIAL_FILE, Job, read_progress
from mmseg_hyp.studies.heads.scoring import Scorer
from mmseg_hyp.studies.heads.training import FEATURES, train_run
from mmseg_hyp.utils.files import write_text

_SETTINGS_FILE = 'settings.json'
_WAIT_SECONDS = 2


def run_study(design: Design, folders: Mapping[str, Path], work_dir: Path) -> None:
    """Check the data, and then do every job that has no result yet.

    Args:
        design: The study.
        folders: The folder of each dataset that is present, by its name.
        work_dir: Where the runs and their scores are kept.
    """
    training, domains = find_frames(design, folders)
    _require_same_settings(design, [training, *domains], work_dir)
    while jobs := read_progress(design, work_dir).jobs:
        for job in jobs:
            with _claim(job.run.folder(work_dir)) as is_ours:
                if is_ours and not job.path(work_dir).exists():
                    start = time.monotonic()
                    print(f'{job.path(work_dir)} ...', end=' ', flush=True)
                    train_run(job.run, design, training, work_dir)
                    write_text(job.path(work_dir), json.dumps(_score(job, domains, work_dir)))
                    print(f'{time.monotonic() - start:.0f} s', flush=True)
                    break
        else:  # Other processes have all jobs that can start.
            time.sleep(_WAIT_SECONDS)


@contextlib.contextmanager
def _claim(folder: Path) -> Iterator[bool]:
    """Tell whether this process has got a run. The lock ends with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / '.study', blocking=False))
            is_ours = True
        except filelock.Timeout:
            is_ours = False
        yield is_ours


def _score(job: Job, domains: Sequence[Frames], work_dir: Path) -> Any:
    scorer = Scorer(job.run.folder(work_dir), work_dir / FEATURES)
    validation, *tests = domains
    if job.file == TRIAL_FILE:
        return scorer.tuning_score(validation)
    temperature = scorer.fit_temperature(validation)
    entries = {frames.domain.name: scorer.score(frames, temperature) for frames in tests}
    if HEADS[job.run.head].shuffles_tree:  # Its groups are not those of the other heads.
        for entry in entries.values():
            scores = entry['metrics'].items()
            entry['metrics'] = {key: value for key, value in scores if key.startswith('L0/')}
    return {**job.run._asdict(), 'temperature': temperature, 'domains': entries}


def _require_same_settings(design: Design, frames: Sequence[Frames], work_dir: Path) -> None:
    """Keep runs of different lengths, backbones or frames from being pooled."""
    settings: dict[str, str] = {'smoke': str(design.smoke)}
    for name, backbone in design.backbones.items():
        settings[f'the training of {name}'] = repr((backbone.steps, dict(backbone.options)))
    for each in frames:
        digest = hashlib.sha256(repr(each.names).encode()).hexdigest()[:16]
        settings[f'the frames of {each.domain.name}'] = digest
    path = work_dir / _SETTINGS_FILE
    # Until something has been trained, a mistyped flag can be corrected.
    if not (path.exists() and any(work_dir.glob('runs/*/*/*/*.pth'))):
        write_text(path, json.dumps(settings, indent=1))
    stored = json.loads(path.read_bytes())
    if changed := [key for key in stored | settings if stored.get(key) != settings.get(key)]:
        raise InputError(
            f'{work_dir} holds a study that differs in {", ".join(changed)}: repeat its flags, or '
            'give another --work-dir'
        )
