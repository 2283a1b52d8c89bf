"""Training one run of the study, as the ``train`` command would."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch

import mmseg_hyp.studies.heads.off_cap  # noqa: F401
from mmseg_hyp.checkpoints.work_dirs import FINISHED
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.errors import Terminated
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.studies.analysis.parent_bias import shuffled
from mmseg_hyp.studies.heads.design import HEADS, Design
from mmseg_hyp.studies.heads.frames import Frames
from mmseg_hyp.studies.heads.schedule import Run
from mmseg_hyp.workflows.caller_state import preserved_state
from mmseg_hyp.workflows.train import train

#: The folder of the frozen backbone's features, within the work directory.
FEATURES = 'features'
_OFFSETS = {'type': 'RiemannianAdam', 'lr': 1e-3}


def train_run(run: Run, design: Design, frames: Frames, work_dir: Path) -> None:
    """Train or resume a run, unless it is finished. Its log goes only to its own folder."""
    folder = run.folder(work_dir)
    if (folder / FINISHED).exists():
        return
    options = Options(
        'train',
        design.backbones[run.backbone].config,
        cfg_options=config_options(run, design, frames, work_dir),
        data_root=str(frames.sources[0][0].root),
        work_dir=str(folder),
        seed=run.seed,
        smoke=design.smoke,
        resume=not design.smoke,
    )
    unshown = io.StringIO()
    try:
        with preserved_state(), redirect_stdout(unshown), redirect_stderr(unshown):
            train(options)
    except Terminated as stop:
        raise Terminated('Stopped. Repeat the command to go on', stop.signal_number) from None


def config_options(run: Run, design: Design, frames: Frames, work_dir: Path) -> dict[str, Any]:
    """Return what turns the backbone's Euclidean config into that of a run."""
    backbone, head = design.backbones[run.backbone], HEADS[run.head]
    config, dataset = load_config(backbone.config), frames.sources[0][0]
    options = {
        **backbone.options,
        'train_cfg.max_iters': backbone.steps,
        'train_dataloader.dataset.type': type(dataset).__name__,
        **dict.fromkeys(('val_cfg', 'val_dataloader', 'val_evaluator')),
    }
    if len(frames) < len(dataset):
        options['train_dataloader.dataset.indices'] = [index for _, index in frames.sources]
    if not torch.cuda.is_available():  # A worker would take its core from another training.
        options['train_dataloader.num_workers'] = 0
    if 'feature_cache' in config.default_hooks:
        options['default_hooks.feature_cache.folder'] = str(work_dir / FEATURES)

    settings = dict(head.settings)
    if head.shuffles_tree:
        tree = shuffled(Hierarchy.load(settings['hierarchy']), run.seed, frames.unlabelled)
        settings['hierarchy'] = [list(branch) for branch in tree.branches]
    if settings:
        options['model.decode_head'] = {**settings, 'base': config.model.decode_head.type}
    if head.is_hyperbolic:
        options['optim_wrapper.offsets'] = _OFFSETS
        options['optim_wrapper.normals'] = {'type': 'Adam', 'lr': run.rate}
    else:
        factor = run.rate / config.optim_wrapper.optimizer.lr
        options['optim_wrapper.paramwise_cfg.custom_keys.conv_seg.lr_mult'] = factor
    return options
