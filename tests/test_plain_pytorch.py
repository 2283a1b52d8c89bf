"""The classes for plain PyTorch, against torchmetrics, torch and cases with a known answer."""

import json
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy
from torchmetrics.functional import classification

from mmseg_hyp import (
    Calibrator,
    GroupCrossEntropy,
    GyroplaneClassifier,
    Hierarchy,
    HierarchyScores,
    HSSNLoss,
    with_gyroplane_optimizers,
)
from mmseg_hyp.errors import InputError
from tests.helpers import REPOSITORY, run
from tests.plain_ranks import as_rows, regression_scores
from tests.test_hssn_losses import slow_tree_min

TREE = {'ground': ['road', 'grass'], 'vehicle': ['car', 'bus', 'truck']}
PARENTS = torch.tensor([0, 0, 1, 1, 1])


def resized(logits, size=(21, 34), align_corners=False):
    return functional.interpolate(logits, size, mode='bilinear', align_corners=align_corners)


def make_batch(count=4, channels=5, size=(21, 34), temperature=1.0):
    """Coarse logits, and labels that are drawn from their softmax at ``temperature``."""
    logits = 3 * torch.randn(count, channels, 6, 9)
    scores = resized(logits, size).movedim(1, -1) / temperature
    labels = torch.distributions.Categorical(logits=scores).sample()
    return logits, labels.masked_fill(torch.rand(labels.shape) < 0.1, 255)


def as_floats(scores):
    return {key: float(value) for key, value in scores.items()}


def reference_scores(logits, labels):
    """The scores that torchmetrics has too, from full-size logits."""
    leaves, truth = logits.movedim(1, -1)[labels != 255].softmax(1), labels[labels != 255]
    groups = leaves @ functional.one_hot(PARENTS).float()
    scores = {}
    for level, pair in enumerate([(leaves, truth), (groups, PARENTS[truth])]):
        count = pair[0].shape[1]
        by_class = [
            classification.binary_calibration_error(pair[0][:, k], pair[1] == k, n_bins=20)
            for k in range(count)
        ]
        values = {
            'mIoU': classification.multiclass_jaccard_index(*pair, count),
            'mAcc': classification.multiclass_accuracy(*pair, count),
            'aAcc': classification.multiclass_accuracy(*pair, count, average='micro'),
            'ECE': classification.multiclass_calibration_error(*pair, count, n_bins=20),
            'cwECE': torch.stack(by_class).mean(),
        }
        scores.update({f'L{level}/{name}': 100 * float(value) for name, value in values.items()})
    return scores


def assert_matches(scores, expected):
    assert {key: float(scores[key]) for key in expected} == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize('align_corners', [False, True])
def test_scores_of_coarse_logits_equal_those_of_torchmetrics(device, align_corners):
    logits, labels = make_batch(temperature=2)
    scores = HierarchyScores(TREE, align_corners=align_corners).to(device)
    for part in (slice(0, 1), slice(1, 4)):
        scores.update(logits[part].to(device), labels[part].to(device))
    expected = reference_scores(resized(logits, align_corners=align_corners), labels)
    assert_matches(scores.compute(), expected)


@pytest.mark.parametrize('shape', [(240,), (4, 60), (2, 3, 5, 8)])
def test_scores_take_points_sequences_and_volumes(shape):
    logits, labels = 2 * torch.randn(shape[0], 5, *shape[1:]), torch.randint(5, shape)
    assert_matches(HierarchyScores(TREE)(logits, labels), reference_scores(logits, labels))


def test_classes_give_the_label_order():
    logits, labels = make_batch()
    order = torch.tensor([3, 0, 4, 2, 1])
    names = [Hierarchy.load(TREE).classes[index] for index in order]
    relabelled = torch.where(labels == 255, 255, order.argsort()[labels.clamp_max(4)])
    found = HierarchyScores(TREE, names)(logits[:, order], relabelled)
    assert_matches(found, reference_scores(resized(logits), labels))


