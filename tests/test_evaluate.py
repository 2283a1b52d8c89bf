"""``evaluate`` must score any function as ``test`` scores a checkpoint, and leave no trace."""

import multiprocessing
import random

import cv2
import numpy as np
import pytest
import torch
from mmengine.logging import MMLogger
from torch import nn
from torch.nn import functional

from mmseg_hyp import Hierarchy, HierarchyScores, evaluate
from mmseg_hyp.errors import InputError
from tests.folders import ids, photo, save, write_folder
from tests.helpers import CLASSES, command, results_in

pytestmark = pytest.mark.usefixtures('without_report')
FRUIT = ['background', 'apple', 'pear']
TREE = {'rest': ['background'], 'fruit': ['apple', 'pear']}


@pytest.fixture(scope='module')
def fruit(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp('fruit'))


def by_colour(images):
    """Coarse logits for ``photo``: apples are red and pears are green."""
    red, green, _ = functional.avg_pool2d(images, 5, 4, 2).unbind(1)
    return torch.stack([torch.full_like(red, 110), red, green], 1) / 40


def scores_of(model, domain, **settings):
    (entry,) = evaluate(model, domain, **settings)['domains'].values()
    return entry['metrics']


def expected_scores(model, tree=TREE, **settings):
    """Score the val split of ``fruit`` in a plain loop."""
    scores = HierarchyScores(tree, FRUIT, **settings)
    for labels in map(ids, range(100, 103)):
        images = torch.from_numpy(photo(labels)).permute(2, 0, 1)[None].float()
        scores.update(model(images), torch.from_numpy(labels)[None])
    return defined(scores.compute())


def defined(scores):
    """Results leave out the scores that ``HierarchyScores`` gives as NaN."""
    values = {key: float(value) for key, value in scores.items() if not value.isnan()}
    return pytest.approx(values, abs=1e-3)


def test_several_domains_are_scored_quietly_and_reported(fruit, tmp_path, capfd):
    # The second folder gives the classes other ids.
    night = write_folder(
        tmp_path / 'night',
        mask=lambda labels, path: save(2 - labels, path.with_suffix('.png')),
        tree='fruit: [pear, apple]\nrest: [background]\n',
    )
    results = evaluate(
        by_colour, [f'day={fruit}', f'night={night}'], tmp_path / 'out', name='a/b.1'
    )
    assert capfd.readouterr().out == ''
    assert results == results_in(tmp_path / 'out')
    for domain in ('day', 'night'):
        assert results['domains'][domain]['metrics'] == expected_scores(by_colour)
    assert 50 < results['domains']['day']['metrics']['L0/mIoU'] < 99
    assert command('report', tmp_path / 'out', '--out', tmp_path) == 0
    assert '<b>a/b.1</b>' in (tmp_path / 'report.html').read_text()


def test_outputs_are_matched_with_classes_by_name(fruit):
    def rotated(images):
        return by_colour(images)[:, [2, 0, 1]]

    found = scores_of(rotated, f'a={fruit}', classes=['Pear', 'background', 'apple'])
    assert found == expected_scores(by_colour)
    assert scores_of(rotated, f'a={fruit}')['L0/mIoU'] < 10


def test_the_hierarchy_regroups_the_classes_and_does_not_reorder_the_outputs(fruit, caplog):
    tree = {'green': ['pear'], 'other': ['background', 'apple']}
    assert scores_of(by_colour, f'a={fruit}', hierarchy=tree) == expected_scores(by_colour, tree)
    assert 'taken to be in the order of a' in caplog.text


def test_the_classes_give_the_ids_of_a_folder_that_names_none(tmp_path):
    root = write_folder(tmp_path, tree=None)
    tree = {'fruit': ['pear', 'apple'], 'rest': ['background']}
    found = scores_of(by_colour, f'a={root}', hierarchy=tree, classes=FRUIT)
    assert found == expected_scores(by_colour)


