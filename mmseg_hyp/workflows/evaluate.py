"""The cross-domain test and its report, for any function from images to logits."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import mmseg_hyp.plugin  # noqa: F401

# isort: split
from mmengine import dist

from mmseg_hyp.config.options import Options
from mmseg_hyp.data.corruptions import parse_corruptions
from mmseg_hyp.data.label_tables import IGNORED
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.protocols import check_protocol
from mmseg_hyp.hierarchy import Hierarchy, HierarchySource
from mmseg_hyp.models.arguments import BatchFormat
from mmseg_hyp.reporting import results as result_files
from mmseg_hyp.tasks.segmentation.datasets.paired import class_names
from mmseg_hyp.workflows.caller_state import EmbeddedRunner, evaluation_mode, preserved_state
from mmseg_hyp.workflows.external_model import ExternalModel
from mmseg_hyp.workflows.external_scoring import score_external_model


def evaluate(
    model: Callable[[Tensor], Tensor],
    domains: str | Sequence[str],
    work_dir: str | os.PathLike[str] | None = None,
    hierarchy: HierarchySource | None = None,
    *,
    classes: Sequence[str] | None = None,
    unknown: str | Sequence[str] = (),
    hssn: bool = False,
    name: str | None = None,
    corruptions: str | Sequence[str] = (),
    protocol: str = 'standard',
    align_corners: bool = False,
    size_divisor: int = 1,
    device: torch.device | str | None = None,
    amp: bool = False,
    num_workers: int = 0,
) -> dict[str, Any]:
    """Score a segmentation model on several domains, as the ``test`` command does.

    The random generators and the model's mode are left as they were, so this can be called during
    a training. If ``torch.distributed`` is running, call it on every rank: they share the images.

    Args:
        model: Maps float RGB images (N, 3, H, W), from 0 to 255, to logits (N, K, h, w). Those may
            be coarser than the images. A module, or the module of a method, is run in evaluation
            mode. A module that another function calls is run as it is.
        domains: Strings as for ``--domains``, such as ``'camvid=DIR'`` or ``'night=DIR'``.
        work_dir: The folder for ``report.html``, ``results.json`` and the tables. Without it,
            nothing is kept on disk.
        hierarchy: A preset, a YAML file, a mapping or a ``Hierarchy``. By default, the first
            domain's own.
        classes: The class of each of the model's outputs. They are matched with the domains' by
            name. By default, the first domain's classes in its order.
        unknown: The domains' classes that the model never saw, as for ``--unknown``.
        hssn: Whether the model has a logit for every node, from training with ``HSSNLoss``.
        name: The model's name in the report. By default, that of its class or function.
        corruptions: Strings as for ``--corruptions``, such as ``'fog:3'`` or ``'all'``. Each domain
            is scored again under each, with a name such as ``'camvid+fog:3'``.
        protocol: ``'standard'``, or ``'paper'`` for the mappings and averages of the authors' code.
        align_corners: The argument of that name for resizing the logits to the labels.
        size_divisor: Pad the images to multiples of this, by repeating their last row and column.
        device: Where the model takes its images. By default, where a module's weights are, and
            otherwise the CPU. The model is not moved.
        amp: Whether to use mixed precision.
        num_workers: The number of processes that read the images.

    Returns:
        The content of ``results.json``. A score is at ``['domains'][NAME]['metrics']['L0/mIoU']``.
    """
    domains = [domains] if isinstance(domains, str) else domains
    _check_arguments(model, domains, classes)
    check_protocol(protocol)
    owner = getattr(model, '__self__', model)
    module = owner if isinstance(owner, nn.Module) else nn.Module()
    weights = itertools.chain(module.parameters(), module.buffers())
    external = ExternalModel(
        name=name or getattr(owner, '__name__', type(owner).__name__).replace('<lambda>', 'model'),
        predict=functools.partial(_checked_logits, model, hssn),
        classes=classes,
        hssn=hssn,
        align_corners=align_corners,
        size_divisor=size_divisor,
        device=device or next((weight.device for weight in weights), 'cpu'),
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(preserved_state())
        stack.enter_context(evaluation_mode(module))
        folder = Path(work_dir or stack.enter_context(tempfile.TemporaryDirectory())).expanduser()
        options = Options(
            'test',
            config='',
            cfg_options=_embedded_settings(num_workers),
            work_dir=str(folder),
            hierarchy=hierarchy,
            amp=amp,
            domains=domains,
            unknown=class_names(unknown),
            corruptions=parse_corruptions(corruptions),
            protocol=protocol,
        )
        score_external_model(external, options, {'checkpoint': None}, EmbeddedRunner)
        results = [
            result_files.load(folder / result_files.FILE_NAME) if dist.is_main_process() else {}
        ]
        dist.broadcast_object_list(results)
    return results[0]


def _check_arguments(model: Any, domains: Any, classes: Any) -> None:
    if not callable(model):
        raise InputError(
            f'model is of type {type(model).__name__}: pass a module or a function from images to '
            'logits. For a checkpoint or an ONNX file, run the test command'
        )
    if not (isinstance(domains, Sequence) and {type(domain) for domain in domains} == {str}):
        raise InputError(
            f"domains takes strings such as ['camvid=DIR', 'night=DIR'], got {domains!r}. To "
            'score the batches of a data loader, use HierarchyScores'
        )
    if classes is not None and not (
        isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    ):
        raise InputError(f"classes takes a list of names in the outputs' order, got {classes!r}")


def _embedded_settings(num_workers: int) -> dict[str, Any]:
    """Return the config values of a test that prints only warnings, in a user's program."""
    return {
        'log_level': 'WARNING',
        'test_dataloader.num_workers': num_workers,
        'env_cfg.cudnn_benchmark': False,  # This leaves torch's setting as it is.
        'env_cfg.mp_cfg.mp_start_method': multiprocessing.get_start_method(),
    }


def _checked_logits(
    model: Callable[[Tensor], Tensor], hssn: bool, images: Tensor, tree: Hierarchy
) -> Tensor:
    logits = model(images)
    BatchFormat.from_arguments(tree, None, hssn, IGNORED, None).check_logits(logits)
    return logits
