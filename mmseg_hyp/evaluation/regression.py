"""The scores of a regression's uncertainty, as torchmetrics metrics.

Their states have a fixed size, and are summed over batches and ranks. No ``update`` waits for a
GPU, so it is ``compute`` that reports predictions that are not finite.
"""

import hashlib
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import Metric

from mmseg_hyp.errors import InputError
from mmseg_hyp.rbc.distributions import UNCERTAINTIES, at_least_float32
from mmseg_hyp.rbc.regression import BinnedRegression
from mmseg_hyp.rbc.sparsification import HISTOGRAM_BINS, RankedErrors, rank_bins, ranking_bounds
from mmseg_hyp.rbc.validation import check_tensor

_MEASURES = ('spread', *UNCERTAINTIES)
#: With more than this share of at least so many samples in one bin, an AUSE may be too coarse.
_MOST_TIED, _FEWEST_SAMPLES = 0.2, 100


@dataclass(frozen=True)
class _Borrowed:
    """The user's module. It is no part of a metric's state, and clones of the metric share it."""

    module: BinnedRegression

    def __deepcopy__(self, memo: dict[int, Any]) -> '_Borrowed':
        # If the module's owner is being copied too, the copy of the metric follows the module's.
        return _Borrowed(memo.get(id(self.module), self.module))


class _RegressionMetric(Metric):
    is_differentiable = False
    higher_is_better = False
    full_state_update = False
    invalid: Tensor

    def __init__(self, bins: BinnedRegression | None, settings: object, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._bins = None if bins is None else _Borrowed(bins)
        self.add_state('invalid', torch.tensor(0), 'sum')
        # A MetricCollection lets metrics share their states if those are equal after the first
        # batch. This state keeps those apart that count in different ways.
        digest = hashlib.sha256(repr((settings, id(bins))).encode()).digest()
        self.add_state('settings', torch.tensor(list(digest[:8])), 'max')

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Any = '') -> Self:
        """Follow a parent module to its device, but keep the sums in float64."""
        super()._apply(lambda state: state.to(fn(state).device), exclude_state)
        return self

    def _refuse_invalid(self) -> None:
        if self.invalid:
            raise InputError(
                f'{int(self.invalid)} labelled samples had a prediction or an uncertainty that is '
                'not finite: check the model for NaN or infinite outputs'
            )


class CRPS(_RegressionMetric):
    """Average the continuous ranked probability score, in the units of the values.

    It rewards a distribution for being both near the label and honest about its spread. It equals
    the mean absolute error for a model that is always certain, so the two can be compared.

    Args:
        bins: The model's ``BinnedRegression``. The metric follows its later calibration.
        **kwargs: The arguments of ``torchmetrics.Metric``.

    Example:
        >>> crps = CRPS(BinnedRegression.uniform(0, 12, 2))
        >>> crps(torch.zeros(2, 2), torch.tensor([6.0, torch.nan]))
        tensor(1.)
    """

    total: Tensor
    samples: Tensor

    def __init__(self, bins: BinnedRegression, **kwargs: Any) -> None:
        _check_bins(bins)
        super().__init__(bins, 'CRPS', **kwargs)
        self.add_state('total', torch.tensor(0, dtype=torch.float64), 'sum')
        self.add_state('samples', torch.tensor(0), 'sum')

    def update(self, logits: Tensor, values: Tensor, offsets: Tensor | None = None) -> None:
        """Add a batch, with the arguments of ``BinnedRegression.loss``. NaN labels are ignored."""
        assert self._bins is not None
        bins = self._bins.module
        with torch.no_grad():
            scores = bins.crps(logits, values, offsets=offsets)
        known = values.isfinite()
        known = known.any(bins.dim) if values.ndim == logits.ndim else known
        valid = scores.isfinite()
        self.invalid = self.invalid + (known & ~valid).sum().to(self.device)
        self.samples = self.samples + valid.sum().to(self.device)
        self.total = self.total + scores.where(valid, 0).sum(dtype=torch.float64).to(self.device)

    def compute(self) -> Tensor:
        """Return the mean over the labelled samples, or NaN if there were none."""
        self._refuse_invalid()
        return (self.total / self.samples).float()