def test_the_groups_of_an_hssn_model_follow_its_own_class_order(fruit):
    def nodes(images):  # background, apple, pear, rest, fruit
        logits = by_colour(images)
        return torch.cat([logits, logits[:, :1], 0.8 * logits[:, 1:].amax(1, keepdim=True)], 1)

    def reordered(images):
        return nodes(images)[:, [2, 0, 1, 4, 3]]

    found = scores_of(reordered, f'a={fruit}', classes=['pear', 'background', 'apple'], hssn=True)
    assert found == expected_scores(nodes, hssn=True)


def test_a_folder_may_lack_some_of_the_models_classes(fruit):
    def with_plum(images):
        logits = by_colour(images)
        return torch.cat([torch.full_like(logits[:, :1], -99), logits], 1)

    tree = {'rest': ['background'], 'fruit': ['apple', 'pear', 'plum']}
    found = scores_of(with_plum, f'a={fruit}', hierarchy=tree, classes=['plum', *FRUIT])
    assert found == expected_scores(by_colour)


def test_a_model_may_lack_the_classes_that_a_domain_never_labels(tmp_path):
    camvid = ['sky', 'building', 'pole', 'road', 'sidewalk', 'vegetation', 'traffic sign', 'fence']
    camvid += ['car', 'person', 'rider']
    labels = ids(0, 11)
    save(np.dstack([labels] * 3), tmp_path / 'test/a.png')
    save(labels, tmp_path / 'testannot/a.png')

    def model(images):
        return 9.0 * functional.one_hot(images[:, 0].long(), 11).movedim(3, 1)

    scores = scores_of(model, f'camvid={tmp_path}', classes=camvid)
    assert scores['L0/mIoU'] == scores['L1/mIoU'] == 100
    assert scores['L0/ECE'] == pytest.approx(100 * 10 / (np.exp(9) + 10), abs=1e-3)
    with pytest.raises(InputError, match="the model has no output for 'rider'"):
        evaluate(model, f'camvid={tmp_path}', classes=camvid[:-1])


def test_a_folder_and_a_published_dataset_share_a_model_in_any_order(streets, tmp_path):
    root = write_folder(tmp_path, tree=None)
    Hierarchy.load('cityscapes').for_classes(CLASSES[::-1]).save(root / 'hierarchy.yaml')
    model = nn.Conv2d(3, 19, 4, 4)
    domains = [f'a={root}', f'cityscapes={streets}']
    both = evaluate(lambda images: model(images).flip(1), domains)['domains']
    assert both['cityscapes']['metrics'] == scores_of(model, domains[1])


def test_padding_is_cropped_off_the_logits(fruit):
    def per_pixel(images):
        return images[:, [2, 0, 1]] / 99 + torch.tensor([1, 0, 0]).view(3, 1, 1)

    def strict(images):
        assert images.shape[2:] == (50, 75)
        return per_pixel(images)

    assert scores_of(strict, f'a={fruit}', size_divisor=25) == expected_scores(per_pixel)


def test_corners_can_be_aligned(fruit):
    found = scores_of(by_colour, f'a={fruit}', align_corners=True)
    assert found == expected_scores(by_colour, align_corners=True)
    assert found != expected_scores(by_colour)


class Recording(nn.Module):
    def __init__(self, fails=False):
        super().__init__()
        self.frozen, self.classifier = nn.BatchNorm2d(3).eval(), nn.Conv2d(3, 3, 1)
        self.fails, self.seen = fails, set()

    def forward(self, images):
        logits = self.classifier(images)
        self.seen.add((self.classifier.training, logits.requires_grad, logits.dtype))
        if self.fails:
            raise KeyError('from the model')
        return logits + torch.rand(()) + random.random() + np.random.rand()


def program_state(model):
    return (
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        [part.training for part in model.modules()],
        multiprocessing.get_start_method(allow_none=True),
        cv2.getNumThreads(),
        torch.backends.cudnn.benchmark,
        MMLogger.get_current_instance(),
    )


