"""``test`` for an ONNX file of a segmentation model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import mmseg_hyp.plugin  # noqa: F401
from mmseg_hyp.checkpoints.model_spec import ModelSpec
from mmseg_hyp.checkpoints.onnx_metadata import exported_checkpoint
from mmseg_hyp.checkpoints.reading import Checkpoint
from mmseg_hyp.config.options import Options
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.task import SegmentationTask
from mmseg_hyp.utils.reading import read_text
from mmseg_hyp.workflows.external_model import ExternalModel
from mmseg_hyp.workflows.external_scoring import score_external_model
from mmseg_hyp.workflows.onnx_logits import ExportedLogits, ForeignLogits
from mmseg_hyp.workflows.onnx_session import OnnxSession
from mmseg_hyp.workflows.test import print_summary

#: A caveat of the results, which continues from the model's name.
_NOT_NORMALISED = (
    'got pixel values from 0 to 255. If it does not normalise them itself, these scores are wrong: '
    'give --mean and --std.'
)


def evaluate_onnx(options: Options) -> None:
    """Score the ONNX file ``options.checkpoint`` on each domain, and write its report."""
    _check_options(options)
    session, name = OnnxSession(options.checkpoint), Path(options.checkpoint).stem
    fields: dict[str, object] = {'onnx': True, 'onnx_flags': options.onnx_flags}
    if checkpoint := exported_checkpoint(session.metadata, session.file):
        model = _exported_model(name, session, checkpoint, options)
    else:
        model = _foreign_model(name, session, options)
        if not (options.mean or options.std or session.takes_bytes):
            fields['caveats'] = [_NOT_NORMALISED]
    # A config's own work directory holds the results of its checkpoint.
    work_dir = str(Path(options.work_dir or f'work_dirs/{name}_onnx').expanduser())
    options = dataclasses.replace(options, work_dir=work_dir)
    score_external_model(model, options, fields)
    print_summary(work_dir)


def _check_options(options: Options) -> None:
    unusable = {
        '--amp': options.amp,
        '--tta': options.tta,
        '--ensemble': options.ensemble,
        '--resolution': options.resolution,
    }
    for flag, is_given in unusable.items():
        if is_given:
            raise InputError(f'an ONNX file is tested as it is: leave out {flag}')
    if not options.config and (options.data_root or not options.domains):
        raise InputError(
            'without a config, name the data with --domains NAME=DIR, and not with --data-root'
        )


def _exported_model(
    name: str, session: OnnxSession, checkpoint: Checkpoint, options: Options
) -> ExternalModel:
    spec = ModelSpec.from_checkpoint(checkpoint)
    if spec.task != SegmentationTask.name:
        raise InputError(
            f'{session.file} is a {spec.task} model, and only a segmentation model can be tested '
            'as an ONNX file: test its checkpoint'
        )
    if options.onnx_flags:
        raise InputError(
            f'`export` wrote {session.file}, which has its own preprocessing and classes: leave '
            f'out {", ".join(options.onnx_flags)}'
        )
    predict = ExportedLogits(session, ImageFormat.from_settings(spec.image_format))
    steps = _resizing(session) or []  # The graph has the resizing of its test pipeline.
    return ExternalModel(name, predict, hssn=predict.is_hssn, steps=steps, checkpoint=checkpoint)


def _foreign_model(name: str, session: OnnxSession, options: Options) -> ExternalModel:
    predict = ForeignLogits(session, options)
    if session.size and options.size_divisor is not None:
        raise InputError(f'{session.file} takes images of one size: leave out --size-divisor')
    return ExternalModel(
        name,
        predict,
        classes=_read_classes(options.classes) or None,
        hssn=options.hssn,
        size_divisor=1 if options.size_divisor is None else options.size_divisor,
        steps=_resizing(session),
    )


def _resizing(session: OnnxSession) -> list[dict[str, object]] | None:
    """Return the pipeline step that stretches each image to a file's fixed size, if it has one."""
    if session.size is None:
        return None
    return [{'type': 'Resize', 'scale': session.size[::-1], 'keep_ratio': False}]


def _read_classes(arguments: Sequence[str]) -> Sequence[str]:
    """Return the names of ``--classes``. One argument is a file, since a model has two classes."""
    if len(arguments) != 1:
        return arguments
    path = Path(arguments[0]).expanduser()
    if not path.is_file():
        raise InputError(
            f'there is no file {path}: give --classes names with spaces between them, or a text '
            'file with one name on each line'
        )
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if len(names) < 2:
        raise InputError(f'{path} has fewer than two classes: write one name on each line')
    return names
