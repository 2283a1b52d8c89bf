import numpy as np
import pytest
import torch
from torch.nn import functional
from torchmetrics.functional import classification as reference

from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric

TREE = Hierarchy.load('cityscapes')
MEMBERSHIP = functional.one_hot(torch.tensor(TREE.ancestors[1])).double()
FLAT = {'all': ['a', 'b', 'c']}


def sample(logits, labels, **fields):
    return {'seg_logits': {'data': logits}, 'gt_sem_seg': {'data': labels[None]}, **fields}


def random_sample(height, width, device='cpu', lead=4):
    labels = torch.randint(19, (height, width))
    logits = 3 * torch.randn(19, height, width)
    logits += lead * functional.one_hot(labels, 19).movedim(2, 0)
    labels[torch.rand(height, width) < 0.1] = 255
    return sample(logits.to(device), labels.to(device))


def from_probabilities(rows, labels, **fields):
    return sample(torch.tensor(rows).T[:, None].log(), torch.tensor([labels]), **fields)


def score(samples, *arguments, meta=None, **settings):
    metric = HierarchyMetric(*arguments, **settings)
    metric.dataset_meta = meta
    metric.process({}, samples)
    return metric.evaluate(len(samples)), metric


@pytest.mark.parametrize('lead', [4, 12], ids=['unsure', 'mostly sure'])
def test_agrees_with_torchmetrics_on_both_levels(device, lead):
    samples = [random_sample(*size, device, lead) for size in ((61, 47), (33, 90), (1, 1))]
    scores, metric = score(samples)
    logits = torch.cat([s['seg_logits']['data'].flatten(1).T for s in samples]).cpu()
    labels = torch.cat([s['gt_sem_seg']['data'].flatten() for s in samples]).cpu()
    leaves, labels = logits[labels != 255].double().softmax(1), labels[labels != 255]
    levels = {'L0': (leaves, labels), 'L1': (leaves @ MEMBERSHIP, MEMBERSHIP[labels].argmax(1))}
    for name, (probabilities, truth) in levels.items():
        given = (probabilities.clamp_max(1), truth, probabilities.shape[1])
        confidence, predicted = given[0].max(1)
        gap = reference.binary_calibration_error
        expected = {
            'mIoU': reference.multiclass_jaccard_index(*given),
            'mAcc': reference.multiclass_recall(*given),
            'aAcc': reference.multiclass_accuracy(*given, average='micro'),
            'ECE': reference.multiclass_calibration_error(*given, n_bins=20),
            'cwECE': np.mean([gap(given[0][:, k], truth == k, 20) for k in range(given[2])]),
            'cwECE_top1': np.mean(
                [
                    gap(confidence[truth == k], predicted[truth == k] == k, 20)
                    for k in range(given[2])
                ]
            ),
        }
        for measure, value in expected.items():
            assert scores[f'{name}/{measure}'] == pytest.approx(100 * float(value), abs=2e-3)
        confusion = reference.multiclass_confusion_matrix(*given)
        assert metric.levels[name]['confusion'] == confusion.tolist()


@pytest.mark.parametrize(('protocol', 'expected'), [('paper', 22.8333), ('standard', 34.25)])
def test_known_top1_value(protocol, expected):
    rows = [[0.9, 0.05, 0.05], [0.62, 0.19, 0.19], [0.72, 0.14, 0.14], [0.085, 0.83, 0.085]]
    scores, _ = score([from_probabilities(rows, [0, 0, 1, 1])], FLAT, protocol=protocol)
    assert scores['L0/cwECE_top1'] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ('protocol', 'unlabelled', 'expected', 'counted'),
    [
        ('standard', [], 100 / 9, 'abc'),
        ('standard', ['c'], 100 / 6, 'ab'),
        ('paper', [], 100 / 3, 'a'),
    ],
)
def test_which_classes_enter_the_mean(protocol, unlabelled, expected, counted):
    a, c = [0.8, 0.1, 0.1], [0.1, 0.1, 0.8]
    meta = {'classes': ['a', 'b', 'c'], 'unlabelled_classes': unlabelled}
    samples = [from_probabilities([a, c, a], [0, 0, 1])]
    scores, metric = score(samples, FLAT, protocol=protocol, meta=meta)
    assert scores['L0/mIoU'] == pytest.approx(expected)
    assert metric.levels['L0']['classes_in_mean']['mIoU'] == list(counted)


def test_a_parent_can_win_without_the_winning_leaf():
    samples = [from_probabilities([[0.4, 0.3, 0.3]], [1])]
    scores, _ = score(samples, {'flat': ['road'], 'vehicle': ['car', 'bus']})
    assert (scores['L0/aAcc'], scores['L1/aAcc']) == (0, 100)
    assert scores['L1/ECE'] == pytest.approx(40, abs=1e-4)


