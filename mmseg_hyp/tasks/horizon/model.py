"""A backbone, and a head that gives a distribution for each parameter of a line.

Shapes: N images, K bins, M labelled lines. Parameters are those of the square that the model
sees, with rho as a share of its side.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.model import BaseModel
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.bins import checked_edges
from mmseg_hyp.rbc.decoding import check_decoding
from mmseg_hyp.rbc.distributions import NORMALISATIONS, check_normalisation
from mmseg_hyp.tasks.horizon.bin_loss import BinLoss
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS
from mmseg_hyp.utils.reading import read_text

Bins = Mapping[str, Any] | str | Sequence[float | str]


@MODELS.register_module()
class HorizonHead(nn.Module):
    """One linear layer from a backbone's last feature to the bins of alpha and rho.

    Args:
        in_channels: Of that feature.
        alpha: Its bins: ``dict(low=, high=, open_ends=False)`` for equal ones, ``'quantiles'``
            to fit them on the training labels, or K + 1 edges in a text file or a list.
        rho: Likewise.
        loss: The settings of a ``BinLoss``.
        bins: K.
        grid: The feature is averaged over ``grid`` x ``grid`` cells. A shallow network needs
            more than 1 to know where things are.
        normalisation: ``'softplus'`` or ``'softmax'``.
        decoding: ``'mode'``, ``'mean'`` or ``'refined'``.

    Attributes:
        edges: (2, K + 1), stored in checkpoints. Quantile edges are NaN until they are fitted.
    """

    edges: Tensor

    def __init__(
        self,
        in_channels: int,
        alpha: Bins,
        rho: Bins,
        loss: Mapping[str, Any],
        bins: int = 100,
        grid: int = 1,
        normalisation: str = 'softplus',
        decoding: str = 'mode',
    ) -> None:
        super().__init__()
        check_normalisation(normalisation)
        check_decoding(decoding)
        self.grid, self.normalisation, self.decoding = grid, normalisation, decoding
        self.register_buffer('edges', torch.stack([_edges(alpha, bins), _edges(rho, bins)]))
        self._stated_edges = self.edges.masked_fill(self.edges.isnan(), 0)  # NaN equals nothing
        self.linear = nn.Linear(in_channels * grid**2, len(PARAMETERS) * bins)
        self.criterion = MODELS.build(loss)
        if isinstance(self.criterion, BinLoss):
            self.criterion.validate_args = False  # this head makes its own logits and indices

    def forward(self, features: Sequence[Any]) -> Tensor:
        """Return logits, (N, 2, K), in float32 under mixed precision too."""
        last = features[-1] if isinstance(features[-1], Tensor) else features[-1][0]  # a ViT's
        with torch.autocast(last.device.type, enabled=False):
            cells = functional.adaptive_avg_pool2d(last.float(), self.grid)
            return self.linear(cells.flatten(1)).unflatten(1, (len(PARAMETERS), -1))

    def loss(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """``labels`` are (N, M, 2), with NaN for no line."""
        losses = {}
        for position, name in enumerate(PARAMETERS):
            indices = rbc.bin_indices(
                labels[..., position], self.edges[position], validate_args=False
            )
            parts = self.criterion(logits[:, position], indices, self.normalisation)
            losses.update({f'{key}_{name}': value for key, value in parts.items()})
        return losses

    def get_extra_state(self) -> Tensor:
        """Record what gives the logits their meaning, for ``CheckpointGuard`` to compare."""
        method = torch.tensor([NORMALISATIONS.index(self.normalisation)])
        return torch.cat([method, self._stated_edges.flatten()])

    def set_extra_state(self, state: Tensor) -> None:
        """Keep the configured bins: a checkpoint may start a run with others."""
        if not state.cpu()[1:].equal(self._stated_edges.flatten()):
            self.edges.copy_(self._stated_edges.where(self._stated_edges.any(1, True), torch.nan))


def read_edges(path: str) -> list[str]:
    """The cells of a file of edges, as ``HorizonHead`` takes them too."""
    return read_text(Path(path).expanduser()).replace(',', ' ').split()


def _edges(settings: Bins, count: int) -> Tensor:
    if isinstance(settings, Mapping):
        return rbc.uniform_edges(count=count, **settings)
    if settings == 'quantiles':
        return torch.full((count + 1,), torch.nan)
    cells = read_edges(settings) if isinstance(settings, str) else settings
    try:
        edges = checked_edges(torch.tensor([float(cell) for cell in cells]))
    except ValueError as error:
        raise InputError(f'{settings} should hold {count + 1} rising edges: {error}') from None
    if len(edges) != count + 1:
        raise InputError(f'{settings} holds {len(edges)} edges, but {count} bins need {count + 1}')
    return edges


@MODELS.register_module()
class HorizonEstimator(BaseModel):
    """Any MMSegmentation backbone under a ``HorizonHead``."""

    def __init__(
        self, backbone: Mapping[str, Any], head: Mapping[str, Any], **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.backbone, self.head = MODELS.build(backbone), MODELS.build(head)
        self.others = nn.ModuleList()

    def ensemble_with(self, others: Sequence['HorizonEstimator']) -> None:
        """From now on, predict the mean of this model's probabilities and those of ``others``."""
        if not all(other.head.edges.equal(self.head.edges) for other in others):
            raise InputError('an ensemble needs the same bins throughout: train on the same data')
        self.others.extend(others)

    def forward(
        self, inputs: Tensor, data_samples: Mapping[str, Any] | None = None, mode: str = 'tensor'
    ) -> Any:
        """Return logits (``'tensor'``), losses (``'loss'``), or a dict for each image.

        Each dict has the image's ``data_samples``, and ``probs`` (2, K), ``edges`` (2, K + 1) and
        the decoded ``prediction`` (2,).
        """
        logits = self.head(self.backbone(inputs))
        if mode == 'tensor':
            return logits
        fields = dict(data_samples or {})
        if mode == 'loss':
            return self.head.loss(logits, fields['labels'])

        members = torch.stack([logits, *(other(inputs) for other in self.others)])
        probs = rbc.normalise(members, self.head.normalisation, validate_args=False).mean(0).cpu()
        edges = self.head.edges.cpu()
        if edges.isnan().any():
            raise InputError('the quantile bins were never fitted: train with FitBinsHook')
        values = [
            rbc.decode(*pair, self.head.decoding, validate_args=False)
            for pair in zip(probs.unbind(1), edges, strict=True)
        ]
        fields.update(probs=probs, prediction=torch.stack(values, 1))
        fields = {key: v.cpu() if isinstance(v, Tensor) else v for key, v in fields.items()}
        rows = zip(*fields.values(), strict=True)
        return [dict(zip(fields, row, strict=True), edges=edges) for row in rows]
