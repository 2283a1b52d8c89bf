"""Writing an ONNX file that predicts what ``Predictor`` does."""

import json
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmseg_hyp import __version__, rbc
from mmseg_hyp.checkpoints.outputs import check_outputs, write_outputs
from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.graph import (
    HorizonGraph,
    SegmentationGraph,
    SegmentationInput,
)
from mmseg_hyp.workflows.export_check import verify
from mmseg_hyp.workflows.predictor import Predictor

#: The height and width that graphs are traced with. They are verified at other sizes.
_TRACED_SIZE = (161, 225)


def export(checkpoint: str | os.PathLike[str], out: Path) -> dict[tuple[int, int], float]:
    """Export a checkpoint to ``out``. A different file that is already there is moved aside.

    Returns:
        The largest difference from ``Predictor`` on each test image, by its height and width.
    """
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError('export needs more: pip install onnx onnxscript onnxruntime') from None
    check_outputs([out], inputs=[checkpoint])
    predictor = Predictor(checkpoint, 'cpu')
    if predictor.spec.task == 'segmentation':
        model, metadata = _export_segmentation(predictor)
    elif predictor.spec.task == 'horizon':
        model, metadata = _export_horizon(predictor)
    else:
        raise InputError('export is for segmentation and horizon models')
    metadata.update(calibration=predictor.calibration, mmseg_hyp=__version__)
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    content = model.SerializeToString()

    # Exporting replaces some layers of the model, so the reference is loaded again.
    errors = verify(content, Predictor(checkpoint, 'cpu'))
    write_outputs({out: content})
    return errors


def _export_segmentation(predictor: Predictor) -> tuple[Any, dict[str, Any]]:
    """Return the ONNX model and its metadata."""
    tree = predictor.hierarchy
    start = SegmentationInput(predictor.steps, predictor.image_format)
    graph = SegmentationGraph(predictor.model, tree)
    images = torch.zeros(2, predictor.image_format.bands, *_TRACED_SIZE)
    # The second graph's inputs must be distinct tensors, or they would be traced as one.
    inputs = {'resized': start(images).clone(), 'image': images}
    model = _to_onnx(graph, inputs, graph.output_names)
    _prepend(_to_onnx(start, {'image': images}, ['resized']), model)

    levels = graph.output_names[: len(tree.levels)]
    metadata = {
        'names': dict(zip(levels, tree.levels, strict=True)),
        'parents': dict(zip(levels, tree.parents, strict=False)),
        'palette': predictor.spec.palette,
        'image_format': predictor.image_format.to_settings(),
        'resize': [],  # the steps that are left to the caller
    }
    return model, metadata


def _export_horizon(predictor: Predictor) -> tuple[Any, dict[str, Any]]:
    """Return the ONNX model and its metadata."""
    view = predictor.steps[0]
    if view.is_random:
        raise InputError(
            'the test pipeline has a SquareView with random augmentation, which cannot be '
            'exported. Keep only its size in the config, and export the checkpoint that '
            '`calibrate CONFIG CHECKPOINT` then writes'
        )
    graph = HorizonGraph(predictor.model, view.size)
    model = _to_onnx(graph, {'image': torch.zeros(2, 3, *_TRACED_SIZE)}, graph.output_names)
    centres = [rbc.bin_centres(edges).tolist() for edges in predictor.model.head.edges]
    return model, {'bin_centres': centres}


def _to_onnx(module: nn.Module, inputs: Mapping[str, Tensor], output_names: Sequence[str]) -> Any:
    """Trace a module whose inputs are images of any number, height and width."""
    free = torch.export.Dim.DYNAMIC
    logging.getLogger('torch.onnx').setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        program: Any = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(output_names),
            dynamic_shapes=tuple({0: free, 2: free, 3: free} for _ in inputs),
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto
    for node in model.graph.node:  # these hold the paths of local source files
        del node.metadata_props[:]
    return model


def _prepend(start: Any, model: Any) -> None:
    """Compute the first input of ``model`` with ``start``, which reads its second input."""
    from onnx import compose

    graph = compose.add_prefix_graph(
        start.graph, 'input/', rename_inputs=False, rename_outputs=False
    )
    nodes = [*graph.node, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(graph.initializer)
    del model.graph.input[0]
    # The outputs were traced with the batch size of the input that has just been removed.
    batch_size = model.graph.input[0].type.tensor_type.shape.dim[0]
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].CopyFrom(batch_size)