def test_a_confidence_on_an_edge_falls_in_the_lower_bin():
    logits = torch.tensor([[[0.0, 200.0]], [[0.0, 0.0]]])
    _, metric = score([sample(logits, torch.tensor([[0, 0]]))], {'all': ['a', 'b']}, bins=4)
    bins = metric.levels['L0']['reliability']
    assert bins['pixels'] == bins['hits'] == [0, 1, 0, 1]
    assert bins['confidence_sum'] == [0, 0.5, 0, 1]


def test_hssn_labels_follow_path_scores_and_distributions_the_leaves():
    tree = Hierarchy.load({'a': ['x', 'y'], 'b': ['z']})
    nodes = torch.tensor([0.1, 0.2, 0.3, 0.36, 0.04]).log().view(5, 1, 1)
    fields = {'node_logits': {'data': nodes}, 'hierarchy': tree}
    scores, _ = score([sample(None, torch.tensor([[1]]), **fields)], tree)
    assert scores['L0/aAcc'] == 100
    assert scores['L0/ECE'] == pytest.approx(44, abs=1e-4)
    assert scores['L0/cwECE'] == pytest.approx(100 * (1 / 6 + 2 / 3 + 1 / 2) / 3, abs=1e-4)
    with pytest.raises(ValueError, match='its own tree'):
        score([sample(None, torch.tensor([[1]]), **fields)], {'a': ['x'], 'b': ['y', 'z']})


def test_tiling_and_order_make_no_difference(monkeypatch):
    samples = [random_sample(31, 53), random_sample(17, 19)]
    whole, _ = score(samples)
    monkeypatch.setattr('mmseg_hyp.ops.chunks._CPU_CHUNK', 19 * 37)
    assert score(samples[::-1])[0] == pytest.approx(whole, abs=1e-5)


def test_counts_are_exact_past_the_reach_of_float32():
    count = 2**24 + 3
    logits = torch.tensor([1.0, 0.0]).view(2, 1, 1).expand(2, 1, count)
    _, metric = score(
        [sample(logits, torch.zeros(1, count, dtype=torch.uint8))], {'all': ['a', 'b']}
    )
    assert metric.levels['L0']['confusion'] == [[count, 0], [0, 0]]


@pytest.mark.parametrize('label', [19, -1, 254])
def test_a_label_out_of_range_names_the_file(label):
    bad = sample(torch.zeros(19, 1, 2), torch.tensor([[3, label]]), seg_map_path='gt/a.png')
    with pytest.raises(ValueError, match=rf'gt/a\.png: label {label} '):
        score([bad])


def test_void_images_count_for_nothing_and_cannot_be_all_there_is():
    labelled, void = random_sample(9, 9), sample(torch.zeros(19, 4, 4), torch.full((4, 4), 255))
    assert score([labelled, void])[0] == score([labelled])[0]
    with pytest.raises(ValueError, match='every pixel is ignored'):
        score([void])


def test_nan_logits_are_refused():
    broken = random_sample(5, 5)
    broken['seg_logits']['data'][7, 2, 2] = torch.nan
    with pytest.raises(ValueError, match='NaN'):
        score([broken])


def test_glimpses_take_every_nth_pixel_whatever_the_bands(monkeypatch):
    monkeypatch.setattr('mmseg_hyp.evaluation.thumbnails._LONG_SIDE', 5)
    monkeypatch.setattr('mmseg_hyp.ops.chunks._CPU_CHUNK', 19 * 11 * 3)
    sample = random_sample(23, 11)
    _, metric = score([sample], keep_worst=1)
    confidence, predicted = sample['seg_logits']['data'][:, ::5, ::5].softmax(0).max(0)
    thumbnail = metric.worst[0].content[0]
    assert thumbnail.predicted.tolist() == predicted.tolist()
    assert thumbnail.confidence == pytest.approx(confidence.numpy(), abs=1e-6)


def test_only_the_worst_images_keep_pictures():
    rows = [[0.8, 0.1, 0.1]] * 4
    samples = [
        from_probabilities(rows, [0] * right + [1] * (4 - right), img_path=f'{right}.png')
        for right in (3, 1, 4, 0, 2)
    ]
    _, metric = score(samples, FLAT, keep_worst=2)
    worst = metric.worst
    assert [(image.path, image.score) for image in worst] == [('0.png', 0), ('1.png', 25)]
    assert worst[1].content[0].truth.tolist() == [[0, 1, 1, 1]]
