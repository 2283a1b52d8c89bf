"""The stock losses under each kind of head, against formulas that see only labelled pixels."""

import copy
from functools import partial

import pytest
import torch
from mmengine.structures import PixelData
from mmseg.models import losses
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch.nn import functional

from mmseg_hyp.errors import InputError
from mmseg_hyp.tasks.segmentation.models.chunked_loss import use_chunked_loss
from mmseg_hyp.tasks.segmentation.models.loss_settings import with_corrected_losses

WEIGHTS = [0.2, 1.0, 3.0]
SHAPE = (2, 6, 7)
HEADS = {
    'stock': dict(type='FCNHead'),
    'hyperbolic': dict(type='HyperbolicHead', base='FCNHead'),
    'hssn': dict(
        type='HSSNHead',
        base='FCNHead',
        hierarchy={'p': ['a', 'b'], 'q': ['c']},
        classes=['a', 'b', 'c'],
    ),
}


def build(loss, kind='stock', **settings):
    """Build a stock head as the commands do, and our heads directly."""
    head = dict(in_channels=4, channels=4, num_classes=3, loss_decode=loss)
    head.update(HEADS[kind], **settings)
    if kind != 'stock':
        return MODELS.build(head)
    built = MODELS.build(with_corrected_losses(head))
    use_chunked_loss(built)
    return built


def draw_labels(ignored='some', classes=3, shape=SHAPE):
    labels = torch.randint(classes, shape)
    if ignored != 'none':
        labels[:, :2] = 255
    if ignored in ('one image', 'all but one pixel', 'all'):
        labels[0] = 255
    if ignored in ('all but one pixel', 'all'):
        labels[1] = 255
    if ignored == 'all but one pixel':
        labels[1, 3, 3] = 1
    return labels


def compare(head, formula, labels):
    """Compare the values and the gradients of the head's ``loss_decode`` with the formula's."""
    logits = (2 * torch.randn(len(labels), head.out_channels, *labels.shape[1:])).requires_grad_()
    samples = [SegDataSample(gt_sem_seg=PixelData(data=label[None])) for label in labels]
    values = head.loss_by_feat(logits, samples)
    assert all(value.isfinite().all() for value in values.values())
    others = ('acc_seg', 'loss_parent_ce', 'loss_tree_min')
    found = sum(value for key, value in values.items() if key not in others)
    expected = 0 * logits.sum()
    if (labels != head.ignore_index).any():
        leaves = logits[:, : head.num_classes].movedim(1, -1)
        expected = expected + formula(leaves, labels.masked_fill(labels == head.ignore_index, 255))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (found, expected)))


# Each formula takes logits (N, H, W, K) and labels (N, H, W).


def labelled(logits, labels):
    """Logits (P, K) and one-hot labels (P, K). A single channel stands for class 1."""
    valid, channels = labels != 255, logits.shape[-1]
    classes = torch.arange(channels) if channels > 1 else torch.tensor([1])
    return logits[valid], (labels[valid][:, None] == classes).float()


def cross_entropy(logits, labels, weights=None, over_labelled=False):
    logits, truth = labelled(logits, labels)
    if weights:
        return functional.cross_entropy(logits, truth.argmax(1), torch.tensor(weights))
    return -(truth * logits.log_softmax(1)).sum() / (
        len(truth) if over_labelled else labels.numel()
    )


def sigmoid(logits, labels, weights=1.0, over_labelled=False):
    scores, truth = labelled(logits, labels)
    positive, negative = functional.logsigmoid(scores), functional.logsigmoid(-scores)
    costs = -(torch.tensor(weights) * truth * positive + (1 - truth) * negative)
    return costs.mean() if over_labelled else costs.sum() / logits.numel()


def focal(logits, labels, alpha=0.5, gamma=2, weights=1.0):
    scores, truth = labelled(logits, labels)
    right = torch.where(truth == 1, scores, -scores).sigmoid()
    balance = torch.where(truth == 1, torch.tensor(alpha), 1 - torch.tensor(alpha))
    costs = -torch.tensor(weights) * balance * (1 - right) ** gamma * right.log()
    return costs.sum() / logits.numel()