def test_a_training_goes_on_as_if_nothing_had_happened(fruit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.backends.cudnn, 'benchmark', False)
    model, failing = Recording(), Recording(fails=True)
    before = program_state(model)
    evaluate(model, f'a={fruit}')
    evaluate(model.forward, f'a={fruit}', amp=True, num_workers=1)
    with pytest.raises(KeyError, match='from the model'):
        evaluate(failing, f'a={fruit}')
    assert program_state(model) == program_state(failing) == before
    assert model.seen == {(False, False, torch.float32), (False, False, torch.bfloat16)}
    assert not list(tmp_path.iterdir())


def test_an_interrupted_test_of_another_model_is_not_kept(fruit, tmp_path):
    domains, calls = [f'a={fruit}', f'b={fruit}'], iter(range(3))

    def interrupted(images):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return -by_colour(images)

    with pytest.raises(KeyboardInterrupt):
        evaluate(interrupted, domains, tmp_path)
    assert results_in(tmp_path)['pending'] == ['b']
    results = evaluate(by_colour, domains, tmp_path)
    assert results['domains']['a']['metrics'] == expected_scores(by_colour)


@pytest.mark.parametrize(
    ('model', 'settings', 'message'),
    [
        ('model.pth', {}, 'model is of type str.*run the test command'),
        (by_colour, dict(domains=[]), 'domains takes strings'),
        (by_colour, dict(domains=[(torch.zeros(1), 0)]), 'use HierarchyScores'),
        (by_colour, dict(classes='apple'), 'classes takes a list'),
        (by_colour, dict(classes=['background', 'apple', 'peer']), "a has no class 'peer'"),
        (by_colour, dict(size_divisor=0), 'such as 32; got 0'),
        (by_colour, dict(hssn=True), r'needs \(N, 5, ...\)'),
        (lambda x: by_colour(x).softmax(1), {}, r'0\.png: logits holds probabilities'),
        (lambda x: by_colour(x).argmax(1), {}, 'not their argmax'),
        (lambda x: by_colour(x)[:, :2], {}, 'classes=.*give it 3 outputs'),
        (lambda x: by_colour(x).mean((2, 3)), {}, r'return \(N, K, h, w\)'),
        (lambda x: {'out': x}, {}, 'logits is of type dict'),
        (lambda x: functional.pad(x, (0, 0, 0, 16)), {}, 'Crop any padding'),
        (lambda x: x * torch.nan, {}, 'NaN'),
    ],
)
def test_a_mistake_is_named_with_its_fix(fruit, model, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(model, **{'domains': f'a={fruit}', **settings})


@pytest.mark.parametrize('hssn', [False, True])
def test_a_model_with_camvids_11_classes_is_scored_under_its_own_tree(hssn, tmp_path):
    tree = {
        'above': ['sky'],
        'built': ['building', 'pole', 'traffic sign', 'fence'],
        'ground': ['road', 'sidewalk', 'vegetation'],
        'moving': ['car', 'person', 'rider'],
    }
    names = 'sky,building,pole,road,sidewalk,vegetation,traffic sign,fence,car,person,rider'
    classes, random_ids = names.split(','), np.random.default_rng(0).integers
    labels, image = random_ids(12, size=(24, 32), dtype='u1'), random_ids(256, size=(24, 32, 3))
    save(image.astype('u1'), tmp_path / 'test/a.png')
    save(labels, tmp_path / 'testannot/a.png')
    logits = 2 * torch.randn(1, 15 if hssn else 11, 6, 8)
    scores = HierarchyScores(tree, classes, hssn=hssn, ignore_index=11)
    scores.update(logits, torch.from_numpy(labels)[None])

    settings = dict(classes=classes, hierarchy=tree, hssn=hssn)
    found = scores_of(lambda images: logits, f'camvid={tmp_path}', **settings)
    assert found == defined(scores.compute())


def test_a_wrong_class_order_gets_a_note(fruit):
    results = evaluate(lambda images: by_colour(images)[:, [2, 0, 1]], f'a={fruit}')
    assert 'always answering background' in results['domains']['a']['notes'][-1]
    assert 'always answering' not in str(evaluate(by_colour, f'a={fruit}'))
