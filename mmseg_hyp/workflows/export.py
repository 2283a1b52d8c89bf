"""Writing an ONNX file that predicts what ``Predictor`` does."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmseg_hyp.checkpoints.onnx_metadata import metadata_for_export
from mmseg_hyp.checkpoints.outputs import check_outputs, output_beside, write_outputs
from mmseg_hyp.checkpoints.work_dirs import find_checkpoint
from mmseg_hyp.errors import InputError
from mmseg_hyp.task import OnnxModel
from mmseg_hyp.workflows.export_check import verify
from mmseg_hyp.workflows.predictor import Predictor


def export(checkpoint: str, out: Path | None = None, resolution: str | None = None) -> None:
    """Export a checkpoint, check the result against ``Predictor``, and print the differences.

    Args:
        checkpoint: A file, a URL or a work directory.
        out: The ONNX file. A different file that is there already is moved aside.
        resolution: Another working resolution, as for ``Predictor``.
    """
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError('export needs more: pip install onnx onnxscript onnxruntime') from None
    source = find_checkpoint(checkpoint)
    out = out or output_beside(source, '.onnx')
    if out.suffix != '.onnx':
        raise InputError(f'--out must end in .onnx, got {out}')
    check_outputs([out], inputs=[source])

    predictor = Predictor(source, 'cpu', resolution=resolution)
    predictor.task.require('export')
    print('Exporting, which takes a minute or two for a transformer', flush=True)
    content = _serialise(predictor.task.onnx_model(predictor), predictor)
    # Exporting replaces some layers of the model, so the reference is loaded again.
    errors = verify(content, Predictor(source, 'cpu', resolution=resolution))
    write_outputs({out: content})
    for (height, width), error in errors.items():
        print(f'At {width}x{height}, ONNX Runtime is within {error:.1e} of `infer`')
    print(f'Saved {out}')


def _serialise(exported: OnnxModel, predictor: Predictor) -> bytes:
    images = torch.zeros(2, predictor.image_format.bands, *exported.traced_size)
    # The graph's inputs must be distinct tensors, or they would be traced as one.
    if exported.resizing is None:
        inputs = {name: images.clone() for name in exported.input_names}
        model = _to_onnx(exported.graph, inputs, exported.output_names)
    else:
        prepared = exported.resizing(images)
        prepared = prepared if isinstance(prepared, tuple) else (prepared,)
        inputs = {f'prepared{index}': part.clone() for index, part in enumerate(prepared)}
        model = _to_onnx(exported.graph, {**inputs, 'image': images}, exported.output_names)
        _prepend(_to_onnx(exported.resizing, {'image': images}, list(inputs)), model)
    metadata = metadata_for_export(exported.metadata, predictor.spec, predictor.metadata)
    for key, text in metadata.items():
        model.metadata_props.add(key=key, value=text)
    return model.SerializeToString()


def _to_onnx(module: nn.Module, inputs: Mapping[str, Tensor], output_names: Sequence[str]) -> Any:
    """Trace a module whose inputs are images of any number, height and width."""
    shapes, arguments = torch.export.ShapesCollection(), tuple(inputs.values())
    for images in arguments:
        shapes[images] = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    logging.getLogger('torch.onnx').setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        program: Any = torch.onnx.export(
            module.eval(),
            arguments,
            input_names=list(inputs),
            output_names=list(output_names),
            dynamic_shapes=shapes.dynamic_shapes(module, arguments),
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto
    for node in model.graph.node:  # these hold the paths of local source files
        del node.metadata_props[:]
    return model


def _prepend(start: Any, model: Any) -> None:
    """Compute the other inputs of ``model`` with ``start``, which reads its last input."""
    from onnx import compose

    graph = compose.add_prefix_graph(
        start.graph, 'input/', rename_inputs=False, rename_outputs=False
    )
    nodes = [*graph.node, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(graph.initializer)
    del model.graph.input[:-1]
    # The outputs were traced with the batch size of an input that has just been removed.
    batch_size = model.graph.input[0].type.tensor_type.shape.dim[0]
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].CopyFrom(batch_size)
