"""A horizon estimator, whose head predicts a distribution for each parameter of a line.

Shapes: N images, K bins, M labelled lines per image. Line parameters refer to the square that the
model sees. Alpha is in radians, and rho is a fraction of the square's side.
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
from mmseg_hyp.ops.precision import without_autocast
from mmseg_hyp.rbc.bins import checked_edges
from mmseg_hyp.rbc.decoding import check_decoding
from mmseg_hyp.rbc.distributions import NORMALISATIONS, check_normalisation
from mmseg_hyp.tasks.horizon.bin_loss import BinLoss
from mmseg_hyp.tasks.horizon.geometry import PARAMETERS
from mmseg_hyp.utils.reading import read_text

Bins = Mapping[str, Any] | str | Sequence[float | str]


@MODELS.register_module()
class HorizonHead(nn.Module):
    """Map the last feature map of a backbone to the bins of alpha and rho with one linear layer.

    Args:
        in_channels: The number of channels of the feature map.
        alpha: The bins of alpha. Use ``dict(low=, high=, open_ends=False)`` for equal bins, or
            ``'quantiles'`` to fit them to the training labels. You can also give the K + 1 edges as
            a list or as the path of a text file.
        rho: The bins of rho, in the same form.
        loss: The config of a ``BinLoss``.
        bins: The number of bins K.
        grid: The feature map is average-pooled to ``grid`` x ``grid`` cells. A shallow network
            needs more than one cell to know where things are.
        normalisation: How logits become probabilities: ``'softplus'`` or ``'softmax'``.
        decoding: How a distribution becomes a value: ``'mode'``, ``'mean'`` or ``'refined'``.
        smoothing: The standard deviation, in bins, of a Gaussian that smooths the logits outside
            training. A short training leaves them jagged, which breaks a set into many intervals.

    Attributes:
        edges: The bin edges, of shape (2, K + 1), which are stored in checkpoints. Quantile edges
            are NaN until they are fitted.
        thresholds: The threshold of :func:`mmseg_hyp.rbc.prediction_set`, for each parameter by
            its name. It is empty unless ``calibrate`` fitted sets.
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
        smoothing: float = 0,
    ) -> None:
        super().__init__()
        check_normalisation(normalisation)
        check_decoding(decoding)
        if not 0 <= smoothing < bins:
            raise InputError(
                f'smoothing is a width in bins, from 0 to below {bins}; got {smoothing}'
            )
        self.grid, self.normalisation, self.decoding = grid, normalisation, decoding
        self.smoothing = smoothing
        self.register_buffer(
            'edges', torch.stack([_make_edges(alpha, bins), _make_edges(rho, bins)])
        )
        # Unfitted edges are recorded as zeros, because NaN never compares equal.
        self._configured_edges = self.edges.masked_fill(self.edges.isnan(), 0)
        self.linear = nn.Linear(in_channels * grid**2, len(PARAMETERS) * bins)
        self.thresholds: Mapping[str, float] = {}
        self.criterion = MODELS.build(loss)
        if isinstance(self.criterion, BinLoss):
            self.criterion.validate_args = False  # the head produces the logits and indices itself

    def forward(self, features: Sequence[Any]) -> Tensor:
        """Return the logits (N, 2, K), which are float32 even under mixed precision."""
        last = features[-1]
        if not isinstance(last, Tensor):  # a ViT returns the feature map and its class token
            last = last[0]
        with without_autocast(last.device):
            cells = functional.adaptive_avg_pool2d(last.float(), self.grid)
            logits = self.linear(cells.flatten(1)).unflatten(1, (len(PARAMETERS), -1))
            if self.training or not self.smoothing:
                return logits
            bins = torch.arange(logits.shape[2], device=logits.device)
            distances = (bins.unsqueeze(1) - bins) / self.smoothing
            return logits @ (-0.5 * distances.square()).softmax(0)

    def regression(self, position: int, normalisation: str | None = None) -> rbc.BinnedRegression:
        """Return the bins of alpha (``position`` 0) or rho (1), with the present ``edges``."""
        return rbc.BinnedRegression(
            self.edges[position],
            normalisation=normalisation or self.normalisation,
            decoding=self.decoding,
            validate_args=False,
        )

    def predict(self, logits: Tensor, normalisation: str | None = None) -> dict[str, Tensor]:
        """Summarise the logits (N, 2, K), for prediction and for an exported graph alike.

        Returns:
            ``probs`` (N, 2, K), the ``prediction`` (N, 2) and its standard deviation ``spread``
            (N, 2). With ``thresholds``, ``sets`` (N, 2, K) marks the bins of the prediction sets.
        """
        outputs = []
        for position, name in enumerate(PARAMETERS):
            bins, own = self.regression(position, normalisation), logits[:, position]
            probs = bins.probabilities(own)
            output = {'probs': probs, 'prediction': bins.predict(own), 'spread': bins.spread(own)}
            if self.thresholds:
                threshold = self.thresholds[name]
                output['sets'] = rbc.prediction_set(
                    probs, bins.edges, threshold, validate_args=False
                )
            outputs.append(output)
        return {key: torch.stack([output[key] for output in outputs], 1) for key in outputs[0]}

    def loss(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Compute the losses of alpha and rho.

        Args:
            logits: The output of ``forward``, of shape (N, 2, K).
            labels: The true line parameters, of shape (N, M, 2), with NaN for a missing line.

        Returns:
            The outputs of the loss for each parameter, with keys such as ``loss_alpha``.
        """
        losses = {}
        for position, name in enumerate(PARAMETERS):
            indices = rbc.bin_indices(
                labels[..., position], self.edges[position], validate_args=False
            )
            parts = self.criterion(logits[:, position], indices, self.normalisation)
            losses.update({f'{key}_{name}': value for key, value in parts.items()})
        return losses

    def get_extra_state(self) -> Tensor:
        """Record the normalisation and the configured bins, for ``CheckpointGuard`` to compare."""
        method = torch.tensor([NORMALISATIONS.index(self.normalisation)])
        return torch.cat([method, self._configured_edges.flatten()])

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the configured bins if the checkpoint was configured with different ones.

        Such a checkpoint may still provide the initial weights for training.
        """
        configured = self._configured_edges
        if not state.cpu()[1:].equal(configured.flatten()):
            has_fixed_edges = configured.any(dim=1, keepdim=True)
            self.edges.copy_(configured.where(has_fixed_edges, torch.nan))


def read_edges(path: str) -> list[str]:
    """Read a text file of bin edges, as a list of strings that ``HorizonHead`` also accepts."""
    return read_text(Path(path).expanduser()).replace(',', ' ').split()


def _make_edges(settings: Bins, count: int) -> Tensor:
    """Return the ``count + 1`` edges that ``settings`` describes, or NaN for quantile bins."""
    if isinstance(settings, Mapping):
        return rbc.uniform_edges(count=count, **settings)
    if settings == 'quantiles':
        return torch.full((count + 1,), torch.nan)
    cells = read_edges(settings) if isinstance(settings, str) else settings
    try:
        edges = checked_edges(torch.tensor([float(cell) for cell in cells]))
    except ValueError as error:
        raise InputError(f'{settings} should hold {count + 1} ascending edges: {error}') from None
    if len(edges) != count + 1:
        raise InputError(f'{settings} holds {len(edges)} edges, but {count} bins need {count + 1}')
    return edges


@MODELS.register_module()
class HorizonEstimator(BaseModel):
    """Estimate the horizon line with any MMSegmentation backbone and a ``HorizonHead``.

    Args:
        backbone: The config of the backbone.
        head: The config of the head.
        **settings: Arguments of ``BaseModel``, such as ``data_preprocessor``.
    """

    def __init__(
        self, backbone: Mapping[str, Any], head: Mapping[str, Any], **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.backbone, self.head = MODELS.build(backbone), MODELS.build(head)
        self.others = nn.ModuleList()

    def ensemble_with(self, others: Sequence['HorizonEstimator']) -> None:
        """Make this model predict the mean of its probabilities and those of ``others``."""
        if not all(other.head.edges.equal(self.head.edges) for other in others):
            raise InputError(
                'all members of an ensemble need the same bins: train them on the same data'
            )
        self.others.extend(others)

    def forward(
        self, inputs: Tensor, data_samples: Mapping[str, Any] | None = None, mode: str = 'tensor'
    ) -> Any:
        """Compute logits, losses or predictions.

        Args:
            inputs: The normalised squares, of shape (N, 3, S, S).
            data_samples: The batched fields that ``SquareView`` packs. The losses need ``labels``.
            mode: ``'tensor'``, ``'loss'`` or ``'predict'``.

        Returns:
            The logits (N, 2, K) for ``'tensor'``, and a dict of losses for ``'loss'``. For
            ``'predict'``, a dict for each image with its ``data_samples``, the ``edges``
            (2, K + 1) and the outputs of ``HorizonHead.predict``.
        """
        logits = self.head(self.backbone(inputs))
        if mode == 'tensor':
            return logits
        fields = dict(data_samples or {})
        if mode == 'loss':
            return self.head.loss(logits, fields['labels'])

        edges = self.head.edges.cpu()
        if edges.isnan().any():
            raise InputError('the quantile bins were never fitted: train with FitBinsHook')
        if self.others:
            members = torch.stack([logits, *(other(inputs) for other in self.others)])
            probs = rbc.normalise(members, self.head.normalisation, validate_args=False).mean(0)
            fields.update(self.head.predict(probs.log(), 'softmax'))
        else:
            fields.update(self.head.predict(logits))
        samples = [{'edges': edges} for _ in range(len(logits))]
        for key, batch in fields.items():
            if isinstance(batch, Tensor):
                batch = batch.cpu()
            for sample, value in zip(samples, batch, strict=True):
                sample[key] = value
        return samples
