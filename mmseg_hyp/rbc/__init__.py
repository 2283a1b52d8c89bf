"""Regression by classification: predict a distribution over bins in place of one number.

Start with :class:`BinnedRegression`. The rest are the plain tensor functions that it is made of.
Importing them does not import OpenMMLab. The K bins lie along the dimension ``dim``. A result with
one value per sample has the shape of the input without that dimension. Equation numbers refer to
the paper "Hinge-Wasserstein".

A wrong argument raises an ``InputError``. On a CUDA device, wrong values fail an asynchronous
assertion instead, so that the device does not have to synchronise. Pass ``validate_args=False`` to
skip the checks on values.

Example:
    >>> import torch
    >>> edges = uniform_edges(0, 4, 4)
    >>> probs = torch.tensor([0.1, 0.5, 0.05, 0.35])
    >>> target = dirac_target(bin_indices(torch.tensor(1.7), edges), 4)
    >>> hinge_wasserstein(probs, target, hinge=0.08)
    tensor(0.7887)
    >>> decode(probs, edges)
    tensor(1.5000)
"""

from mmseg_hyp.rbc.bins import bin_centres, bin_indices, quantile_edges, uniform_edges
from mmseg_hyp.rbc.decoding import decode, top_modes
from mmseg_hyp.rbc.distributions import (
    apply_hinge,
    below_hinge,
    entropy,
    inverse_maximum,
    log_normalise,
    normalise,
    variance,
)
from mmseg_hyp.rbc.losses import (
    cross_entropy,
    crps,
    hinge_wasserstein,
    nll,
    point_wasserstein,
    wasserstein,
)
from mmseg_hyp.rbc.regression import BinnedRegression, PredictionSet
from mmseg_hyp.rbc.set_fitting import (
    SetFit,
    count_misses,
    fit_set_threshold,
    fit_set_threshold_to_counts,
)
from mmseg_hyp.rbc.sets import (
    bin_widths,
    covering_threshold,
    highest_density_set,
    interval_count,
    prediction_set,
    set_bounds,
    set_covers,
    set_intervals,
    set_size,
)
from mmseg_hyp.rbc.sparsification import ause, sparsification_curves
from mmseg_hyp.rbc.targets import dirac_target, gaussian_target, mixture_target

__all__ = [
    'BinnedRegression',
    'PredictionSet',
    'SetFit',
    'apply_hinge',
    'ause',
    'below_hinge',
    'bin_centres',
    'bin_indices',
    'bin_widths',
    'count_misses',
    'covering_threshold',
    'cross_entropy',
    'crps',
    'decode',
    'dirac_target',
    'entropy',
    'fit_set_threshold',
    'fit_set_threshold_to_counts',
    'gaussian_target',
    'highest_density_set',
    'hinge_wasserstein',
    'interval_count',
    'inverse_maximum',
    'log_normalise',
    'mixture_target',
    'nll',
    'normalise',
    'point_wasserstein',
    'prediction_set',
    'quantile_edges',
    'set_bounds',
    'set_covers',
    'set_intervals',
    'set_size',
    'sparsification_curves',
    'top_modes',
    'uniform_edges',
    'variance',
    'wasserstein',
]
