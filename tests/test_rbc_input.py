import math

import pytest
import torch
from mmseg.registry import MODELS
from torch.utils._python_dispatch import TorchDispatchMode

from mmseg_hyp import rbc
from mmseg_hyp.errors import InputError

PROBS = torch.tensor([[0.1, 0.5, 0.05, 0.35], [0.25, 0.25, 0.4, 0.1]])
LOGITS = torch.tensor([[2.0, -1, 0.5, 3], [1, 4, 2, 0.1]])
EDGES, INDICES = torch.arange(5.0), torch.tensor([1, 3])
TARGET = torch.eye(4)[INDICES]
ON_PROBS = {
    'wasserstein': lambda probs: rbc.wasserstein(probs, TARGET),
    'hinge_wasserstein': lambda probs: rbc.hinge_wasserstein(probs, TARGET, 0.1),
    'point_wasserstein': lambda probs: rbc.point_wasserstein(probs, EDGES[1:], EDGES[:2]),
    'crps': lambda probs: rbc.crps(probs, TARGET),
    'apply_hinge': lambda probs: rbc.apply_hinge(probs, 0.1),
    'below_hinge': lambda probs: rbc.below_hinge(probs, 0.1),
    'mean': lambda probs: rbc.decode(probs, EDGES, 'mean'),
    'refined': lambda probs: rbc.decode(probs, EDGES, 'refined'),
    'top_modes': lambda probs: rbc.top_modes(probs, EDGES),
    'entropy': rbc.entropy,
    'variance': rbc.variance,
    'inverse_maximum': rbc.inverse_maximum,
}


def bin_loss(logits, indices):
    return MODELS.build(dict(type='BinLoss'))(logits, indices, 'softmax')['loss']


@pytest.mark.parametrize('name', ON_PROBS)
def test_logits_and_log_probabilities_are_refused_as_probabilities(name):
    ON_PROBS[name](PROBS)
    for wrong in (LOGITS, LOGITS.abs(), PROBS.log()):
        with pytest.raises(InputError, match=r'^probs .*normalise\(logits\)'):
            ON_PROBS[name](wrong)


@pytest.mark.parametrize(
    ('call', 'argument'),
    [
        (lambda: rbc.wasserstein(PROBS, rbc.dirac_target(INDICES[:, None], 4)), 'target'),
        (lambda: rbc.crps(PROBS[:, None], TARGET), 'target'),
        (lambda: rbc.cross_entropy(PROBS.log(), TARGET[:, None]), 'target'),
        (lambda: rbc.wasserstein(PROBS.repeat(2, 1), torch.arange(4)), 'target'),
        (lambda: rbc.cross_entropy(PROBS.log(), LOGITS), 'target'),
        (lambda: rbc.cross_entropy(PROBS, TARGET), 'log_probs'),
        (lambda: rbc.nll(PROBS, INDICES), 'log_probs'),
        (lambda: rbc.nll(LOGITS, INDICES), 'log_probs'),
        (lambda: rbc.nll(PROBS.log(), INDICES[:1]), 'indices'),
        (lambda: rbc.nll(PROBS.log(), INDICES + 1), 'indices'),
        (lambda: rbc.nll(PROBS.log(), INDICES.float()), 'indices'),
        (lambda: rbc.normalise(PROBS), 'logits'),
        (lambda: rbc.log_normalise(PROBS, 'softmax'), 'logits'),
        (lambda: rbc.entropy(PROBS, dim=0), 'probs'),
        (lambda: rbc.entropy(PROBS, dim=2), 'probs'),
        (lambda: rbc.entropy(PROBS.numpy()), 'probs'),
        (lambda: rbc.below_hinge(PROBS, 2), 'hinge'),
        (lambda: rbc.point_wasserstein(PROBS, PROBS[:, :1], EDGES[:2]), 'positions'),
        (lambda: rbc.point_wasserstein(PROBS, EDGES, EDGES[:2]), 'positions'),
        (lambda: rbc.point_wasserstein(PROBS[None], EDGES[1:], EDGES[:2, None]), 'values'),
        (lambda: rbc.bin_indices(EDGES, EDGES.flip(0)), 'edges'),
        (lambda: rbc.bin_indices(EDGES, EDGES * math.nan), 'edges'),
        (lambda: rbc.bin_centres(EDGES.flip(0)), 'edges'),
        (lambda: rbc.bin_centres(EDGES.expand(2, 5)), 'edges'),
        (lambda: rbc.decode(PROBS, EDGES.flip(0)), 'edges'),
        (lambda: rbc.top_modes(PROBS, EDGES.flip(0)), 'edges'),
        (lambda: rbc.dirac_target(INDICES, 3), 'indices'),
        (lambda: rbc.gaussian_target(INDICES - 5, 4, 1), 'indices'),
        (lambda: rbc.dirac_target(INDICES, 0), 'count'),
        (lambda: rbc.mixture_target(INDICES, 4, weights=torch.tensor([2.0, -1]), dim=0), 'weights'),
        (lambda: rbc.mixture_target(INDICES, 4, weights=torch.ones(2, 1), dim=0), 'weights'),
        (lambda: rbc.mixture_target(INDICES.expand(2, 2), 4, 0, EDGES[1:3], dim=0), 'weights'),
        (lambda: bin_loss(PROBS, INDICES[:, None]), 'logits'),
        (lambda: bin_loss(LOGITS, INDICES[:, None, None]), 'logits'),
        (lambda: bin_loss(LOGITS, INDICES[:, None] + 1), 'indices'),
    ],
)
def test_a_mistake_is_refused_by_the_name_of_its_argument(call, argument):
    with pytest.raises(InputError, match=f'^{argument} '):
        call()


