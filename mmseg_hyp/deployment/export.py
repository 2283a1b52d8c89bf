"""Writing an ONNX file, after checking it against PyTorch in ONNX Runtime."""

import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from mmseg_hyp import __version__, rbc
from mmseg_hyp.deployment.graphs import HorizonGraph, SegmentationGraph
from mmseg_hyp.deployment.predictor import Predictor
from mmseg_hyp.errors import InputError
from mmseg_hyp.files import atomic_write
from mmseg_hyp.models.coarse import last_head
from mmseg_hyp.models.stock_heads import require_classifier

#: Heights and widths. The graph is traced at one, and checked at the others.
_TRACED, _CHECKED = (161, 225), ((128, 192), (251, 173))
_TOLERANCE = 1e-3


def export(checkpoint: str | os.PathLike[str], out: Path) -> dict[tuple[int, int], float]:
    """Write ``out``. Return the largest difference in a probability, at each size checked."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError('export needs more: pip install onnx onnxscript onnxruntime') from None
    predictor = Predictor(checkpoint, 'cpu')
    if predictor.card.task == 'stereo':
        raise InputError('export is for segmentation and horizon models')
    segments = predictor.card.task == 'segmentation'
    graph, outputs, metadata, expected = (_segmentation if segments else _horizon)(predictor)

    free = torch.export.Dim.DYNAMIC
    logging.getLogger('torch.onnx').setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')
        program: Any = torch.onnx.export(
            graph.eval(),
            (torch.zeros(2, 3, *_TRACED),),
            input_names=['image'],
            output_names=outputs,
            dynamic_shapes=({0: free, 2: free, 3: free},),
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto
    for node in model.graph.node:  # these name the source files on this machine
        del node.metadata_props[:]
    metadata.update(calibration=predictor.calibration, mmseg_hyp=__version__)
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    content = model.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=['CPUExecutionProvider'])
    gaps = {}
    for size, references in zip(_CHECKED, expected, strict=True):
        found = session.run(None, {'image': _probe(size).numpy()})
        pairs = zip(found, references, strict=False)
        gaps[size] = float(np.max([abs(own[0] - other.numpy()).max() for own, other in pairs]))
        if not gaps[size] <= _TOLERANCE:
            raise InputError(
                f'at {size[1]}x{size[0]}, ONNX Runtime differs from PyTorch by {gaps[size]:.2g}: '
                'this model does not export for every size, so nothing was written'
            )
    with atomic_write(out) as stream:
        stream.write(content)
    return gaps


def _probe(size: tuple[int, int]) -> torch.Tensor:
    """Blots of colour, (1, 3, H, W)."""
    blots = torch.rand(1, 3, 9, 13, generator=torch.Generator().manual_seed(0))
    return (255 * functional.interpolate(blots, size, mode='bilinear')).round()


def _segmentation(predictor: Predictor) -> tuple[Any, list[str], dict[str, Any], list[Any]]:
    """The graph, its outputs' names, its metadata, and what it should give for each probe."""
    require_classifier(last_head(predictor.model), 'be exported')
    tree = predictor.hierarchy
    # The graph takes an image whole, at the size that it is given.
    predictor.steps, predictor.model.test_cfg = [], {'mode': 'whole'}
    expected = []
    for size in _CHECKED:
        logits = predictor.logits(_probe(size)[0].permute(1, 2, 0).byte().numpy())
        expected.append(logits.read(logits.values.band(slice(0, size[0])))[0])
    names = [f'L{level}' for level in range(len(tree.levels))]
    metadata = {
        'names': dict(zip(names, tree.levels, strict=True)),
        'parents': dict(zip(names, tree.parents, strict=False)),
        'palette': predictor.card.palette,
        'resize': predictor.card.steps,
    }
    return SegmentationGraph(predictor.model, tree), names, metadata, expected


def _horizon(predictor: Predictor) -> tuple[Any, list[str], dict[str, Any], list[Any]]:
    graph = HorizonGraph(predictor.model, predictor.steps[0].size)
    squares = torch.cat([graph.square(_probe(size))[0] for size in _CHECKED])
    expected = [[own['probs']] for own in predictor.model.test_step({'inputs': squares})]
    centres = [rbc.bin_centres(edges).tolist() for edges in predictor.model.head.edges]
    return graph, ['probabilities', 'line'], {'bin_centres': centres}, expected