def test_scores_work_in_a_collection():
    logits, labels = make_batch(temperature=2)
    logits = resized(logits)
    accuracy = MulticlassAccuracy(5, average='micro', ignore_index=255)
    collection = MetricCollection([HierarchyScores(TREE), accuracy], prefix='train/')
    collection = collection.clone(prefix='val/')
    collection.update(-logits, labels)
    collection.reset()
    collection.update(logits[:2], labels[:2])
    of_batch = collection(logits[2:], labels[2:])
    for found, part in ((of_batch, slice(2, 4)), (collection.compute(), slice(4))):
        expected = reference_scores(logits[part], labels[part])
        assert_matches(found, {f'val/{key}': value for key, value in expected.items()})
        assert 100 * found['val/MulticlassAccuracy'] == pytest.approx(expected['L0/aAcc'])


@pytest.mark.filterwarnings('ignore:::lightning')
def test_scores_and_the_combined_optimiser_work_in_lightning(tmp_path):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = nn.Sequential(nn.Conv2d(5, 8, 1), GyroplaneClassifier(8, 5))
            self.criterion, self.scores = GroupCrossEntropy(TREE), HierarchyScores(TREE)

        def training_step(self, batch):
            return self.criterion(self.network(batch[0]), batch[1])

        def validation_step(self, batch):
            self.scores.update(self.network(batch[0]), batch[1])

        def on_validation_epoch_end(self):
            self.log_dict(self.scores.compute())
            self.scores.reset()

        def configure_optimizers(self):
            return with_gyroplane_optimizers(torch.optim.Adam(self.parameters(), 0.01), self)

    features, labels = make_batch()
    loader = torch.utils.data.DataLoader(list(zip(features, labels, strict=True)), 3)
    model = Model()
    trainer = lightning.Trainer(accelerator='cpu', max_epochs=4, default_root_dir=tmp_path)
    trainer.fit(model, loader, loader)
    assert model.network[1].offsets.any()
    expected = reference_scores(resized(model.network(features).detach()), labels)
    assert_matches(trainer.callback_metrics, expected)


def test_two_ranks_get_the_scores_of_one_without_loading_openmmlab(tmp_path):
    logits, labels = make_batch(channels=19)
    torch.save((logits, labels), tmp_path / 'batch.pt')
    output = run(sys.executable, '-m', 'tests.plain_ranks', tmp_path, cwd=REPOSITORY)
    assert json.loads(output.splitlines()[-1]) == {'loaded': [], 'import_drew_numbers': False}
    expected = as_floats(HierarchyScores('cityscapes')(logits, labels))
    expected['pixels'] = int((labels != 255).sum())
    alone = HierarchyScores('cityscapes', intervals=True)
    alone.update(*as_rows(logits, labels))
    expected['low'] = alone.intervals()['L0/ECE'][0]
    expected |= regression_scores(logits)
    for rank in range(2):
        assert torch.load(tmp_path / f'{rank}.pt') == pytest.approx(expected)


def test_the_calibrator_finds_a_known_temperature_in_bounded_memory(monkeypatch):
    monkeypatch.setattr('mmseg_hyp.evaluation.temperature.SAMPLED_LOGITS', 7 * 20_000)
    calibrator = Calibrator(TREE)
    # Half of the stream comes at each temperature, so a sample of its start or end would be off.
    batches = [make_batch(size=(64, 64), temperature=value) for value in [1.5] * 4 + [3] * 4]
    for batch in batches:
        calibrator.update(*batch)
    logits, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    logits, temperatures = resized(logits, (64, 64)), torch.arange(1.5, 3, 0.05)
    losses = [functional.cross_entropy(logits / t, labels, ignore_index=255) for t in temperatures]
    best = float(temperatures[torch.stack(losses).argmin()])
    assert calibrator.fit().temperature == pytest.approx(best, rel=0.05)
    assert len(calibrator._sampler.sample().labels) <= 20_000 < (labels != 255).sum() / 5


@pytest.fixture
def calibrator():
    fitted = Calibrator(TREE, accuracy=90)
    fitted.update(*make_batch(16, size=(64, 64), temperature=2))
    return fitted.fit()


def test_back_off_reaches_its_accuracy_on_new_pixels(calibrator):
    logits, labels = make_batch(16, size=(64, 64), temperature=2)
    prediction = calibrator.predict(logits, (64, 64))
    expected = (resized(logits, (64, 64)) / calibrator.temperature).softmax(1)
    torch.testing.assert_close(prediction.probabilities[0], expected)
    torch.testing.assert_close(prediction.probabilities[1][:, 0], expected[:, :2].sum(1))
    assert prediction.labels[0].equal(expected.argmax(1))

    assert calibrator.node_names[5:] == ['ground', 'vehicle', 'anything']
    answers, truth = prediction.backoff[labels != 255], labels[labels != 255]
    is_right = (answers == truth) | (answers == 5 + PARENTS[truth]) | (answers == 7)
    assert 100 * is_right.float().mean() == pytest.approx(90, abs=1.5)
    assert len(answers.unique()) == 8


