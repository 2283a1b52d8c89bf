import math

import pytest
import torch
from torch.nn import functional

from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.models import hssn_losses as losses

CITYSCAPES = Hierarchy.load('cityscapes')
DEEP = Hierarchy.load({'p': {'a': ['x', 'y'], 'b': ['z']}, 'q': ['v', 'w']}).for_classes('vxzwy')


def slow_tree_min(logits, labels, tree, gamma):
    """The definition, one pixel and one node at a time."""
    starts = [sum(tree.sizes[:level]) for level in range(len(tree.sizes))]
    paths = [
        [start + row[leaf] for start, row in zip(starts, tree.ancestors, strict=True)]
        for leaf in range(tree.sizes[0])
    ]
    costs = []
    for scores, label in zip(
        logits.movedim(1, -1).flatten(0, 2).sigmoid(), labels.flatten(), strict=True
    ):
        if label == 255:
            continue
        cost = 0
        for level, (start, size) in enumerate(zip(starts, tree.sizes, strict=True)):
            for node in range(start, start + size):
                if node in paths[label]:
                    right = scores[paths[label][level:]].min()
                else:
                    below = {n for path in paths if node in path for n in path[: level + 1]}
                    right = 1 - scores[list(below)].max()
                cost = cost - (1 - right) ** gamma * right.log() / size
        costs.append(cost)
    return torch.stack(costs).mean()


@pytest.mark.parametrize(
    ('slope', 'gamma', 'expected'),
    [(0, 0, 6.9315), (0, 2, 1.7329), (1, 0, 11.8060), (1, 2, 7.7058)],
)
def test_tree_min_known_values(slope, gamma, expected):
    logits = (slope * (torch.arange(26.0) - 13) / 5).view(1, 26, 1, 1)
    loss = losses.tree_min_loss(logits, torch.tensor([[[3]]]), CITYSCAPES, gamma)
    assert 5 * loss.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize('tree', [CITYSCAPES, DEEP])
@pytest.mark.parametrize('gamma', [0, 2])
def test_tree_min_matches_its_definition(device, tree, gamma):
    logits = torch.randn(2, sum(tree.sizes), 3, 3, dtype=torch.float64, requires_grad=True)
    labels = torch.randint(tree.sizes[0], (2, 3, 3))
    labels[0, 1] = 255
    ours = losses.tree_min_loss(logits.to(device), labels.to(device), tree, gamma).cpu()
    slow = slow_tree_min(logits, labels, tree, gamma)
    torch.testing.assert_close(ours, slow)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, slow)))


def test_parent_cross_entropy_by_hand():
    tree = Hierarchy.load({'a': ['x', 'y'], 'b': ['z']})
    logits = torch.tensor([9, 9, 9, math.log(3), 0]).view(1, 5, 1, 1).expand(1, 5, 1, 3)
    loss = losses.parent_cross_entropy(logits, torch.tensor([[[1, 2, 255]]]), tree)
    assert loss.item() == pytest.approx(-(math.log(0.75) + math.log(0.25)) / 3)


@pytest.mark.parametrize('loss', [losses.tree_min_loss, losses.parent_cross_entropy])
def test_void_pixels_get_no_gradient_and_labels_stay(loss):
    logits = torch.randn(1, 26, 1, 2, requires_grad=True)
    labels = torch.tensor([[[4, 255]]])
    loss(logits, labels, CITYSCAPES).backward()
    assert logits.grad[..., 0].any()
    assert not logits.grad[..., 1].any()
    assert labels.tolist() == [[[4, 255]]]
    assert loss(logits, torch.full_like(labels, 255), CITYSCAPES) == 0


def test_triples_are_a_class_its_siblings_and_strangers(device):
    # road x 300, sidewalk x 7, sky x 50 (no siblings), car x 40 (siblings absent), void
    labels = torch.tensor([0] * 300 + [1] * 7 + [10] * 50 + [13] * 40 + [255] * 99)
    labels = labels[torch.randperm(len(labels))].to(device)
    pixels, used = losses.draw_triplets(labels, losses.triplet_roles(CITYSCAPES).to(device))
    assert used.sum(1).tolist() == [7, 7] + [0] * 17
    for anchor in (0, 1):
        drawn = [set(labels[role[anchor]].tolist()) for role in pixels]
        assert drawn == [{anchor}, {1 - anchor}, {10, 13}]


def test_triplet_loss_matches_torchs():
    embeddings, labels = torch.randn(2, 8, 9, 11), torch.randint(5, (2, 9, 11))
    pixels, used = losses.draw_triplets(labels, losses.triplet_roles(DEEP))
    vectors = embeddings.movedim(1, -1).reshape(-1, 8)
    expected = [
        functional.triplet_margin_with_distance_loss(
            *vectors[pixels[:, leaf, used[leaf]]],
            distance_function=lambda a, b: 1 - functional.cosine_similarity(a, b),
            margin=0.6,
        )
        for leaf in range(5)
    ]
    loss = losses.triplet_loss(embeddings, pixels, used)
    torch.testing.assert_close(loss, torch.stack(expected).mean())


def test_a_batch_without_triples_costs_nothing_but_stays_in_the_graph():
    embeddings = torch.randn(1, 8, 3, 3, requires_grad=True)
    triples = losses.draw_triplets(torch.full((1, 3, 3), 255), losses.triplet_roles(CITYSCAPES))
    loss = losses.triplet_loss(embeddings, *triples)
    loss.backward()
    assert loss == 0
    assert not embeddings.grad.any()
