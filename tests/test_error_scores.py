"""NLL, the Brier score, and how well the confidence finds errors."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchmetrics.functional import classification as reference

from mmseg_hyp import HierarchyScores
from mmseg_hyp.evaluation.ranking import LogBins, detection_scores, risk_coverage_area
from tests.test_metric import FLAT, MEMBERSHIP, from_probabilities, random_sample, score


def sorted_detection(uncertainty, is_positive):
    """AUROC, AP and FPR95 in percent, from torchmetrics, which sorts the pixels."""
    given = uncertainty.unique(return_inverse=True)[1].double() / len(uncertainty), is_positive
    false_rate, true_rate, _ = reference.binary_roc(*given)
    found = reference.binary_auroc(*given), reference.binary_average_precision(*given)
    return [100 * float(value) for value in (*found, false_rate[true_rate >= 0.95][0])]


@pytest.mark.parametrize('sharpness', [0.2, 1, 2], ids=['unsure', 'usual', 'crowded near 1'])
def test_both_levels_agree_with_sorting_all_pixels(device, sharpness):
    samples = [random_sample(*size, device, lead=7) for size in ((161, 147), (33, 90), (1, 1))]
    for sample in samples:
        sample['seg_logits']['data'] *= sharpness
    scores, _ = score(samples)
    logits = torch.cat([s['seg_logits']['data'].flatten(1).T for s in samples]).cpu()
    labels = torch.cat([s['gt_sem_seg']['data'].flatten() for s in samples]).cpu()
    leaves, labels = logits[labels != 255].double().softmax(1), labels[labels != 255]
    levels = {'L0': (leaves, labels), 'L1': (leaves @ MEMBERSHIP, MEMBERSHIP[labels].argmax(1))}
    for name, (probabilities, truth) in levels.items():
        nll = functional.nll_loss(probabilities.log(), truth)
        brier = (probabilities - functional.one_hot(truth)).square().sum(1).mean()
        assert scores[f'{name}/NLL'] == pytest.approx(float(nll), rel=1e-5)
        assert scores[f'{name}/Brier'] == pytest.approx(100 * float(brier), rel=1e-5)

        confidence, predicted = probabilities.max(1)
        errors = (predicted != truth).long()
        found = [scores[f'{name}/{key}'] for key in ('AUROC', 'AUPR', 'FPR95')]
        assert found == pytest.approx(sorted_detection(-confidence, errors), abs=0.25)
        risks = errors[confidence.argsort(descending=True)].cumsum(0) / (
            torch.arange(len(errors)) + 1
        )
        assert scores[f'{name}/AURC'] == pytest.approx(100 * float(risks.mean()), abs=0.02)


def test_a_case_worked_by_hand():
    rows = [[0.9, 0.05, 0.05], [0.8, 0.1, 0.1], [0.7, 0.2, 0.1], [0.6, 0.2, 0.2], [0.5, 0.3, 0.2]]
    scores, _ = score([from_probabilities(rows, [0, 1, 0, 2, 255])], FLAT)
    expected = {
        'NLL': -math.log(0.9 * 0.1 * 0.7 * 0.2) / 4,
        'Brier': 100 * (0.015 + 1.46 + 0.14 + 1.04) / 4,
        'AUROC': 75,
        'AUPR': 100 * (1 + 2 / 3) / 2,
        'FPR95': 50,
        'AURC': 100 * (0 + 1 / 2 + 1 / 3 + 2 / 4) / 4,
    }
    assert {name: scores[f'L0/{name}'] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_ties_score_as_the_mean_over_their_orders():
    bins = [(0, 0, 1), (), (0, 1, 1, 1), (0, 1)]
    areas, precisions, risks = [], [], []
    for order in itertools.product(*(set(itertools.permutations(tied)) for tied in bins)):
        errors = np.concatenate(order)
        ranks = np.arange(1, len(errors) + 1)
        areas.append((1 - errors).cumsum()[errors == 1].mean() / (1 - errors).sum())
        precisions.append((errors[::-1].cumsum() / ranks)[errors[::-1] == 1].mean())
        risks.append((errors.cumsum() / ranks).mean())
    counts = np.array([(tied.count(0), tied.count(1)) for tied in bins]).T
    found = [*detection_scores(*counts)[:2], risk_coverage_area(*counts)]
    assert found == pytest.approx(100 * np.mean([areas, precisions, risks], 1))


def test_bins_keep_the_order_of_any_values():
    bins = LogBins(-3, 5, bits=2, signed=True)
    values = torch.tensor([-math.inf, -1e30, -3, -2.4, -1e-9, 0, 0.13, 2, 2.4, 3, 31, math.inf])
    assert bins(values).tolist() == [0, 0, 13, 15, 31, 32, 32, 48, 48, 50, 63, 63]
    assert len(bins) == 64


def test_without_errors_there_is_nothing_to_find():
    logits, labels = torch.tensor([[9.0, 0, 0], [0, 200, 0]]), torch.tensor([0, 1])
    scores, _ = score([from_probabilities(logits.softmax(1).tolist(), labels.tolist())], FLAT)
    assert scores['L0/AURC'] == 0
    assert 'L0/AUROC' not in scores
    plain = HierarchyScores(FLAT)(logits, labels)
    assert plain['L0/AUROC'].isnan()
    assert plain['L0/NLL'] == pytest.approx(scores['L0/NLL'], abs=1e-6)


def test_a_probability_that_underflows_costs_87_nats():
    scores = HierarchyScores(FLAT)(torch.tensor([[500.0, 0, 0]]), torch.tensor([1]))
    assert (scores['L0/NLL'], scores['L0/Brier']) == pytest.approx((87.34, 200), abs=0.01)


def test_a_group_label_counts_on_its_level_only():
    tree = {'flat': ['road'], 'vehicle': ['car', 'bus']}
    logits = torch.tensor([[0.3, 0.5, 0.2], [0.2, 0.4, 0.4]]).log()
    scores = HierarchyScores(tree, group_labels={3: 'vehicle'})(logits, torch.tensor([1, 3]))
    assert scores['L0/NLL'] == pytest.approx(-math.log(0.5))
    assert scores['L0/Brier'] == pytest.approx(100 * (0.25 + 0.09 + 0.04))
    assert scores['L1/NLL'] == pytest.approx(-math.log(0.7 * 0.8) / 2)
    assert scores['L1/Brier'] == pytest.approx(100 * (0.18 + 0.08) / 2)