def per_image(formula):
    def mean(logits, labels, **settings):
        pairs = [pair for pair in zip(logits, labels, strict=True) if (pair[1] != 255).any()]
        return sum(formula(*pair, **settings) for pair in pairs) / len(labels)

    return mean


@per_image
def dice(logits, labels, naive_softmax=False):
    logits, truth = labelled(logits, labels)
    if naive_softmax:
        return 1 - (2 * (logits.softmax(1) * truth).sum() + 1e-3) / (2 * len(truth) + 1e-3)
    probs = logits.sigmoid()
    return 1 - 2 * (probs * truth).sum() / (probs.square().sum() + truth.sum() + 2e-3)


@per_image
def tversky(logits, labels, weights=1.0):
    logits, truth = labelled(logits, labels)
    probs = logits.softmax(1)
    hits = (probs * truth).sum(0)
    index = (hits + 1) / (hits + 0.3 * (probs.sum(0) - hits) + 0.7 * (truth.sum(0) - hits) + 1)
    return (torch.tensor(weights) * (1 - index)).mean()


def lovasz_extension(errors, truth):
    """Add the pixels to the set of mistakes, worst first, and charge each its rise in 1 - IoU."""
    members, mistakes, total, before = set(truth.nonzero().flatten().tolist()), set(), 0, 0
    for pixel in errors.argsort(descending=True).tolist():
        mistakes.add(pixel)
        after = len(mistakes) / len(members | mistakes)
        total, before = total + errors[pixel] * (after - before), after
    return total


def lovasz(logits, labels, weights=(1, 1, 1)):
    logits, truth = labelled(logits, labels)
    errors = (truth - logits.softmax(1)).abs()
    present = [k for k in range(3) if truth[:, k].any()]
    costs = [weights[k] * lovasz_extension(errors[:, k], truth[:, k]) for k in present]
    return sum(costs) / len(costs)


def lovasz_hinge(logits, labels):
    logits, truth = labelled(logits, labels)
    return lovasz_extension((1 - logits * (2 * truth - 1)).relu()[:, 0], truth[:, 0])


def hard_labels(logits, labels, kept, threshold):
    """Ignore all but the pixels below the threshold, or the ``kept`` hardest if they are more."""
    scores, truth = labelled(logits, labels)
    probs = (scores.softmax(1) * truth).sum(1)
    if threshold is None:
        hard = probs.argsort().argsort() < kept
    else:
        hard = probs < max(threshold, sorted(probs.tolist())[: kept + 1][-1])
    result = labels.clone()
    result[labels != 255] = labels[labels != 255].masked_fill(~hard, 255)
    return result


def ohem(logits, labels):
    labels = hard_labels(logits, labels, 5, 0.3)
    return cross_entropy(logits, labels, over_labelled=True) if (labels != 255).any() else 0


def sampled(formula, threshold):
    return lambda logits, labels: formula(logits, hard_labels(logits, labels, 10, threshold))


def hausdorff(logits, labels, weights=(1, 1, 1)):
    def squared_depths(mask):
        pixels = torch.ones_like(mask).nonzero()
        gaps = pixels[:, None] - (~mask).nonzero()
        return gaps.square().sum(2).amin(1).view(mask.shape)

    total = 0
    for probs, label in zip(logits.softmax(-1), labels, strict=True):
        for k in range(1, logits.shape[-1]):
            predicted = (probs.argmax(-1) == k) & (label != 255)
            depths = squared_depths(label == k) + squared_depths(predicted)
            total += weights[k] * ((probs[..., k] - (label == k).float()) ** 2 * depths).sum()
    return total / logits.numel()


