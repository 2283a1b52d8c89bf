import collections
import math

import pytest
import torch

from mmseg_hyp.hierarchy import Hierarchy, level_probabilities, path_scores
from tests.helpers import CLASSES

UNEVEN = {'thing': {'vehicle': ['car', 'bus'], 'human': ['person']}, 'stuff': ['sky', 'road']}


def load(tmp_path, content):
    path = tmp_path / 'tree.yaml'
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Hierarchy.load(path)


def test_cityscapes_preset_has_the_devkits_categories():
    tree = Hierarchy.load('cityscapes')
    assert list(tree.classes) == CLASSES
    assert tree.levels[1] == ('flat', 'construction', 'object', 'nature', 'sky', 'human', 'vehicle')
    assert tree.ancestors[1] == (0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 5, 6, 6, 6, 6, 6, 6)


def test_a_shallow_leaf_stands_for_itself():
    assert Hierarchy.load(UNEVEN).levels[1:] == (
        ('vehicle', 'human', 'sky', 'road'),
        ('thing', 'stuff'),
    )


def test_leaves_take_the_datasets_order_and_spelling():
    tree = Hierarchy.load({'b': ['Traffic_Light', 'car'], 'a': ['sky']})
    tree = tree.for_classes(['car', 'sky', 'traffic light'])
    assert tree.levels == (('car', 'sky', 'traffic light'), ('b', 'a'))
    assert tree.ancestors[1] == (0, 1, 0)


@pytest.mark.parametrize(
    ('tree', 'message'),
    [
        ({'a': ['car']}, "'bus' is missing"),
        ({'a': ['car', 'bus', 'boat']}, "unknown class 'boat'"),
        ({'a': ['car', 'buss']}, "did you mean 'bus'"),
        ({'a': ['car', 'bus'], 'b': ['Car']}, "'Car' is repeated"),
    ],
)
def test_a_wrong_class_is_named(tree, message):
    with pytest.raises(ValueError, match=message):
        Hierarchy.load(tree).for_classes(['car', 'bus'])


@pytest.mark.parametrize(
    'content',
    [
        'a: [no, on]\nb: [1]\n',
        '\ufeffa:\r\n  - no\r\n  - "on"\r\n\r\n# note\r\nb: 1\r\n',
        'a: [no, on]\nb: [1]\n'.encode('utf-16'),
        '{"a": ["no", "on"], "b": [1]}',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert load(tmp_path, content).levels == (('no', 'on', '1'), ('a', 'b'))


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        ('', 'expected lines'),
        ('a: [car', 'not valid YAML'),
        ('a: [car]\na: [bus]', "line 2: 'a' is repeated"),
        ('a: []', "'a' has no classes"),
        ('a: &x [car, *x]', 'alias'),
        ('a: ' + '[' * 5000 + ']' * 5000, 'deeper'),
    ],
)
def test_bad_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f'tree.yaml.*{message}'):
        load(tmp_path, content)


def test_a_missing_file_lists_the_presets():
    with pytest.raises(FileNotFoundError, match='cityscapes'):
        Hierarchy.load('citiscapes')


def test_shuffle_keeps_the_group_sizes_and_follows_its_seed(tmp_path):
    tree = Hierarchy.load('cityscapes')
    shuffled = tree.shuffled(1)
    assert shuffled == tree.shuffled(1) != tree.shuffled(2)
    assert shuffled.classes == tree.classes
    assert shuffled.ancestors != tree.ancestors
    sizes = [collections.Counter(branch[0] for branch in t.branches) for t in (tree, shuffled)]
    assert sizes[0] == sizes[1]
    shuffled.save(tmp_path / 'tree.yaml')
    assert Hierarchy.load(tmp_path / 'tree.yaml').for_classes(CLASSES) == shuffled


def test_parents_sum_their_leaves():
    levels = level_probabilities(torch.tensor([0.1, 0.2, 0.3, 0.15, 0.25]), Hierarchy.load(UNEVEN))
    assert levels[1].tolist() == pytest.approx([0.3, 0.3, 0.15, 0.25])
    assert levels[2].tolist() == pytest.approx([0.6, 0.4])


def test_path_scores_by_hand():
    tree = Hierarchy.load({'a': ['x', 'y'], 'b': ['z']})
    logits = torch.tensor([math.log(share) for share in (0.1, 0.2, 0.3, 0.35, 0.05)])
    leaves, parents = path_scores(logits, tree)
    assert leaves.tolist() == pytest.approx([0.45, 0.55, 0.35])
    assert parents.tolist() == pytest.approx([0.65, 0.35])


def test_a_vocabulary_that_repeats_a_name_gets_a_tree_without_groups():
    assert Hierarchy.guess(['door', 'Door', 'sky']).levels == (('door (0)', 'Door (1)', 'sky (2)'),)