def test_a_saved_calibrator_predicts_the_same(tmp_path):
    classes = ['bus', 'road', 'truck', 'grass', 'car']
    settings = dict(hssn=True, align_corners=True, ignore_index=-1, group_labels={9: 'vehicle'})
    saved = Calibrator(TREE, 90, classes=classes, **settings)
    logits, labels = make_batch(12, temperature=2)
    logits = torch.cat([logits, logits[:, :2]], 1)
    saved.update(logits, labels.masked_fill(labels == 255, -1))
    saved.fit().save(tmp_path / 'calibration.json')
    loaded = Calibrator.load(tmp_path / 'calibration.json')
    assert loaded.format == saved.format
    found, expected = (vars(one.predict(logits, (21, 34))) for one in (loaded, saved))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ('changes', 'message'),
    [
        (dict(format_version=99), 'upgrade it'),
        (dict(temperature=-1), 'needs a positive temperature'),
        (dict(temperature=float('inf')), 'needs a positive temperature'),
        (dict(temperature='1,5'), 'is damaged'),
        (dict(settings={}), 'is damaged.*hierarchy'),
        (dict(group_labels=[[9, 'boat']]), "calibration.json: group_labels names 'boat'"),
    ],
)
def test_a_damaged_calibration_is_refused(calibrator, tmp_path, changes, message):
    path = tmp_path / 'calibration.json'
    calibrator.save(path)
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    with pytest.raises(InputError, match=message):
        Calibrator.load(path)


def test_a_calibrator_says_which_step_is_missing():
    with pytest.raises(InputError, match='call update with labelled pixels'):
        Calibrator(TREE).fit()
    with pytest.raises(InputError, match='has not been fitted'):
        Calibrator(TREE).predict(torch.randn(1, 5))
    with pytest.raises(InputError, match='accuracy is in percent'):
        Calibrator(TREE, accuracy=0.95)


def test_the_hssn_loss_and_its_gradient_follow_the_definition():
    _, labels = make_batch(2, size=(7, 10))
    logits = torch.randn(2, 7, 4, 5, requires_grad=True)
    full, parents = resized(logits, (7, 10)), PARENTS[labels.clamp_max(4)]
    costs = functional.cross_entropy(full[:, :5], labels, ignore_index=255, reduction='none')
    costs = costs + functional.cross_entropy(full[:, 5:], parents, reduction='none')
    tree_min = slow_tree_min(full, labels, Hierarchy.load(TREE), 2)
    expected = (costs * (labels != 255)).mean() + 5 * tree_min
    found = HSSNLoss(TREE, focal_gamma=2)(logits, labels)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (found, expected)))


def test_the_triplet_term_rises_with_the_progress():
    """Every triplet of equal features costs the margin."""
    (_, labels), logits, loss = make_batch(), torch.randn(4, 7, 6, 9), HSSNLoss(TREE)
    for progress, ramp in ((0, 0), (0.5, 0.5), (1, 1)):
        added = loss(logits, labels, torch.ones(4, 3, 6, 9), progress) - loss(logits, labels)
        assert float(added) == pytest.approx(ramp * 0.5 * 0.6, abs=1e-5)
    with pytest.raises(InputError, match='progress is step / total steps'):
        loss(logits, labels, torch.ones(4, 3, 6, 9), 100)


@pytest.mark.parametrize('trailing', [(), (7,), (3, 4), (2, 3, 4)])
def test_the_classifier_treats_features_of_any_rank_as_pixels(trailing):
    classifier = GyroplaneClassifier(6, 5)
    classifier.normals.data.normal_()
    classifier.offsets.data.normal_(std=0.1)
    features = 0.2 * torch.randn(2, 6, *trailing)
    pixels = features.movedim(1, -1).reshape(-1, 6, 1, 1)
    expected = classifier(pixels).view(2, *trailing, 5).movedim(-1, 1)
    torch.testing.assert_close(classifier(features), expected)
    with pytest.raises(InputError, match='move the channels to the second dimension'):
        classifier(features[:, :5])