CE, SIGMOID = dict(type='CrossEntropyLoss'), dict(type='CrossEntropyLoss', use_sigmoid=True)
FOCAL, DICE, TVERSKY = dict(type='FocalLoss'), dict(type='DiceLoss'), dict(type='TverskyLoss')
LOVASZ = dict(type='LovaszLoss', reduction='none')
OHEM = dict(type='OhemCrossEntropy', thres=0.3, min_kept=5)
HAUSDORFF = dict(type='HuasdorffDisstanceLoss')
LOSSES = {
    'cross-entropy': (CE, cross_entropy),
    'avg_non_ignore': (dict(CE, avg_non_ignore=True), partial(cross_entropy, over_labelled=True)),
    'weighted': (dict(CE, class_weight=WEIGHTS), partial(cross_entropy, weights=WEIGHTS)),
    'weighted avg_non_ignore': (
        dict(CE, class_weight=WEIGHTS, avg_non_ignore=True),
        partial(cross_entropy, weights=WEIGHTS),
    ),
    'sigmoid': (SIGMOID, sigmoid),
    'weighted sigmoid': (
        dict(SIGMOID, class_weight=WEIGHTS, avg_non_ignore=True),
        partial(sigmoid, weights=WEIGHTS, over_labelled=True),
    ),
    'focal': (FOCAL, focal),
    'weighted focal': (
        dict(FOCAL, alpha=[0.2, 0.5, 0.9], gamma=1.0, class_weight=WEIGHTS),
        partial(focal, alpha=[0.2, 0.5, 0.9], gamma=1, weights=WEIGHTS),
    ),
    'tversky': (dict(TVERSKY, class_weight=WEIGHTS), partial(tversky, weights=WEIGHTS)),
    'ohem': (OHEM, ohem),
    'weighted hausdorff': (
        dict(HAUSDORFF, class_weight=WEIGHTS),
        partial(hausdorff, weights=WEIGHTS),
    ),
    'dice': (DICE, dice),
    'naive dice': (
        dict(DICE, use_sigmoid=False, naive_dice=True),
        partial(dice, naive_softmax=True),
    ),
    'lovasz': (dict(LOVASZ, class_weight=WEIGHTS), partial(lovasz, weights=WEIGHTS)),
    'lovasz per image': (dict(LOVASZ, per_image=True, reduction='mean'), per_image(lovasz)),
    'hausdorff': (HAUSDORFF, hausdorff),
    'list': (
        [CE, dict(DICE, loss_weight=3.0), dict(FOCAL, loss_name='loss_ce')],
        lambda *given: cross_entropy(*given) + 3 * dice(*given) + focal(*given),
    ),
}
IGNORED = ('none', 'some', 'one image', 'all but one pixel', 'all')


@pytest.mark.parametrize('kind', HEADS)
@pytest.mark.parametrize('name', LOSSES)
def test_each_loss_follows_its_formula(name, kind):
    loss, formula = LOSSES[name]
    head = build(loss, kind)
    for ignored in IGNORED:
        compare(head, formula, draw_labels(ignored))


@pytest.mark.parametrize('name', LOSSES)
def test_each_loss_follows_the_heads_ignore_index(name):
    loss, formula = LOSSES[name]
    labels = draw_labels()
    head = build(loss, 'hssn', ignore_index=99)
    compare(head, formula, labels.masked_fill(labels == 255, 99))


@pytest.mark.parametrize('kind', HEADS)
@pytest.mark.parametrize(
    ('loss', 'formula', 'threshold'),
    [(CE, cross_entropy, None), (CE, cross_entropy, 0.3), (FOCAL, focal, 0.3), (DICE, dice, 0.3)],
)
def test_the_ohem_sampler_keeps_the_hard_pixels(kind, loss, formula, threshold):
    head = build(loss, kind, sampler=dict(type='OHEMPixelSampler', thresh=threshold, min_kept=5))
    for ignored in ('some', 'one image', 'all'):
        compare(head, sampled(formula, threshold), draw_labels(ignored))


@pytest.mark.parametrize(
    ('loss', 'formula'),
    [
        (SIGMOID, sigmoid),
        (dict(SIGMOID, class_weight=[3.0]), partial(sigmoid, weights=3.0)),
        (dict(FOCAL, alpha=0.25), partial(focal, alpha=0.25)),
        (DICE, dice),
        (dict(LOVASZ, loss_type='binary'), lovasz_hinge),
    ],
)
def test_a_single_channel_trains_class_one(loss, formula):
    head = build(loss, num_classes=2, out_channels=1)
    for ignored in IGNORED:
        compare(head, formula, draw_labels(ignored, classes=2))


def test_sigmoid_weights_follow_the_classes_in_an_image_with_as_many_columns():
    head = build(dict(SIGMOID, class_weight=WEIGHTS), 'hssn')
    compare(head, partial(sigmoid, weights=WEIGHTS), draw_labels(shape=(2, 6, 3)))


