"""A segmentation model's prediction, on every level."""

import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmseg.structures import SegDataSample
from PIL import Image

from mmseg_hyp.data.converted import ConvertedImage, picture_of
from mmseg_hyp.engine.inference import TrainedModel
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import ROOT
from mmseg_hyp.evaluation.chunks import Logits
from mmseg_hyp.evaluation.unknown import MEASURES, check_measure, uncertainty_maps
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.hierarchy.colours import node_colours
from mmseg_hyp.ops.chunks import slices
from mmseg_hyp.reporting.overlays import Colours, indexed, overlay
from mmseg_hyp.reporting.prediction import Prediction
from mmseg_hyp.tasks.segmentation.datasets.loading import pipeline_order
from mmseg_hyp.tasks.segmentation.decoding import Decoder, decode, decoders
from mmseg_hyp.tasks.segmentation.models.coarse import last_head, why_no_norms
from mmseg_hyp.tasks.segmentation.models.embedding_norms import record_norms
from mmseg_hyp.tasks.segmentation.models.stock_heads import why_no_probabilities
from mmseg_hyp.tasks.segmentation.resolution import WorkingResolution, resolution_of
from mmseg_hyp.tasks.segmentation.samples import get_logits

_FILES = re.compile(
    r'(L\d+|backoff)_((labels|confidence|entropy)\.png|overlay\.jpg)'
    rf'|({"|".join(MEASURES)})_uncertainty\.(png|tiff)'
)
#: The maps of an image with more pixels than this are decoded only when they are asked for.
_MAX_EAGER_PIXELS = 16_000_000
#: One pass over the logits fills pictures of at most this many pixels in all.
_MAX_PIXELS_PER_PASS = 800_000_000


@dataclass(frozen=True)
class _Plane:
    """A saved map of one channel.

    Attributes:
        name: The start of its files' names.
        source: The name of the prediction's map that it shows.
        convert: From some rows of that map to the plane's integer values (rows, W).
        legend: The name and the colour of each value, if the values are labels.
    """

    name: str
    source: str
    convert: Callable[[np.ndarray], np.ndarray]
    legend: tuple[Sequence[str], Colours] | None = None