def test_a_column_of_labels_gives_one_loss_for_each_sample():
    column = INDICES[:, None]
    distances = [0.1 + 0.05 + 0.7, 0.75 + 0.5 + 0.4]
    found = rbc.point_wasserstein(PROBS, EDGES[:4], column.float())
    torch.testing.assert_close(found, torch.tensor(distances))
    expected = torch.tensor([math.log(2), math.log(10)])
    torch.testing.assert_close(rbc.nll(PROBS.log(), column), expected)
    torch.testing.assert_close(rbc.nll(PROBS.log().T, column.T, dim=0), expected)
    for labels in (column, INDICES):
        assert bin_loss(PROBS.log(), labels).item() == pytest.approx(sum(distances) / 2)


@pytest.mark.parametrize(('loss', 'first'), [(rbc.wasserstein, 0.85), (rbc.crps, 0.2925)])
def test_a_sample_without_a_label_costs_nothing(loss, first):
    target = rbc.dirac_target(rbc.bin_indices(torch.tensor([1.5, math.nan]), EDGES), 4)
    probs = PROBS.clone().requires_grad_()
    costs = loss(probs, target)
    assert costs.tolist() == pytest.approx([first, 0])
    assert not torch.autograd.grad(costs.sum(), probs)[0][1].any()


def training_step(logits, values, edges):
    indices = rbc.bin_indices(values, edges)
    target = rbc.gaussian_target(indices, logits.shape[-1], 1)
    hinged = rbc.hinge_wasserstein(rbc.normalise(logits), target, 0.1)
    return hinged + rbc.nll(rbc.log_normalise(logits), indices)


def test_rounding_overflow_and_empty_batches_pass():
    for logits in (torch.zeros(3, 1000), 5 * torch.randn(50, 1000), torch.zeros(0, 4)):
        logits = logits.bfloat16()
        rbc.entropy(logits.softmax(1))
        rbc.normalise(logits)
        rbc.nll(logits.log_softmax(1), torch.zeros(len(logits), dtype=torch.uint8))
    assert training_step(LOGITS * math.nan, EDGES[:2], EDGES).isnan().all()


def test_the_checks_survive_compilation_export_and_vmap():
    class Step(torch.nn.Module):
        def forward(self, *inputs):
            return training_step(*inputs)

    inputs = (LOGITS, torch.tensor([0.5, 2.5]), EDGES)
    for transformed in (
        torch.compile(training_step, backend='eager', fullgraph=True),
        torch.export.export(Step(), inputs).module(),
        torch.vmap(training_step, (0, 0, None)),
    ):
        torch.testing.assert_close(transformed(*inputs), training_step(*inputs))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def test_values_on_a_device_are_checked_without_being_read():
    """A meta tensor has no values, so reading one would raise."""
    with Operations() as operations:
        training_step(LOGITS.to('meta'), EDGES[:2].to('meta'), EDGES.to('meta'))
    assert '_assert_async' in operations.names


def test_our_heads_do_not_check_their_own_values():
    bins, loss = dict(low=-1, high=1), dict(type='BinLoss', hinge=0.01, hinge_target=True)
    horizon = MODELS.build(dict(type='HorizonHead', in_channels=1, alpha=bins, rho=bins, loss=loss))
    stereo = MODELS.build(dict(type='DisparityHead', max_disparity=8, output_weights=[1]))
    with Operations() as operations:
        horizon.loss(torch.randn(2, 2, 100), torch.rand(2, 1, 2))
        stereo.loss([tuple(torch.randn(2, 1, 2, 3, 3))], torch.rand(1, 6, 6))
    assert not operations.names & {'_local_scalar_dense', '_assert_async'}


def test_a_batch_of_single_labels_is_not_mixed_into_one_target():
    labels = torch.tensor([0, 2])
    with pytest.raises(ValueError, match='use gaussian_target'):
        rbc.mixture_target(labels, 3)
    assert rbc.mixture_target(labels, 3, dim=0).tolist() == [0.5, 0, 0.5]