@pytest.mark.parametrize(
    ('loss', 'settings', 'message'),
    [
        (dict(type='BoundaryLoss'), {}, 'BoundaryLoss cannot be the loss_decode'),
        ([CE, dict(type='SiLogLoss')], {}, 'SiLogLoss cannot be the loss_decode'),
        (dict(CE, use_mask=True), {}, 'use_mask'),
        (dict(LOVASZ, loss_type='binary'), {}, 'out_channels=1'),
        (dict(SIGMOID, class_weight=[1.0, 2.0]), {}, 'class_weight .* give 3, not 2'),
        (
            dict(SIGMOID, class_weight=[1.0, 2.0]),
            dict(num_classes=2, out_channels=1),
            'give 1, not 2',
        ),
        (FOCAL, dict(sampler=dict(type='OHEMPixelSampler')), 'FocalLoss .* set thresh'),
        (TVERSKY, dict(num_classes=2, out_channels=1), 'takes a softmax'),
    ],
)
def test_an_unsuitable_loss_is_refused_by_name(loss, settings, message):
    with pytest.raises(InputError, match=message):
        compare(build(loss, **settings), None, draw_labels())


@pytest.mark.parametrize(
    ('loss', 'ignored', 'ignore_index'),
    [
        (dict(CE, class_weight=WEIGHTS), 'none', 255),
        (dict(CE, class_weight=WEIGHTS), 'none', 0),
        (SIGMOID, 'some', 255),
        (LOVASZ, 'some', 255),
        (dict(LOVASZ, per_image=True, reduction='mean', class_weight=WEIGHTS), 'some', 255),
    ],
)
def test_the_subclasses_keep_the_stock_values_that_are_right(loss, ignored, ignore_index):
    given = (torch.randn(2, 3, 6, 7), draw_labels(ignored))
    expected = MODELS.build(loss)(*given, ignore_index=ignore_index)
    assert build(loss).loss_decode(*given, ignore_index=ignore_index).equal(expected)


def test_the_swap_reaches_every_head_and_leaves_other_packages_alone():
    foreign = [dict(type='mmdet.DiceLoss'), dict(DICE, _scope_='mmdet')]
    model = dict(
        decode_head=[dict(loss_decode=dict(type=losses.DiceLoss)), dict(loss_decode=foreign)],
        auxiliary_head=dict(
            num_classes=3,
            loss_decode=[dict(type='mmseg.LovaszLoss'), dict(SIGMOID, class_weight=WEIGHTS)],
        ),
    )
    before, swapped = copy.deepcopy(model), with_corrected_losses(model)
    assert model == before
    assert swapped == with_corrected_losses(swapped)
    assert swapped['decode_head'][0]['loss_decode']['type'] == 'MaskedDiceLoss'
    assert swapped['decode_head'][1]['loss_decode'] == foreign
    assert swapped['auxiliary_head']['loss_decode'][0]['type'] == 'MaskedLovaszLoss'


@pytest.mark.parametrize(('kind', 'key'), [('stock', 'type'), ('hyperbolic', 'base')])
def test_ddr_head_leaves_ignored_pixels_out_of_cross_entropy(kind, key):
    head = build([CE, dict(CE, class_weight=WEIGHTS)], kind, **{key: 'DDRHead'})
    logits, labels = torch.randn(2, 3, 6, 7), draw_labels()
    samples = [SegDataSample(gt_sem_seg=PixelData(data=label[None])) for label in labels]
    found = head.loss_by_feat((logits, logits), samples)
    for name, weights in (('loss_context', None), ('loss_spatial', WEIGHTS)):
        expected = cross_entropy(logits.movedim(1, -1), labels, weights)
        torch.testing.assert_close(found[name], expected)


def test_ohem_without_a_hard_pixel_costs_nothing_under_ddr_head():
    settings = dict(base='DDRHead', loss_decode=[OHEM, OHEM], triplet_weight=0)
    loss = MODELS.build(dict(HEADS['hssn'], in_channels=4, channels=4, num_classes=3, **settings))
    labels = draw_labels('none')
    logits = (100.0 * functional.one_hot(labels).movedim(-1, 1)).requires_grad_()
    for target in (labels, draw_labels('all')):
        value = loss.loss_decode[0](logits, target)
        assert value == 0
        assert not torch.autograd.grad(value, logits)[0].any()
