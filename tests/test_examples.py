"""Each example for plain PyTorch must run, and learn."""

import importlib

import pytest
import torch

from mmseg_hyp import Calibrator, evaluate
from tests.folders import write_folder
from tests.helpers import REPOSITORY, results_in


@pytest.fixture
def fruit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / 'examples/plain_pytorch')
    monkeypatch.chdir(tmp_path)
    return write_folder(tmp_path / 'data', count=4)


def test_the_bare_loop(fruit, tmp_path):
    more = write_folder(tmp_path / 'more', count=12)  # The guarantee needs ten images.
    scores = importlib.import_module('bare_loop').main(more, epochs=10)
    assert scores['L0/mIoU'] > 70
    assert scores['L0/ECE'] < 10
    assert Calibrator.load(tmp_path / 'work_dirs/bare_loop/calibration.json').threshold is not None
    assert '<b>calibrated</b>' in (tmp_path / 'work_dirs/bare_loop/report.html').read_text()


@pytest.mark.filterwarnings('ignore:::lightning')
def test_lightning_logs_the_scores_of_evaluate(fruit, tmp_path):
    example = importlib.import_module('with_lightning')
    scores = example.main(fruit, epochs=15)
    assert scores['L0/mIoU'] > 70

    tree = example.Hierarchy.load(fruit / 'hierarchy.yaml')
    model = example.Segmenter.load_from_checkpoint(next(tmp_path.rglob('*.ckpt')), tree=tree)
    results = evaluate(model, f'own={fruit}', hssn=True)
    assert scores == pytest.approx(results['domains']['own']['metrics'], abs=0.05)


def test_transformers(fruit, tmp_path):
    from transformers import SegformerConfig, SegformerModel

    config = SegformerConfig(
        num_encoder_blocks=1,
        depths=[1],
        sr_ratios=[4],
        hidden_sizes=[8],
        patch_sizes=[7],
        strides=[4],
        num_attention_heads=[1],
        mlp_ratios=[1],
        decoder_hidden_size=16,
    )
    SegformerModel(config).save_pretrained(tmp_path / 'tiny')
    scores = importlib.import_module('with_transformers').main(fruit, 60, str(tmp_path / 'tiny'))
    assert scores['L0/mIoU'] > 70
    assert results_in(tmp_path / 'work_dirs/segformer')['name'] == 'SegFormer'


@pytest.fixture
def comparison(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / 'examples/regression')
    return importlib.import_module('compare')


def test_the_comparison_of_regressions(comparison):
    for scores in comparison.main('terrain', splits=1, steps=60).values():
        error, crps, _, coverage, _ = scores[0]
        assert crps <= error < 80  # The best constant is off by 130 m.
        assert 89 < coverage < 92


@pytest.mark.parametrize('logarithmic', [False, True])
def test_the_gaussian_baseline_is_scored_as_its_samples_are(comparison, logarithmic):
    method = comparison.Gaussian(torch.tensor([2.0, 5]), logarithmic)
    outputs, value = torch.tensor([[0.3, 0.1]]), torch.tensor([3.0])
    one, other = method.decode(0.3 + method.scale(outputs) * torch.randn(2, 200_000))
    expected = (one - value).abs().mean() - (one - other).abs().mean() / 2
    assert method.crps(outputs, value).item() == pytest.approx(expected.item(), 0.02)