class AUSE(_RegressionMetric):
    """Score how well an uncertainty ranks the absolute errors, in constant memory.

    This is ``rbc.ause`` from histograms of 65,536 bins, as the stereo metric computes it. A perfect
    ranking scores 0. Samples of equal uncertainty count with their mean error, so their order does
    not matter, and a constant uncertainty gives the score of chance.

    Args:
        bins: The model's ``BinnedRegression``, which turns logits into predictions and
            uncertainties. Without it, the metric scores any model from those two.
        measure: With ``bins``, what ranks the samples: the ``'spread'``, or one of the paper's
            measures, which ignore the bins' widths: ``'entropy'``, ``'variance'`` or ``'max'``.
        **kwargs: The arguments of ``torchmetrics.Metric``.

    Example:
        >>> predictions, values = torch.tensor([1.0, 3]), torch.zeros(2)
        >>> AUSE()(predictions, values, uncertainty=torch.tensor([0.9, 0.1]))
        tensor(49.)
    """

    tables: Tensor
    extremes: Tensor

    def __init__(
        self, bins: BinnedRegression | None = None, measure: str = 'spread', **kwargs: Any
    ) -> None:
        if bins is not None:
            _check_bins(bins)
        if measure not in _MEASURES:
            raise InputError(f'measure must be one of {", ".join(_MEASURES)}, got {measure!r}')
        if bins is None and measure != 'spread':
            raise InputError(f'{measure} is computed from logits: pass the BinnedRegression too')
        super().__init__(bins, measure, **kwargs)
        self.measure = measure
        # A table of RankedErrors by the uncertainty, and one by the errors themselves.
        self.add_state('tables', torch.zeros(2, 2, HISTOGRAM_BINS, dtype=torch.float64), 'sum')
        # The largest uncertainty, and the negative of the smallest.
        self.add_state('extremes', torch.full((2,), -math.inf, dtype=torch.float64), 'max')

    def update(
        self,
        outputs: Tensor,
        values: Tensor,
        uncertainty: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> None:
        """Add a batch.

        Args:
            outputs: The logits if the metric has ``bins``, and otherwise the predicted values.
            values: One label for each sample. Those that are not finite are ignored.
            uncertainty: A number for each sample that is higher where the model is less sure. With
                ``bins``, it is optional, and replaces ``measure``.
            offsets: As in ``BinnedRegression.loss``.
        """
        check_tensor(outputs, 'outputs')
        check_tensor(values, 'values')
        outputs, bounds = outputs.detach(), None
        offsets = None if offsets is None else offsets.detach()
        if self._bins is not None:
            bins = self._bins.module
            errors = bins.error(bins.predict(outputs, offsets=offsets), values)
            if uncertainty is None and self.measure == 'spread':
                uncertainty = bins.spread(outputs, offsets=offsets)
            elif uncertainty is None:
                probs, bounds = (
                    bins.probabilities(outputs),
                    ranking_bounds(bins.count)[self.measure],
                )
                uncertainty = UNCERTAINTIES[self.measure](probs, bins.dim, validate_args=False)
        elif uncertainty is None or offsets is not None or outputs.shape != values.shape:
            raise InputError(
                'AUSE() takes predictions, values and an uncertainty, all of one shape. To pass '
                'logits, create it as AUSE(bins)'
            )
        else:
            errors = (at_least_float32(outputs) - values).abs()
        check_tensor(uncertainty, 'uncertainty')
        if uncertainty.shape != errors.shape:
            raise InputError(
                f'uncertainty must have one number for each sample, of shape {tuple(errors.shape)}'
                f', got {tuple(uncertainty.shape)}'
            )
        self._add(errors.detach(), uncertainty.detach(), values.isfinite(), bounds)

    def _add(
        self, errors: Tensor, uncertainty: Tensor, known: Tensor, bounds: tuple[float, float] | None
    ) -> None:
        errors, uncertainty, known = (
            part.flatten().to(self.device) for part in (errors, uncertainty, known)
        )
        valid = errors.isfinite() & ~uncertainty.isnan()
        self.invalid = self.invalid + (known & ~valid).sum()
        errors = errors.where(valid, 0)
        signed = torch.stack([uncertainty.double(), -uncertainty.double()]).where(valid, -math.inf)
        self.extremes = torch.cat([signed, self.extremes.unsqueeze(1)], 1).amax(1)
        rows = torch.stack([valid.double(), errors.double()])
        places = rank_bins(uncertainty.float().where(valid, 0), bounds), rank_bins(errors.float())
        # Not in place: a state that was reset under inference mode would refuse that.
        index = torch.stack(places).unsqueeze(1).expand(2, 2, -1)
        self.tables = self.tables.scatter_add(2, index, rows.expand(2, 2, -1))

    def compute(self) -> Tensor:
        """Return the area between the sparsification curves times 100, or NaN without labels."""
        self._refuse_invalid()
        ranked, oracle = map(RankedErrors, self.tables.cpu().numpy())
        tied = ranked.table[0].max() / max(ranked.samples, 1)
        if tied > _MOST_TIED and ranked.samples >= _FEWEST_SAMPLES and self.extremes.sum() > 0:
            warnings.warn(
                f'AUSE counts {tied:.0%} of the uncertainties as equal. If they only cluster, as '
                'confidences do near 1, pass their differences from that value, or use rbc.ause',
                stacklevel=3,
            )
        return torch.tensor(ranked.ause(oracle) if oracle.samples else math.nan, device=self.device)


def _check_bins(bins: object) -> None:
    if not isinstance(bins, BinnedRegression):
        raise InputError(f'bins must be a BinnedRegression, got {type(bins).__name__}')
