"""Back-off's guarantee, against scipy, slow loops and simulation."""

import json

import numpy as np
import pytest
import torch
from scipy import stats

from mmseg_hyp import Calibrator, Hierarchy
from mmseg_hyp.errors import InputError
from mmseg_hyp.evaluation.backoff import BackoffCounts
from mmseg_hyp.evaluation.temperature import LogitSample
from mmseg_hyp.ops.risk_control import RiskEstimate

TREE = {'ground': ['road', 'grass'], 'vehicle': ['car', 'bus']}


def images(count, pixels=300, spread=0.6):
    """Logits (N, 4, pixels), with labels that are harder to predict in some images."""
    logits = 4 * torch.randn(count, 4, pixels)
    difficulty = (spread * torch.randn(count, 1, 1)).exp()
    return logits, torch.distributions.Categorical(logits=(logits / difficulty).mT).sample()


def fitted(logits, labels, accuracy=90, confidence=90):
    calibrator = Calibrator(TREE, accuracy, confidence)
    calibrator.update(logits, labels)
    return calibrator.fit()


def test_without_skewness_the_bound_is_students_with_half_the_failures():
    losses = 1e6 + np.linspace(-1, 1, 15)
    expected = stats.ttest_1samp(losses, 0, alternative='less').confidence_interval(0.95).high
    bound = RiskEstimate(7 * losses[:, None], np.full(15, 7)).upper_bound(90)
    assert bound.item() - 1e6 == pytest.approx(expected - 1e6, rel=1e-4)


@pytest.mark.parametrize('count', [20, 100])
def test_the_bound_covers_skewed_losses_of_unequal_images(count):
    random = np.random.default_rng(0)
    weights = random.integers(100, 300, count)
    losses = weights[:, None] * random.exponential(0.05, (count, 4000))
    assert 0.03 < (RiskEstimate(losses, weights).upper_bound(90) < 0.05).mean() < 0.085


def test_testing_stops_at_the_first_failure_and_says_how_many_images_would_pass():
    losses = np.outer(np.tile([0, 2], 5), [0.01, 0.045, 0.01, 0.06])
    estimate = RiskEstimate(losses, np.ones(10))
    assert estimate.passing(0.05, 90) == 1
    assert estimate.images_needed(0.05, 90, 4) is None
    needed = estimate.images_needed(0.05, 90, 2)
    for factor, passing in ((0.8, 1), (1, 3)):
        more = np.tile(losses, (int(factor * needed) // 10 + 1, 1))
        assert RiskEstimate(more, np.ones(len(more))).passing(0.05, 90) == passing


def test_the_threshold_is_that_of_a_loop_over_images_and_thresholds():
    logits, labels = images(12)
    labels[:4, 100:] = 255
    calibrator, errors = fitted(logits, labels), []
    threshold, known = calibrator.threshold, labels != 255
    for calibrator.threshold in (threshold, threshold - 0.001):
        answers = calibrator.predict(logits).backoff
        is_right = (answers == labels) | (answers == 4 + labels // 2) | (answers == 6)
        errors.append((known & ~is_right).sum(1).numpy())
    at, below = RiskEstimate(np.transpose(errors), known.sum(1).numpy()).upper_bound(90)
    assert at <= 0.1 < below


def test_more_images_and_less_confidence_allow_finer_answers_but_more_pixels_do_not():
    logits, labels = images(20)
    threshold = fitted(logits, labels).threshold
    assert fitted(logits.repeat(1, 1, 4), labels.repeat(1, 4)).threshold == threshold
    plain = fitted(logits, labels, confidence=0).threshold
    assert plain < fitted(logits.repeat(4, 1, 1), labels.repeat(4, 1)).threshold < threshold
    assert threshold < fitted(logits, labels, confidence=95).threshold


def test_each_row_of_a_classifier_is_an_image(monkeypatch):
    monkeypatch.setattr('mmseg_hyp.evaluation.threshold._MOST_SETS', 50)
    logits, labels = images(1, 600, spread=0)
    as_rows = fitted(logits[0].T, labels[0])
    assert as_rows.threshold == fitted(logits.permute(2, 1, 0), labels.T).threshold
    assert 0 < as_rows.threshold - fitted(logits, labels, confidence=0).threshold < 0.15


def test_with_group_labels_an_images_errors_are_its_effect_on_the_estimate():
    tree = Hierarchy.load(TREE)
    groups = Calibrator(TREE, group_labels={9: 'vehicle'}).format.groups
    logits, labels = images(6)
    labels[3:] = labels[3:].masked_fill(labels[3:] > 1, 9)
    parts = [
        BackoffCounts.of(next(LogitSample(values.T, truth, tree, groups=groups).chunks(1)))
        for values, truth in zip(logits, labels, strict=True)
    ]
    total = sum(parts[1:], parts[0])
    for part in parts:
        more = BackoffCounts(total.table + 1e-6 * part.table)
        slope = (more.errors_in(more) - total.errors_in(total)) / 1e-6
        np.testing.assert_allclose(total.errors_in(part), slope, atol=1e-3)


@pytest.mark.parametrize(
    ('count', 'settings', 'message'),
    [
        (9, {}, 'needs at least 10 labelled images, and the fit has 9'),
        (30, dict(confidence=99), 'needs at least 100 labelled images'),
        (10, dict(confidence=0.9), 'confidence is in percent'),
        (10, dict(confidence=100), 'confidence is in percent'),
        (10, dict(accuracy=100), 'no number of images'),
    ],
)
def test_a_guarantee_that_cannot_be_given_is_refused(count, settings, message):
    with pytest.raises(InputError, match=message):
        fitted(*images(count), **settings)


def test_one_image_of_confident_mistakes_asks_for_more_images():
    logits, labels = images(10, 3000, spread=0)
    logits, labels = torch.cat([logits, logits]), torch.cat([labels, labels])
    logits[0, :, :400], labels[0, :400] = torch.tensor([[30.0], [0], [0], [0]]), 3
    with pytest.raises(InputError, match=r'differ too much .* fit on about \d+ such images'):
        fitted(logits, labels, accuracy=99)


def test_a_file_without_a_confidence_claims_none(tmp_path):
    fitted(*images(10), confidence=80).save(path := tmp_path / 'fit.json')
    assert Calibrator.load(path).confidence == 80
    content = json.loads(path.read_text())
    del content['settings']['confidence']
    path.write_text(json.dumps(content))
    assert Calibrator.load(path).confidence == 0
