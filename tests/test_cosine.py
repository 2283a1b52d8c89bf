import json

import pytest
import torch
from torch.nn import functional

from mmseg_hyp import CosineClassifier, Predictor
from mmseg_hyp.checkpoints.reading import read_checkpoint
from mmseg_hyp.errors import InputError
from mmseg_hyp.studies.analysis.features import space_of
from tests.helpers import TINY, command, options, results_in


@pytest.mark.parametrize('trailing', [(), (3,), (3, 5)])
def test_logits_and_gradients_are_those_of_torchs_cosine_similarity(trailing):
    classifier = CosineClassifier(6, 4, scale=7).double()
    features = torch.randn(2, 6, *trailing, dtype=torch.float64, requires_grad=True)
    directions = classifier.directions.view(4, 6, *[1] * len(trailing))
    expected = classifier.scale * functional.cosine_similarity(features[:, None], directions, 2)
    logits, weights = classifier(features), torch.randn_like(expected)
    torch.testing.assert_close(logits, expected)
    inputs = [features, *classifier.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(logits, inputs, weights), torch.autograd.grad(expected, inputs, weights)
    )


def test_zero_features_and_mixed_precision_are_harmless(device):
    classifier, features = CosineClassifier(6, 4).to(device), torch.randn(2, 6, 3, device=device)
    features[0] = 0
    with torch.autocast(device, torch.bfloat16):
        logits = classifier(features.requires_grad_())
    logits.sum().backward()
    assert logits.equal(classifier(features)) and not logits[0].any()
    assert features.grad.isfinite().all()


@pytest.mark.parametrize('scale', [0, -1, float('nan'), 'ten'])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(InputError, match='scale must be a positive number'):
        CosineClassifier(6, 4, scale)


def test_distances_on_the_sphere_by_hand():
    classifier = CosineClassifier(2, 1)
    classifier.directions.data = torch.tensor([[0.0, -3.0]])
    space, point = space_of(classifier), torch.tensor([[3**0.5, 1.0]])
    assert space.distances(point, torch.tensor([[0, 5.0]])).rad2deg().item() == pytest.approx(60)
    assert space.to_planes(point).rad2deg().item() == pytest.approx(30)


def test_the_head_trains_calibrates_and_is_studied(streets, tmp_path, without_report):
    config = tmp_path / 'cosine.py'
    config.write_text(
        f'_base_ = {str(TINY)!r}\n'
        "_base_.model.decode_head.pop('margin')\n"
        "model = dict(decode_head=dict(type='CosineHead', scale=5))\n"
        'optim_wrapper = dict(offsets=None, normals=None)\n'
    )
    run, data, out = tmp_path / 'run', ['--data-root', streets], tmp_path / 'model.pth'
    assert (
        command('train', config, *data, '--work-dir', run, *options(train_cfg__max_iters=15)) == 0
    )
    assert read_checkpoint(run)['state_dict']['decode_head.conv_seg.scale'].item() != 5
    assert command('calibrate', config, run, *data, '--one-temperature', '--out', out) == 0
    temperature = read_checkpoint(out)['meta']['mmseg_hyp']['calibration']['temperature']
    features = torch.randn(1, 48, 2, 2)
    before, after = (Predictor(each, 'cpu').model.decode_head.conv_seg for each in (run, out))
    assert abs(temperature - 1) > 0.1
    torch.testing.assert_close(after(features), before(features) / temperature)

    assert command('test', config, out, *data, '--work-dir', tmp_path) == 0
    assert results_in(tmp_path)['domains']['cityscapes']['metrics']['L0/aAcc'] > 40
    assert command('analyze', 'embeddings', config, out, *data, '--out', tmp_path) == 0
    study = json.loads((tmp_path / 'embeddings.json').read_text())
    assert (study['space'], study['classes']['road']['norm']) == ('cosine', 1)
