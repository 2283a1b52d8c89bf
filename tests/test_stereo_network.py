"""The small stereo network and its augmentation, against slow loops and hand-worked cases."""

import itertools

import cv2
import numpy as np
import pytest
import torch
from mmseg.registry import MODELS

from mmseg_hyp.config.loading import load_config
from mmseg_hyp.engine.speed import prepare_for_inference
from mmseg_hyp.ops.resizing import Resize
from mmseg_hyp.tasks.stereo.augmentation import AugmentPair
from mmseg_hyp.tasks.stereo.census import CensusFeatures, match_cells
from mmseg_hyp.tasks.stereo.losses import at_pixels, draw_pixels
from mmseg_hyp.tasks.stereo.propagation import Propagation, check_against_right
from mmseg_hyp.tasks.stereo.scenes import generate_pair
from mmseg_hyp.tasks.stereo.upsampling import GuidedUpsampling


def small_network():
    settings = load_config('configs/stereo/middlebury.py').model
    settings.head.max_disparity = 48
    return MODELS.build(settings)


def batch_of(seeds, size, device='cpu'):
    views, truth = zip(*(generate_pair([seed], size, 40) for seed in seeds), strict=True)
    inputs = torch.from_numpy(np.stack(views)).movedim(4, 2)
    return inputs.to(device), torch.from_numpy(np.stack(truth)).to(device)


def test_the_matches_equal_a_loop_over_cells_and_disparities(device, monkeypatch):
    monkeypatch.setattr('mmseg_hyp.ops.chunks._CPU_CHUNK', 100)
    left, right = CensusFeatures()(torch.randn(2, 3, 8, 20, dtype=torch.float64))
    census, colour = (
        found[0].flatten(2).cpu()
        for found in match_cells(left[None].to(device), right[None].to(device), 3)
    )
    for row, cell, disparity in itertools.product(range(2), range(5), range(12)):
        rows, start = slice(4 * row, 4 * row + 4), 4 * cell - disparity
        expected = [0, 0]
        if start >= 0:
            one, other = left[:, rows, 4 * cell : 4 * cell + 4], right[:, rows, start : start + 4]
            norms = (one[3:].square().sum() + 8) * (other[3:].square().sum() + 8)
            expected = [
                2 * (one[3:] * other[3:]).sum() / norms.sqrt(),
                1 - (1 + 4 * (one[:3] - other[:3]).square().sum()).log() / 3,
            ]
        found = [census[row, cell, disparity].item(), colour[row, cell, disparity].item()]
        assert found == pytest.approx([float(value) for value in expected])


def test_propagation_fills_a_cell_from_its_own_side_of_an_edge():
    volume = torch.tensor([1.0, 1, 9, 5, 5]).view(1, 1, 5, 1)
    weights = torch.tensor([1.0, 1, 0, 1, 1]).view(1, 1, 5, 1)
    propagation, guide = Propagation(2, reach=30), torch.zeros(1, 2, 1, 5)
    for edge, expected in ((2, [1, 1, 5, 5, 5]), (3, [1, 1, 1, 5, 5])):
        contrasts = torch.zeros(1, 2, 1, 5)
        contrasts[0, 0, 0, edge] = 20
        for average in propagation(volume, weights, guide, contrasts):
            assert average.flatten().tolist() == pytest.approx(expected, abs=0.01)


def test_the_left_right_check_finds_an_occluded_cell():
    # Cells 1 and 3 both match the right view's cell 1, which prefers the nearer cell 3.
    scores = torch.zeros(1, 1, 5, 3)
    scores[0, 0, range(5), [0, 0, 0, 2, 0]] = torch.tensor([30.0, 15, 30, 30, 30])
    _, mutual, farther, nearer = (part[0, 0].round() for part in check_against_right(scores))
    assert mutual.sum(1).tolist() == [1, 0, 1, 1, 1]
    assert nearer.nonzero().tolist() == [[1, 0], [2, 1]]
    assert farther.nonzero().tolist() == [[1, 1], [2, 2], [3, 1], [4, 2]]