@pytest.mark.parametrize('kind', [torch.optim.SGD, torch.optim.AdamW, torch.optim.RMSprop])
def test_a_plain_optimiser_is_refused_and_stays_in_the_ball_once_combined(kind):
    model = nn.Sequential(nn.Linear(3, 4), GyroplaneClassifier(4, 5))
    optimizer, offsets = kind(model.parameters(), lr=10), model[1].offsets
    model(torch.randn(8, 3)).sum().backward()
    with pytest.raises(InputError, match='with_gyroplane_optimizers'):
        optimizer.step()
    assert not offsets.any()

    optimizer = with_gyroplane_optimizers(optimizer, model)
    for _ in range(50):
        offsets.grad = -100 * torch.ones_like(offsets)  # This pushes them outwards.
        optimizer.step()
    assert ((offsets.norm(dim=1) > 0.9) & (offsets.norm(dim=1) < 1)).all()


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (lambda x, y: (x.softmax(1), y), 'logits holds probabilities.*before the softmax'),
        (lambda x, y: (x[:, :4], y), r'logits has the shape \(2, 4.*give it \d outputs'),
        (lambda x, y: (x[0], y[0]), r'logits has the shape.*logits\[None\]'),
        (lambda x, y: (x.movedim(1, -1), y), r'logits has the shape.*movedim\(-1, 1\)'),
        (lambda x, y: (x.argmax(1), y), 'logits has the dtype.*not their argmax'),
        (lambda x, y: (x.numpy(), y), 'logits is of type ndarray: convert it'),
        (lambda x, y: (x, y.float()), r'labels has the dtype.*labels.long\(\)'),
        (lambda x, y: (x, y[:1]), 'labels has the shape.*one class index for each pixel'),
        (lambda x, y: (x, y[:, :2]), 'labels has the shape.*but not finer'),
        (lambda x, y: (x, y + 5), 'in labels, or give it a meaning with ignore_index'),
        (lambda x, y: (x, y - 1), '-1.*in labels, or give it a meaning with ignore_index'),
    ],
)
def test_a_wrong_batch_is_refused_with_the_argument_and_the_fix(change, message):
    for function, channels in (
        (HierarchyScores(TREE).update, 5),
        (Calibrator(TREE).update, 5),
        (GroupCrossEntropy(TREE), 5),
        (HSSNLoss(TREE), 7),
    ):
        with pytest.raises(InputError, match=message):
            function(*change(torch.randn(2, channels, 3, 4), torch.randint(5, (2, 6, 8))))


def test_the_logits_of_an_hssn_model_are_recognised():
    with pytest.raises(InputError, match='pass hssn=True'):
        HierarchyScores(TREE).update(torch.randn(1, 7), torch.tensor([0]))


def test_a_collection_keeps_different_trees_apart_after_an_ignored_batch():
    trees = {'ab': {'x': ['a', 'b'], 'y': ['c']}, 'bc': {'x': ['a'], 'y': ['b', 'c']}}
    scores = MetricCollection({name: HierarchyScores(tree) for name, tree in trees.items()})
    logits = torch.tensor([[0.0, 5, 0]])
    for label in (255, 0):
        scores.update(logits, torch.tensor([label]))
    result = scores.compute()
    assert (result['ab_L1/aAcc'], result['bc_L1/aAcc']) == (100, 0)


def test_classes_may_select_from_a_preset():
    tree = HierarchyScores('cityscapes', ['sky', 'car', 'bus']).hierarchy
    assert tree.levels == (('sky', 'car', 'bus'), ('sky', 'vehicle'))


def test_likely_mistakes_in_a_batch_are_named():
    scores, logits = HierarchyScores('cityscapes'), 3 * torch.randn(1, 19, 9, 12)
    labels = torch.randint(19, (1, 36, 48))
    with pytest.warns(UserWarning, match='sigmoid'):
        scores.update(logits.sigmoid(), labels)
    with pytest.raises(InputError, match='swapped'):
        scores.update(logits, labels.mT)
    for hierarchy in (11, ['road', 'car']):
        with pytest.raises(InputError, match=r'Hierarchy\.flat'):
            HierarchyScores(hierarchy)
