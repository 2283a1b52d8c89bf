"""Compare hyperplanes with gyroplanes in two dimensions (Fig. 1).

The features of a trained model stay frozen. Each classifier is fitted together with a linear
projection of those features to two dimensions.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.patches import Circle
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.geometry.distances import embed
from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.ops.manifolds import geoopt
from mmseg_hyp.reporting.figures import COLOURS, escape_label, new_figure, save_figure
from mmseg_hyp.studies.analysis.features import chosen, collect
from mmseg_hyp.workflows.inference_run import InferenceRun

_STEPS = 400
_LEARNING_RATE = 0.02
_MARGIN = 0.02
_GRID_SIZE = 300


def study_planes(run: InferenceRun, out: Path, names: Sequence[str] = ()) -> str:
    """Draw both classifiers for the classes ``names``, by default the five largest.

    The figure is written to the folder ``out``. The result states each classifier's accuracy.
    """
    _, classes = collect(run)
    names = chosen(classes, names, 5)
    if not 2 <= len(names) <= len(COLOURS):
        raise InputError(f'choose 2 to {len(COLOURS)} classes, not {len(names)}')
    samples = [classes[name].sample for name in names]
    counts = torch.tensor([len(sample) for sample in samples])
    labels = torch.arange(len(names)).repeat_interleave(counts)
    features = torch.cat(samples)
    features = (features - features.mean(0)) / features.std(0).norm().clamp_min(1e-12)

    torch.manual_seed(0)
    figure, titles = new_figure(10, 5.4), []
    classifiers = {
        'Hyperplanes': nn.Conv2d(2, len(names), 1),
        'Gyroplanes': GyroplaneClassifier(2, len(names), margin=_MARGIN),
    }
    for plot, (kind, classifier) in zip(figure.subplots(1, 2), classifiers.items(), strict=True):
        points = _fit(features, labels, classifier).detach()
        hits = _logits(classifier, points).argmax(1) == labels
        titles.append(f'{kind}: {100 * hits.float().mean():.1f}% of the fitted pixels right')
        plot.set(title=titles[-1], aspect='equal', xticks=[], yticks=[])
        _draw(plot, classifier.requires_grad_(False), points, labels, names)
    handles = plot.get_legend_handles_labels()
    figure.legend(*handles, loc='outside lower center', ncols=7, frameon=False, markerscale=3)
    save_figure(figure, out / 'planes.png')
    return '\n'.join(titles)


def _logits(classifier: nn.Module, points: Tensor) -> Tensor:
    """Classify points (P, 2) as the pixels of one image, and return their logits (P, K)."""
    return classifier(points.T[None, ..., None])[0, ..., 0].T


def _fit(features: Tensor, labels: Tensor, classifier: nn.Module) -> Tensor:
    """Train the classifier with a linear projection, and return the projected features (P, 2)."""
    projection = nn.Linear(features.shape[1], 2)
    optimizer = geoopt.optim.RiemannianAdam(
        [*projection.parameters(), *classifier.parameters()], _LEARNING_RATE
    )
    for _ in range(_STEPS):
        optimizer.zero_grad()
        functional.cross_entropy(_logits(classifier, projection(features)), labels).backward()
        optimizer.step()
    return projection(features)


def _draw(
    plot: Any, classifier: nn.Module, points: Tensor, labels: Tensor, names: Sequence[str]
) -> None:
    hyperbolic = isinstance(classifier, GyroplaneClassifier)
    axis = torch.linspace(-1, 1, _GRID_SIZE) * (1.03 if hyperbolic else 1.1 * points.abs().max())
    grid = torch.cartesian_prod(axis, axis).flip(1)
    if hyperbolic:
        # The grid lies in the ball. Invert the exponential map to get the features of its points.
        radii = grid.norm(dim=1, keepdim=True)
        grid = (grid * radii.atanh() / radii).masked_fill(radii > 1 - _MARGIN, torch.nan)
        points = embed(points, 1, _MARGIN)
        plot.add_patch(Circle((0, 0), 1, fill=False))
        plot.set_axis_off()
    grid_logits = _logits(classifier, grid).T.unflatten(1, (_GRID_SIZE, _GRID_SIZE))
    for index, (name, colour) in enumerate(zip(names, COLOURS, strict=False)):
        plot.scatter(
            *points[labels == index].T, 5, colour, alpha=0.5, lw=0, label=escape_label(name)
        )
        plot.contour(axis, axis, grid_logits[index], [0], colors=colour, linewidths=1.5)