def test_upsampling_moves_a_step_to_the_images_edge():
    image, scores = torch.zeros(1, 3, 8, 20), torch.zeros(1, 2, 5, 1)
    image[..., 10:] = 3  # in the middle of the third cell
    scores[0, :, 2], scores[0, :, 3:] = 0.5, 1
    upsampling = GuidedUpsampling(2)
    torch.nn.init.ones_(upsampling.colour_weight[0].bias)
    found, _ = upsampling(scores, scores, image, torch.zeros(1, 2, 2, 5))
    assert found[0, 1, :, 0].tolist() == pytest.approx([0] * 5 + [1] * 5, abs=0.01)


def test_drawn_pixels_are_valid_and_have_the_values_of_the_resized_map():
    maps, resize = torch.randn(2, 3, 4, 8), Resize((16, 32), padding=(0, 5, 3, 0))
    valid = torch.rand(2, 13, 27) < 0.3
    pixels = draw_pixels(valid, 40)
    assert valid.flatten(1).gather(1, pixels).all()
    assert all(len(set(row)) == 40 for row in pixels.tolist())
    expected = resize.whole(maps).flatten(2).gather(2, pixels.unsqueeze(1).expand(-1, 3, -1))
    torch.testing.assert_close(at_pixels(maps, pixels, resize).squeeze(2), expected)


def test_augmented_views_agree_best_at_the_augmented_disparities():
    augmentation, mismatches = AugmentPair((48, 160), max_disparity=64), []
    wall = cv2.resize(
        np.random.default_rng(0).integers(256, size=(10, 55, 3), dtype='B'), (220, 80)
    )
    for seed in range(30):
        views, truth = np.stack([wall[:, :200], wall[:, 20:]]), np.full((80, 200), 20, 'f')
        (left, right), truth = augmentation.rearrange(np.random.default_rng(seed), views, truth)
        rows, columns = np.indices(truth.shape, np.float32)
        visible = columns - truth > 1
        warped = (
            cv2.remap(right, columns - truth + e, rows, cv2.INTER_LINEAR) for e in (-0.5, 0, 0.5)
        )
        mismatches.append([np.median(abs(one - left)[visible]) for one in warped])
    lower, exact, higher = np.mean(mismatches, 0)
    assert exact < 0.5 * min(lower, higher)


@pytest.mark.parametrize('size', [(5, 9), (300, 40)])
def test_a_small_or_unlabelled_pair_is_augmented_to_the_crops_size(size):
    pair = {'views': np.zeros((2, *size, 3), np.uint8), 'truth': np.full(size, np.nan, 'f')}
    for _ in range(10):
        found = AugmentPair((32, 64))(pair)
        assert (found['views'].shape, found['truth'].shape) == ((2, 32, 64, 3), (32, 64))


def test_a_few_steps_teach_it_most_pixels_of_new_scenes(device):
    model = small_network().to(device)
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for step in range(25):
        inputs, truth = batch_of([2 * step, 2 * step + 1], (32, 128), device)
        optimiser.zero_grad()
        sum(model(inputs, {'truth': truth}, 'loss').values()).backward()
        optimiser.step()
    inputs, truth = batch_of(range(100, 104), (53, 250), device)
    with torch.no_grad():
        expected = model.eval()(inputs)[-1]
        prepare_for_inference(model)
        torch.testing.assert_close(model(inputs)[-1], expected, atol=0.02, rtol=0.01)
        found = [one['distributions'].maps()['disparity'] for one in model(inputs, mode='predict')]
    assert ((torch.stack(found) - truth).abs() < 3).float().mean() > 0.8


def test_it_trains_under_mixed_precision(device):
    model, (inputs, truth) = small_network().to(device), batch_of([0, 1], (16, 64), device)
    model.head.sampled_pixels = None
    expected = sum(model(inputs, {'truth': truth}, 'loss').values())
    with torch.autocast(device, torch.bfloat16):
        loss = sum(model(inputs, {'truth': truth}, 'loss').values())
    torch.testing.assert_close(loss, expected, rtol=0.03, atol=0)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(loss, [*model.parameters()]))