@dataclass(eq=False)
class Segmentation(Prediction):
    """``labels``, ``confidence`` and ``entropy`` are (levels, H, W), with the classes first.

    Above 16 megapixels, each map is decoded when it is first read, and ``save`` needs none of them.

    Attributes:
        image: RGB, (H, W, 3).
        hierarchy: ``hierarchy.levels[level][label]`` is a label's name.
        palette: Each class's colour.
        threshold: What back-off asked for, if anything.
        why_no_confidence: The reason, if the confidence and the entropy are NaN.
        resolution: The working resolution at which the image was predicted, if any.
        measure: The name of the measure in ``uncertainty``, if one was asked for.
    """

    image: np.ndarray
    hierarchy: Hierarchy
    palette: Sequence[Sequence[int]]
    threshold: float | None
    why_no_confidence: str | None = None
    resolution: WorkingResolution | None = None
    measure: str | None = None
    _maps: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    #: The source of the maps that have not been decoded yet.
    _pending: tuple[Logits, Mapping[str, Decoder]] | None = field(default=None, repr=False)

    def read_from(self, logits: Logits, map_decoders: Mapping[str, Decoder]) -> None:
        """Take the maps from these logits: at once, or when they are needed if they are large."""
        self._pending = logits, map_decoders
        if math.prod(self.image.shape[:2]) <= _MAX_EAGER_PIXELS:
            self._keep(list(map_decoders))
            self._pending = None

    @property
    def labels(self) -> np.ndarray:
        """int16."""
        return self._map('labels')

    @property
    def confidence(self) -> np.ndarray:
        """The label's probability."""
        return self._map('confidence')

    @property
    def entropy(self) -> np.ndarray:
        """In nats."""
        return self._map('entropy')

    @property
    def backoff(self) -> np.ndarray | None:
        """(H, W): the deepest node that reaches the threshold, as an index into ``node_names``."""
        return None if self.threshold is None else self._map('backoff')

    @property
    def uncertainty(self) -> np.ndarray | None:
        """(H, W): the values of ``measure``, which are higher where an object may be unknown."""
        return None if self.measure is None else self._map('uncertainty')

    @property
    def node_names(self) -> list[str]:
        """Every level's names in turn, and then the root's."""
        return node_names(self.hierarchy)

    def _map(self, name: str) -> np.ndarray:
        if name not in self._maps:
            self._keep([name])
        return self._maps[name]

    def _keep(self, names: Sequence[str]) -> None:
        maps: dict[str, np.ndarray] = {}
        for rows, parts in self._chunks(names):
            for name, part in parts.items():
                if name not in maps:
                    maps[name] = np.empty((*part.shape[:-2], *self.image.shape[:2]), part.dtype)
                maps[name][..., rows, :] = part
        self._maps.update(maps)

    def _chunks(self, names: Sequence[str]) -> Iterator[tuple[slice, Mapping[str, np.ndarray]]]:
        if self._pending is None:
            return iter([(slice(None), self._maps)])
        logits, map_decoders = self._pending
        return decode(logits, {name: map_decoders[name] for name in names})

    def _planes(self) -> list[_Plane]:
        """List what is saved. The labels come last, so that their overlays have the most room."""
        colours, planes = node_colours(self.hierarchy, self.palette), []
        for level, size in enumerate(() if self.why_no_confidence else self.hierarchy.sizes):
            for source, white in (('confidence', 1), ('entropy', math.log(max(size, 2)))):
                convert = functools.partial(_grey, index=level, white=white)
                planes.append(_Plane(f'L{level}_{source}', source, convert))
        for level, names in enumerate(self.hierarchy.levels):
            convert = functools.partial(_indices, index=level, count=len(names))
            planes.append(_Plane(f'L{level}', 'labels', convert, (names, colours[level])))
        if self.threshold is not None:
            legend = (self.node_names, _backoff_colours(colours))
            convert = functools.partial(_indices, index=..., count=len(self.node_names))
            planes.append(_Plane('backoff', 'backoff', convert, legend))
        return planes

    def _fill(self, planes: Sequence[_Plane]) -> dict[str, np.ndarray]:
        filled: dict[str, np.ndarray] = {}
        for rows, maps in self._chunks([plane.source for plane in planes]):
            for plane in planes:
                part = plane.convert(maps[plane.source])
                if plane.name not in filled:
                    filled[plane.name] = np.empty(self.image.shape[:2], part.dtype)
                filled[plane.name][rows] = part
        return filled

    def _uncertainty_pictures(self) -> Iterator[tuple[str, Image.Image]]:
        name = f'{self.measure}_uncertainty'
        values = self._fill([_Plane(name, 'uncertainty', np.asarray)])[name]
        yield f'{name}.tiff', Image.fromarray(values)
        yield f'{name}.png', Image.fromarray(_stretched(values))

    def each_picture(self) -> Iterator[tuple[str, Image.Image]]:
        if self.measure:
            yield from self._uncertainty_pictures()
        planes, per_pass = self._planes(), _MAX_PIXELS_PER_PASS // math.prod(self.image.shape[:2])
        for batch in itertools.batched(planes, max(per_pass, 1)):
            filled = self._fill(batch)
            for plane in batch:
                values = filled.pop(plane.name)
                if plane.legend is None:
                    yield f'{plane.name}.png', Image.fromarray(values)
                else:
                    yield f'{plane.name}_labels.png', indexed(values, plane.legend[1])
                    yield f'{plane.name}_overlay.jpg', overlay(self.image, values, *plane.legend)

    def pictures(self) -> dict[str, Image.Image]:
        return dict(self.each_picture())

    def save(self, folder: str | os.PathLike[str], **fields: Any) -> None:
        """Write the files, and delete those of an earlier prediction that had more of them."""
        for path in Path(folder).expanduser().glob('*_*.*'):
            if _FILES.fullmatch(path.name):
                path.unlink()
        super().save(folder, **fields)

    def summary(self) -> dict[str, Any]:
        names = {f'L{level}': list(nodes) for level, nodes in enumerate(self.hierarchy.levels)}
        if self.threshold is not None:
            names['backoff'] = self.node_names
        summary: dict[str, Any] = {'names': names, 'threshold': self.threshold}
        if self.resolution:
            summary['working_resolution'] = str(self.resolution)
        if self.why_no_confidence:
            summary['note'] = f'no confidence or entropy, because {self.why_no_confidence}'
        return summary


