"""One module that turns the logits of any network into a regression with uncertainty.

Shapes: K bins, M labels per sample.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mmseg_hyp.errors import InputError
from mmseg_hyp.ops.chunks import chunk_length
from mmseg_hyp.ops.temperature import best_temperature
from mmseg_hyp.rbc import sets, summaries, validation
from mmseg_hyp.rbc.bins import bin_centres, checked_edges, quantile_edges, uniform_edges
from mmseg_hyp.rbc.decoding import DECODINGS, decode, peak_shift
from mmseg_hyp.rbc.distributions import (
    NORMALISATIONS,
    at_least_float32,
    below_hinge,
    check_normalisation,
    normalise,
)
from mmseg_hyp.rbc.objective import Objective
from mmseg_hyp.rbc.set_fitting import SetFit, check_coverage, fit_set_threshold

_DECODINGS = ('median', *DECODINGS)
_BEYOND = ('warn', 'error', 'clamp', 'ignore')
_REDUCTIONS = ('mean', 'sum', 'none')
_DEFAULT_COUNT = 64
_DEFAULT_COVERAGE = 90
#: Reading the number of labels beyond the range waits for a GPU, so it is done this rarely there.
_BATCHES_PER_LOOK = 100
_PLAUSIBLE_TURNS = 4


@dataclass(frozen=True)
class PredictionSet:
    """For each sample, the values that should hold the truth. Two modes give two intervals.

    Attributes:
        members: A boolean mask of the bins in each set, in the shape of the logits.
        edges: The bin edges, (K + 1,).
        dim: The dimension of the bins.
        circular: Whether the last bin touches the first.
    """

    members: Tensor
    edges: Tensor
    dim: int
    circular: bool

    @property
    def size(self) -> Tensor:
        """The total length of each sample's intervals, in the units of the values."""
        return sets.set_size(self.members, self.edges, self.dim)

    def covers(self, values: Tensor) -> Tensor:
        """Tell whether each set holds its sample's value. No set holds NaN."""
        return sets.set_covers(self.members, values, self.edges, self.dim, circular=self.circular)

    def intervals(self, count: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the lower and the upper ends along ``dim``, as :func:`set_intervals` does."""
        return sets.set_intervals(self.members, self.edges, count, self.dim, circular=self.circular)


class BinnedRegression(nn.Module):
    """Hold K bins, and compute the loss, the prediction, the spread and the interval from logits.

    The network gives K logits for each sample, along ``dim``. The module has no parameters. Its
    edges and its calibration are buffers, and stay in float32 if it is cast to 16 bits.

    Create it with :meth:`uniform`, :meth:`logarithmic`, :meth:`quantiles` or :meth:`circular`,
    which pass their further arguments on, or from your own edges.

    Args:
        edges: The K + 1 rising edges. The outer two may be infinite.
        periodic: Whether the last edge is the first again, as for angles. The bins must then be
            equally wide.
        dim: The dimension of the bins. For dense maps (N, K, H, W), it is 1.
        loss: ``'cross_entropy'``, ``'w1'`` or ``'cramer'``. The last two are measured in bins.
        sigma: The standard deviation of the Gaussian target around a label, in bins. With 0, the
            target is the label's bin.
        snap: Whether to centre the target on the label's bin, as the paper does, and not on the
            label itself.
        hinge: The hinge of ``'w1'``, as a probability. The paper suggests 1 / K.
        hinge_target: Whether to apply the hinge to the target too.
        normalisation: ``'softmax'`` or ``'softplus'``. The default is softplus for ``'w1'``, whose
            gradient vanishes under a softmax, and otherwise softmax.
        decoding: The default method of :meth:`predict`.
        beyond: What the loss does with a label beyond the edges. ``'clamp'`` moves it into the end
            bin, ``'warn'`` also counts it and warns once, ``'ignore'`` leaves it out, and
            ``'error'`` refuses it.
        persistent: Whether the buffers are part of the state dict. Pass ``False`` if their owner
            stores them.
        validate_args: Whether to check the values of the edges, the logits and the weights.

    Attributes:
        edges: The edges, (K + 1,). Nothing is derived from them in advance, so an owner may assign
            other edges of that shape at any time.
        temperature: The divisor of the logits everywhere but in the loss. It is 1 until
            :meth:`calibrate` fits it.
        threshold: The share of the top bin's density that a calibrated set asks for, or NaN.
        coverage: The percentage that :meth:`calibrate` was asked for, or 0.
        kind: ``periodic`` and ``normalisation`` as numbers. A state dict with others is refused.
        labels_beyond: The number of labels beyond the edges that the loss has seen, with
            ``beyond='warn'``.

    Example:
        >>> bins = BinnedRegression.uniform(0, 100, 4)
        >>> logits = torch.tensor([[0.1, 0.8, 0.05, 0.05]]).log()
        >>> bins.predict(logits), bins.spread(logits)
        (tensor([37.5000]), tensor([16.4095]))
        >>> bins.loss(logits, torch.tensor([40]))
        tensor(1.3907)
    """

    edges: Tensor
    temperature: Tensor
    threshold: Tensor
    coverage: Tensor
    kind: Tensor
    labels_beyond: Tensor

    def __init__(
        self,
        edges: Tensor | Sequence[float],
        *,
        periodic: bool = False,
        dim: int = -1,
        loss: str = 'cross_entropy',
        sigma: float = 0.75,
        snap: bool = False,
        hinge: float = 0,
        hinge_target: bool = False,
        normalisation: str | None = None,
        decoding: str = 'median',
        beyond: str = 'warn',
        persistent: bool = True,
        validate_args: bool = True,
    ) -> None:
        super().__init__()
        self.objective = Objective(loss, sigma, hinge, hinge_target, snap, periodic)
        self.normalisation = normalisation or ('softplus' if loss == 'w1' else 'softmax')
        check_normalisation(self.normalisation)
        _check_choice('decoding', decoding, _DECODINGS)
        _check_choice('beyond', beyond, _BEYOND)
        self.periodic, self.dim, self.decoding, self.beyond = periodic, dim, decoding, beyond
        self.validate_args = validate_args
        edges = at_least_float32(torch.as_tensor(edges)).detach().clone()
        validation.check_edges_shape(edges)
        if validate_args and not edges.is_meta:
            _check_edges(edges, periodic)
        self.register_buffer('edges', edges, persistent)
        self.register_buffer('temperature', edges.new_ones(()), persistent)
        self.register_buffer('threshold', edges.new_full((), math.nan), persistent)
        self.register_buffer('coverage', edges.new_zeros(()), persistent)
        kind = [periodic, NORMALISATIONS.index(self.normalisation)]
        self.register_buffer('kind', torch.tensor(kind, device=edges.device), persistent)
        self.register_buffer('labels_beyond', edges.new_zeros((), dtype=torch.long), False)
        self._batches, self._has_warned = 0, False

    @classmethod
    def uniform(cls, low: float, high: float, count: int = _DEFAULT_COUNT, **settings: Any) -> Self:
        """Create ``count`` bins of equal width from ``low`` to ``high``."""
        return cls(uniform_edges(low, high, count), **settings)

    @classmethod
    def logarithmic(
        cls, low: float, high: float, count: int = _DEFAULT_COUNT, **settings: Any
    ) -> Self:
        """Create bins of equal ratio, for positive values such as depths, prices or durations."""
        if not 0 < low < high < math.inf:
            raise InputError(
                f'logarithmic bins need 0 < low < high, got {low} and {high}: for values that '
                'reach 0, use uniform bins or quantiles'
            )
        exponents = torch.linspace(0, 1, len(uniform_edges(0, 1, count)), dtype=torch.float64)
        return cls((low * (high / low) ** exponents).float(), **settings)

    @classmethod
    def quantiles(cls, values: Any, count: int = _DEFAULT_COUNT, **settings: Any) -> Self:
        """Create bins that hold equal shares of the training ``values``, and span their range."""
        return cls(quantile_edges(torch.as_tensor(values), count, open_ends=False), **settings)

    @classmethod
    def circular(
        cls, low: float, high: float, count: int = _DEFAULT_COUNT, **settings: Any
    ) -> Self:
        """Create bins around a circle on which ``high`` is ``low`` again, such as 0 to 360."""
        return cls(uniform_edges(low, high, count), periodic=True, **settings)

    @property
    def count(self) -> int:
        """The number of bins K, and so of the logits that each sample needs."""
        return self.edges.shape[0] - 1

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Compute the :meth:`loss`."""
        return self.loss(*args, **kwargs)

    def loss(
        self,
        logits: Tensor,
        values: Tensor,
        *,
        weights: Tensor | None = None,
        offsets: Tensor | None = None,
        reduction: str = 'mean',
    ) -> Tensor:
        """Compute the training loss.

        Args:
            logits: The raw outputs of the network, with K along ``dim``.
            values: The labels, in the shape of ``logits`` without ``dim``. For several labels per
                sample, put M of them along ``dim``. A label that is not finite is ignored.
            weights: The weights of a sample's labels relative to each other, in the shape of
                ``values``. To weight samples, use ``reduction='none'``.
            offsets: A predicted offset from each bin's centre, from -0.5 to 0.5 bins, in the shape
                of ``logits``. W1 and Cramér then compare the shifted bins with the exact labels,
                without ``sigma``. Cross-entropy adds the distance of a label from its shifted bin.
            reduction: ``'mean'`` over the samples that have a label, ``'sum'``, or ``'none'``.

        Returns:
            The loss, in at least float32. It is 0 where there is no label.
        """
        _check_choice('reduction', reduction, _REDUCTIONS)
        logits, dim = self._checked(logits, offsets)
        edges = self._edges_for(logits)
        values, weights = self._labels(logits, values, weights, dim)
        is_single = weights is None and values.shape[dim] == 1
        # On a small batch, the masks for unusual labels would take as long as the loss itself.
        is_usual = is_single and self.validate_args and _all_within(values, edges)
        known = None if is_usual else self._screened(values, edges)
        shares = None
        if known is not None and not is_single:
            shares = known.to(edges.dtype) if weights is None else weights.where(known, 0)
            total = shares.sum(dim, keepdim=True)
            known = total > 0
            shares = shares / total.where(known, 1)
        places = self._places(values, edges)
        losses = self.objective.losses(logits, places, shares, offsets, self.normalisation, dim)
        if known is not None:
            losses = losses.where(known.squeeze(dim), 0)
        if reduction != 'mean':
            return losses.sum() if reduction == 'sum' else losses
        return losses.mean() if known is None else losses.sum() / known.sum().clamp_min(1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the probabilities of the bins at the temperature, in the shape of ``logits``."""
        logits, dim = self._checked(logits)
        scaled = logits / self.temperature
        return normalise(scaled, self.normalisation, dim, validate_args=False)

    def predict(
        self, logits: Tensor, method: str | None = None, *, offsets: Tensor | None = None
    ) -> Tensor:
        """Return one value for each sample.

        Args:
            logits: The raw outputs of the network.
            method: By default, the module's ``decoding``. ``'median'`` has the least absolute
                error, and ``'mean'`` the least squared error, but both can fall between two modes.
                ``'mode'`` is the centre of the most probable bin, and ``'refined'`` moves that to
                the peak of a Gaussian through the bin and its neighbours.
            offsets: As in :meth:`loss`. They take the place of the refinement.
        """
        method = method or self.decoding
        _check_choice('decoding', method, _DECODINGS)
        probs, positions, widths, period = self._distribution(logits, offsets)
        edges = self._edges_for(probs)
        if method == 'median':
            values = summaries.median(probs, positions, widths, period)
        elif method == 'mean':
            values = summaries.mean(probs, positions, period)
        elif method == 'refined' and offsets is None and period is None:
            values = decode(probs.to(edges.dtype), edges, method, validate_args=False)
        else:
            peak = probs.argmax(-1, keepdim=True)
            values = positions.expand_as(probs).gather(-1, peak).squeeze(-1)
            if method == 'refined' and period is not None:
                around = (peak + torch.arange(-1, 2, device=probs.device)) % self.count
                values = values + peak_shift(probs.gather(-1, around)) * widths[0]
        return values if period is None else edges[0] + (values - edges[0]) % period

    def spread(self, logits: Tensor, *, offsets: Tensor | None = None) -> Tensor:
        """Return each sample's standard deviation, in the units of the values.

        On a circle, distances from the mean direction are measured the shorter way round.
        """
        return summaries.deviation(*self._distribution(logits, offsets))

    def prediction_set(self, logits: Tensor, coverage: float | None = None) -> PredictionSet:
        """Return the densest bins of each sample, which should hold ``coverage`` percent of labels.

        After :meth:`calibrate`, these are the bins that reach its threshold, and ``coverage``
        defaults to the calibrated one. Before, each set has that share of its sample's mass, 90% by
        default, which is only as right as the probabilities are.
        """
        calibrated = float(self.coverage)
        coverage = (calibrated or _DEFAULT_COVERAGE) if coverage is None else coverage
        check_coverage(coverage)
        probs = self.probabilities(logits)
        if math.isclose(coverage, calibrated, rel_tol=1e-6):
            members = sets.prediction_set(
                probs, self.edges, float(self.threshold), self.dim, validate_args=False
            )
        else:
            if calibrated:
                warnings.warn(
                    f'the sets are calibrated for {calibrated:g}%, so those for {coverage:g}% have '
                    'no guarantee: calibrate with that coverage',
                    stacklevel=2,
                )
            members = sets.highest_density_set(
                probs, self.edges, coverage / 100, self.dim, validate_args=False
            )
        return PredictionSet(members, self.edges, self.dim, self.periodic)

    def interval(self, logits: Tensor, coverage: float | None = None) -> tuple[Tensor, Tensor]:
        """Return the ends of the shortest single interval around each :meth:`prediction_set`.

        On a circle, an interval across the seam ends above the last edge, as from 350 to 370.
        """
        chosen = self.prediction_set(logits, coverage)
        if not self.periodic:
            return sets.set_bounds(chosen.members, self.edges, self.dim)
        lower, upper = chosen.intervals(1)
        return lower.squeeze(self.dim), upper.squeeze(self.dim)

    @torch.no_grad()
    def calibrate(
        self,
        logits: Tensor,
        values: Tensor,
        coverage: float = _DEFAULT_COVERAGE,
        confidence: float = 90,
        *,
        groups: Tensor | Sequence[Any] | None = None,
        fit_temperature: bool = True,
    ) -> SetFit:
        """Fit the temperature, and then the threshold of the sets, on data that training never saw.

        If there is too little data for the guarantee, this warns and fits without one.

        Args:
            logits: The raw outputs of the network on all the held-out samples.
            values: One label for each sample. Those that are not finite are ignored.
            coverage: The percentage of new labels that the sets are to hold.
            confidence: The percentage of calibrations that are to reach this coverage. With 0, it
                is reached on average.
            groups: N integers or names for the first dimension of ``values``. Rows with the same,
                such as those of one patient, are not taken to be independent. By default each row
                is a group, so the bound for dense maps is over images.
            fit_temperature: Whether to fit the temperature, or to keep it.

        Returns:
            The threshold, and the guarantee that it has.
        """
        check_coverage(coverage)
        logits, dim = self._checked(logits)
        values = validation.one_per_sample(values, 'values', logits, dim)
        logits = logits.movedim(dim, -1)
        if not values.ndim or values.shape != logits.shape[:-1]:
            raise InputError('calibrate needs many samples, and one label for each')
        groups = _group_of_each(values, groups)
        known = values.isfinite()
        logits, values = logits[known], values[known].to(self._edges_for(logits).dtype)
        if not len(values):
            raise InputError('values holds no finite label to calibrate on')
        if logits.isnan().any() or not logits.amax(-1).isfinite().all():
            raise InputError('the model gave NaN or infinite logits')
        edges, step = self._edges_for(logits), chunk_length(self.count, logits.device)
        chunks = list(zip(logits.split(step), values.split(step), strict=True))
        temperature = self._best_temperature(chunks) if fit_temperature else self.temperature.item()
        densities = [
            sets.covering_threshold(
                normalise(part / temperature, self.normalisation, validate_args=False),
                labels,
                edges,
                circular=self.periodic,
                validate_args=False,
            )
            for part, labels in chunks
        ]
        fit = fit_set_threshold(torch.cat(densities), coverage, confidence, groups[known])
        if fit.why_no_guarantee:
            warnings.warn(f'the sets have no guarantee: {fit.why_no_guarantee}', stacklevel=3)
        self.temperature.fill_(temperature)
        self.threshold.fill_(fit.threshold)
        self.coverage.fill_(coverage)
        return fit

    def crps(
        self,
        logits: Tensor,
        values: Tensor,
        *,
        weights: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        """Return each sample's continuous ranked probability score, in the units of the values.

        It is the absolute error if the prediction is certain, and NaN if there is no label. A label
        beyond the edges counts with its full distance. The arguments are those of :meth:`loss`.
        """
        probs, positions, widths, period = self._distribution(logits, offsets)
        dim = self.dim % logits.ndim - logits.ndim
        values, weights = self._labels(logits, values, weights, dim)
        return summaries.ranked_probability_score(
            probs,
            positions,
            values.movedim(dim, -1),
            None if weights is None else weights.movedim(dim, -1),
            widths if offsets is None else None,
            period,
        )

    def error(self, predictions: Tensor, values: Tensor) -> Tensor:
        """Return the absolute errors of ``predictions``, the shorter way round on a circle."""
        validation.check_tensor(predictions, 'predictions')
        validation.check_tensor(values, 'values')
        if values.ndim == predictions.ndim + 1:
            values = values.squeeze(self.dim)
        if values.shape != predictions.shape:
            raise InputError(
                'values must hold one label for each sample, of shape '
                f'{tuple(predictions.shape)}, got {tuple(values.shape)}'
            )
        errors = predictions - values
        if self.periodic:
            errors = summaries.wrap(errors, self.edges[-1] - self.edges[0])
        return errors.abs()

    def below_hinge(self, logits: Tensor) -> Tensor:
        """Return a mask of the samples that have no bin above the hinge, and train on plain W1."""
        logits, dim = self._checked(logits)
        probs = normalise(logits.detach(), self.normalisation, dim, validate_args=False)
        return below_hinge(probs, self.objective.hinge, dim, validate_args=False)

    def extra_repr(self) -> str:
        span = '' if self.edges.is_meta else f' from {self.edges[0]:g} to {self.edges[-1]:g}'
        kind = 'circular bins' if self.periodic else 'bins'
        return f'{self.count} {kind}{span}, dim={self.dim}, loss={self.objective.kind!r}'

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        if (kind := state.get(f'{prefix}kind')) is not None:
            periodic, normalisation = bool(kind[0]), NORMALISATIONS[int(kind[1])]
            if (periodic, normalisation) != (self.periodic, self.normalisation):
                raise InputError(
                    f'the saved bins have periodic={periodic} and normalisation={normalisation!r}: '
                    'create the module with those settings, and then load them'
                )
        super()._load_from_state_dict(state, prefix, *others)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def keeping_precision(buffer: Tensor) -> Tensor:
            moved = fn(buffer)
            return buffer.to(moved.device) if moved.itemsize < 4 else moved

        return super()._apply(keeping_precision, recurse)

    def _best_temperature(self, chunks: Sequence[tuple[Tensor, Tensor]]) -> float:
        """Minimise the negative log-likelihood of the labels' bins, over chunks (P, K) and (P,)."""
        edges = self._edges_for(chunks[0][0])
        places = [self._places(labels, edges).unsqueeze(1) for _, labels in chunks]
        nll = Objective('cross_entropy', sigma=0)

        def cost(temperature: float) -> float:
            parts = (
                nll.losses(logits / temperature, place, None, None, self.normalisation, -1)
                for (logits, _), place in zip(chunks, places, strict=True)
            )
            return sum(part.nan_to_num(posinf=0).sum().item() for part in parts)

        return best_temperature(cost)

    def _checked(self, logits: Tensor, offsets: Tensor | None = None) -> tuple[Tensor, int]:
        """Return the logits in at least float32, and ``dim`` counted from the end."""
        validation.check_dim(logits, 'logits', self.dim)
        if logits.shape[self.dim] != self.count:
            fitting = [dim for dim, size in enumerate(logits.shape) if size == self.count]
            advice = f'pass dim={fitting[-1]}' if fitting else 'give the network that many outputs'
            raise InputError(
                f'logits of shape {tuple(logits.shape)} do not have the {self.count} bins along '
                f'dim={self.dim}: {advice}'
            )
        if offsets is not None:
            self._check_offsets(logits, offsets)
        if self.validate_args:
            validation.check_logits(logits, self.dim)
        return at_least_float32(logits), self.dim % logits.ndim - logits.ndim

    def _check_offsets(self, logits: Tensor, offsets: Tensor) -> None:
        validation.check_tensor(offsets, 'offsets')
        if self.periodic:
            raise InputError('circular bins take no offsets: the median is already between centres')
        if offsets.shape != logits.shape:
            raise InputError(
                f'offsets must have the shape of the logits, {tuple(logits.shape)}, got '
                f'{tuple(offsets.shape)}'
            )
        if self.validate_args:
            validation.check_offsets(offsets)

    def _edges_for(self, like: Tensor) -> Tensor:
        edges = self.edges
        if edges.dtype == like.dtype and edges.device == like.device:
            return edges
        return edges.to(like.device, torch.promote_types(edges.dtype, like.dtype))

    def _labels(
        self, logits: Tensor, values: Tensor, weights: Tensor | None, dim: int
    ) -> tuple[Tensor, Tensor | None]:
        """Return the values and their weights with the M labels along ``dim``."""
        validation.check_tensor(values, 'values')
        labels = values.unsqueeze(dim) if values.ndim == logits.ndim - 1 else values
        samples = _without(logits.shape, dim)
        fits = labels.ndim == logits.ndim and _without(labels.shape, dim) == samples
        if not fits or not labels.shape[dim]:
            raise InputError(
                f'values must have shape {samples}, or several labels along dim={self.dim}, '
                f'for logits of shape {tuple(logits.shape)}; got {tuple(values.shape)}'
            )
        labels = labels.detach().to(torch.promote_types(self.edges.dtype, logits.dtype))
        if weights is None:
            if self.validate_args and labels.shape == logits.shape and self.count > 2:
                raise InputError(
                    'values has the shape of the logits: pass the labels themselves, not a target '
                    f'distribution. If each sample has {self.count} labels, pass their weights too'
                )
            return labels, None
        validation.check_tensor(weights, 'weights')
        if weights.shape != values.shape or values.ndim != logits.ndim:
            raise InputError(
                f"weights are for a sample's several labels, and need the shape of values with "
                f"those along dim={self.dim}. To weight samples, use reduction='none'"
            )
        if self.validate_args:
            validation.check_weights(weights)
        return labels, at_least_float32(weights)

    def _screened(self, values: Tensor, edges: Tensor) -> Tensor:
        """Return a mask of the labels to train on, and deal with those beyond the edges."""
        known = values.abs() < math.inf
        if self.beyond == 'clamp' or (self.periodic and self.beyond != 'warn'):
            return known
        # Angles that are many turns away are valid, but more likely in other units.
        margin = _PLAUSIBLE_TURNS * (edges[-1] - edges[0]) if self.periodic else 0
        outside = known & (values.clamp(edges[0] - margin, edges[-1] + margin) != values)
        if self.beyond == 'ignore':
            return known & ~outside
        if self.beyond == 'error':
            validation.check_none_beyond(outside)
        elif not torch._C._are_functorch_transforms_active():
            self.labels_beyond += outside.sum().to(self.labels_beyond.device)
            if validation.can_check_values(values) and not values.is_meta:
                self._warn_of_labels_beyond(values, outside)
        return known

    def _warn_of_labels_beyond(self, values: Tensor, outside: Tensor) -> None:
        is_due = values.is_cpu or self._batches % _BATCHES_PER_LOOK == 0
        self._batches += 1
        if self._has_warned or not is_due or not self.labels_beyond:
            return
        self._has_warned = True
        example = ''.join(f', such as {value:g}' for value in values[outside][:1].tolist())
        advice = 'They train the end bins, and can never be predicted: widen the bins, or pass '
        advice += "beyond='clamp' or 'ignore'"
        if self.periodic:
            advice = "They are many turns away: check their units, or pass beyond='clamp'"
        warnings.warn(
            f'{int(self.labels_beyond)} labels so far lie beyond the bins from {self.edges[0]:g} '
            f'to {self.edges[-1]:g}{example}. {advice}. labels_beyond keeps counting them',
            stacklevel=4,
        )

    def _places(self, values: Tensor, edges: Tensor) -> Tensor:
        """Map values to the scale on which bin k spans k to k + 1. Any result is within a bin."""
        if self.periodic:
            values = edges[0] + (values - edges[0]) % (edges[-1] - edges[0])
        indices = torch.bucketize(values.contiguous(), edges[1:-1], right=True)
        fractions = (values - edges[indices]).div_(edges.diff()[indices]).nan_to_num_(0.5)
        return fractions.clamp(0, 1 - self.count * torch.finfo(edges.dtype).eps).add_(indices)

    def _distribution(
        self, logits: Tensor, offsets: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Return the probabilities, positions and widths with the bins last, and the period."""
        probs = self.probabilities(logits).movedim(self.dim, -1)
        edges = self._edges_for(probs)
        positions = bin_centres(edges, validate_args=False)
        widths = edges.diff().nan_to_num(posinf=0)
        if offsets is not None:
            self._check_offsets(logits, offsets)
            positions = positions + offsets.movedim(self.dim, -1) * widths
            widths = torch.zeros_like(widths)
        return probs, positions, widths, edges[-1] - edges[0] if self.periodic else None


def _without(shape: torch.Size, dim: int) -> tuple[int, ...]:
    return tuple(shape[:dim] + shape[dim:][1:])


def _all_within(values: Tensor, edges: Tensor) -> bool:
    """Return whether the values are finite and within the edges, if that is cheap to tell."""
    if not (values.is_cpu and validation.can_check_values(values) and values.numel()):
        return False
    least, most = (end.item() for end in values.aminmax())
    low, *_, high = edges.tolist()
    return low <= least and most <= high and math.isfinite(most - least)


def _group_of_each(values: Tensor, groups: Tensor | Sequence[Any] | None) -> Tensor:
    """Return the group of each label, from that of each row."""
    groups = torch.arange(len(values)) if groups is None else groups
    if not isinstance(groups, Tensor):  # such as names
        groups = torch.from_numpy(np.unique(groups, return_inverse=True)[1])
    if groups.shape != values.shape[:1] or groups.is_floating_point():
        raise InputError(
            f'groups must be {len(values)} integers, one for each row of values; got '
            f'{groups.dtype} of shape {tuple(groups.shape)}'
        )
    return groups.to(values.device).view(-1, *[1] * (values.ndim - 1)).expand_as(values)


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f'{name} must be one of {", ".join(choices)}, got {value!r}')


def _check_edges(edges: Tensor, periodic: bool) -> None:
    widths = checked_edges(edges).diff()
    if periodic and not (widths.max() < math.inf and widths.max() <= 1.01 * widths.min()):
        raise InputError('circular bins must be equally wide: use BinnedRegression.circular')