@dataclass(frozen=True)
class _PipelineBands:
    """Stands for the tensor (C, H, W) that a pipeline packs, and makes only the parts asked for."""

    pixels: ConvertedImage | np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.pixels.shape[2], *self.pixels.shape[:2])

    def __getitem__(self, index: tuple[slice, slice, slice]) -> torch.Tensor:
        return torch.from_numpy(pipeline_order(self.pixels[index[1:]])).permute(2, 0, 1)[index[0]]


def use_uncertainty(model: TrainedModel, measure: str) -> None:
    """Have a prepared model's predictions include the map of a measure, or say why they cannot."""
    check_measure(measure)
    if reason := why_no_probabilities(last_head(model.model)):
        raise InputError(f'there is no map of uncertainty, because {reason}')
    if measure == 'norm':
        if reason := why_no_norms(model.model):
            raise InputError(f'there is no map of norms, because {reason}: choose another measure')
        record_norms(model.model)
    model.uncertainty = measure


def predict(model: TrainedModel, pixels: ConvertedImage | np.ndarray) -> Segmentation:
    """Segment an image (H, W, C) that the model's image format has converted."""
    why_no_confidence = why_no_probabilities(last_head(model.model))
    if why_no_confidence and model.threshold is not None:
        raise InputError(f'there can be no threshold, because {why_no_confidence}')
    logits = predict_logits(model, pixels)
    result = Segmentation(
        picture_of(pixels),
        logits.hierarchy,
        model.spec.palette,
        model.threshold,
        why_no_confidence,
        resolution_of(model.model),
        model.uncertainty,
    )
    map_decoders = decoders(model.threshold, not why_no_confidence)
    if measure := model.uncertainty:
        map_decoders['uncertainty'] = lambda at: uncertainty_maps(logits, at.rows, [measure])[
            measure
        ]
    result.read_from(logits, map_decoders)
    return result


def predict_logits(model: TrainedModel, pixels: ConvertedImage | np.ndarray) -> Logits:
    """Return the logits of such an image, at its own size."""
    size = pixels.shape[:2]
    if resolution_of(model.model):
        inputs: Any = _PipelineBands(pixels)
    else:
        results: dict[str, Any] = {'img': pixels[:, :], 'img_shape': size}
        for step in model.steps:
            results = step(results)
        inputs = _PipelineBands(results['img'])[:, :, :]
    sample = SegDataSample(metainfo={'ori_shape': size, 'img_shape': tuple(inputs.shape[1:])})
    batch = {'inputs': [inputs], 'data_samples': [sample]}
    return get_logits(model.predict_batch(batch)[0].to_dict(), model.hierarchy)


def node_names(hierarchy: Hierarchy) -> list[str]:
    """Return the names of back-off's answers: every level's in turn, and then the root's."""
    return [*(name for level in hierarchy.levels for name in level), ROOT]


def _backoff_colours(colours: Sequence[Sequence[Sequence[int]]]) -> list[list[int]]:
    """Return a colour for every node. A group is paler than its classes, and the root is white."""
    nodes = []
    for level, level_colours in enumerate(colours):
        paleness = 0.9 * level / len(colours)
        for colour in level_colours:
            nodes.append([round(value + (255 - value) * paleness) for value in colour])
    return [*nodes, [255, 255, 255]]


def _grey(values: np.ndarray, index: Any, white: float) -> np.ndarray:
    return (values[index] * (255 / white) + 0.5).astype(np.uint8)


def _stretched(values: np.ndarray) -> np.ndarray:
    """Return a map (H, W) in grey, from black at its 1st percentile to white at its 99th."""
    step = math.ceil(max(values.shape) / 1000)
    black, white = np.percentile(values[::step, ::step], [1, 99]).tolist()
    grey = np.empty(values.shape, np.uint8)
    for rows in slices(len(values), 64):
        grey[rows] = _grey(values[rows].clip(black, white) - black, ..., white - black or 1)
    return grey


def _indices(labels: np.ndarray, index: Any, count: int) -> np.ndarray:
    return labels[index].astype(np.min_scalar_type(count - 1))
