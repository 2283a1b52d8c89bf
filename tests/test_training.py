import subprocess
import sys
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
from mmengine.runner.checkpoint import CheckpointLoader
from mmseg.apis import inference_model, init_model
from PIL import Image

from mmseg_hyp import Predictor
from mmseg_hyp.config.final import apply_options
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.workflows.demo import run_demo
from tests.formats import write
from tests.helpers import (
    CLASSES,
    REPOSITORY,
    TINY,
    command,
    finish,
    free_port,
    options,
    results_in,
    run,
    start,
)

load = CheckpointLoader.load_checkpoint
STOCK_TOOLS = Path(mmseg.__file__).parent / '.mim/tools'


@pytest.mark.parametrize('method', ['flat_euc', 'flat_hyp', 'hssn'])
def test_smoke_trains_without_a_download_and_its_results_say_so(
    method, tmp_path, monkeypatch, capsys
):
    for split in ('train', 'val', 'test'):
        write('camvid', tmp_path / 'data/camvid', split)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr('huggingface_hub.hf_hub_download', None)
    config = f'configs/camvid/{method}_r18.py'
    assert command('train', config, '--smoke') == 0
    work_dir = tmp_path / f'work_dirs/{method}_r18'
    assert command('test', config, work_dir / 'smoke/iter_3.pth') == 0
    assert results_in(work_dir)['smoke']
    assert '(smoke run)' in capsys.readouterr().out
    flags = ['--work-dir', work_dir / 'smoke', *options(model__backbone__init_cfg=None)]
    assert command('train', config, *flags, '--resume') == 1
    assert 'cannot resume each other' in capsys.readouterr().err


def test_training_again_keeps_the_earlier_checkpoints_and_results(streets, tmp_path):
    def contents(folder):
        return {path.name: path.read_bytes() for path in folder.glob('[!.]*.*')}

    flags = ['--data-root', streets, '--work-dir', tmp_path]
    assert command('train', TINY, *flags, '--smoke') == 0
    assert command('test', TINY, tmp_path, *flags) == 0
    (tmp_path / 'iter_3.onnx').write_text('exported')
    first = contents(tmp_path)
    assert command('train', TINY, *flags, '--smoke') == 0
    assert [*map(contents, tmp_path.glob('before_*'))] == [first]
    assert contents(tmp_path).keys() == {'iter_3.pth', TINY.name}


def test_a_tree_that_only_the_test_evaluator_keeps_does_not_stop_a_training(streets, tmp_path):
    (tmp_path / 'halves.yaml').write_text(f'a: {CLASSES[:9]}\nb: {CLASSES[9:]}')
    trees = options(
        val_evaluator__hierarchy=tmp_path / 'halves.yaml', test_evaluator__hierarchy='voc'
    )
    flags = ['--data-root', streets, '--work-dir', tmp_path, '--smoke']
    assert command('train', TINY, *flags, *trees) == 0
    assert Predictor(tmp_path).hierarchy.levels[1] == ('a', 'b')


def test_two_nodes_train_the_same_model_as_one_node_with_two_ranks(
    plain, streets, tmp_path, monkeypatch
):
    # torchrun sets this only where ranks share a node, and rounding depends on the threads.
    monkeypatch.setenv('OMP_NUM_THREADS', '1')
    script = [REPOSITORY / 'tools/dist_train.sh', plain]
    flags = ['--data-root', streets, *options(randomness__seed=0), '--work-dir']
    output = run(*script, 2, *flags, tmp_path / 'one node')
    assert 'Global batch: 2 images, 1 on each of 2 rank(s)' in output
    port = free_port()
    nodes = [
        start(*script, 1, *flags, tmp_path / 'two', NNODES='2', NODE_RANK=rank, PORT=port)
        for rank in '01'
    ]
    for node in nodes:
        finish(node)
    states = [
        load(str(tmp_path / name / 'iter_6.pth'))['state_dict'] for name in ('one node', 'two')
    ]
    assert states[0]['decode_head.conv_seg.offsets'].any()
    torch.testing.assert_close(*states)


def test_mmsegmentations_own_scripts_and_api_run_our_configs(streets, tmp_path):
    roots = {
        f'{phase}_dataloader__dataset__data_root': 'streets' for phase in ('train', 'val', 'test')
    }
    (tmp_path / 'streets').symlink_to(streets)
    flags = ['--work-dir', tmp_path, *options(train_cfg__max_iters=2, **roots)]
    assert 'L1/cwECE' in run(sys.executable, STOCK_TOOLS / 'train.py', TINY, *flags, cwd=tmp_path)
    checkpoint, out = tmp_path / 'iter_2.pth', tmp_path / 'out'
    run(
        sys.executable,
        STOCK_TOOLS / 'test.py',
        TINY,
        checkpoint,
        '--out',
        out,
        *flags,
        cwd=tmp_path,
    )

    image = next(streets.glob('leftImg8bit/val/*/*.png'))
    prediction = inference_model(init_model(TINY, str(checkpoint), device='cpu'), str(image))
    assert np.array_equal(prediction.pred_sem_seg.data[0], Image.open(out / image.name))


def test_the_demo_learns_and_reports_on_shifted_scenes(tmp_path, capsys):
    run_demo(tmp_path, {'train_cfg.max_iters': 150})
    domains = results_in(tmp_path)['domains']
    assert list(domains) == ['synthetic clear', 'synthetic fog', 'synthetic night']
    clear, *shifted = (domain['metrics']['L0/aAcc'] for domain in domains.values())
    assert clear > max(70, *shifted)
    assert 'synthetic night' in capsys.readouterr().out
    assert 'data:image/png' in (tmp_path / 'report.html').read_text()


@pytest.mark.gpu
@pytest.mark.parametrize('method', ['flat_hyp', 'hssn'])
def test_the_papers_model_trains_through_nccl_with_amp(streets, tmp_path, method):
    config = REPOSITORY / f'configs/{method}_deeplabv3plus_r101.py'
    flags = ['--data-root', streets, '--work-dir', tmp_path, '--smoke', '--amp']
    launch = [sys.executable, '-m', 'torch.distributed.run', '--standalone']
    subprocess.run([*launch, REPOSITORY / 'tools/train.py', config, *flags], check=True)
    state = load(str(tmp_path / 'iter_3.pth'))['state_dict']
    assert all(tensor.isfinite().all() for tensor in state.values())


def test_the_manuals_config_trains_a_stock_model_on_unconverted_data(streets, tmp_path):
    page = (REPOSITORY / 'docs/models.md').read_text()
    (tmp_path / 'own.py').write_text(page.split('```')[1].removeprefix('python'))
    flags = ['--data-root', streets, '--work-dir', tmp_path / 'run', '--smoke']
    flags += options(
        model__backbone__base_channels=2,
        model__decode_head__in_channels=(8, 16, 32, 64),
        model__decode_head__channels=8,
        model__auxiliary_head__in_channels=32,
    )
    assert command('train', tmp_path / 'own.py', *flags) == 0
    assert 'decode_head.conv_seg.offsets' in load(str(tmp_path / 'run/iter_3.pth'))['state_dict']


def test_a_dataset_without_a_split_is_not_trained_on_its_reported_one():
    source = load_config('configs/camvid/flat_euc_r18.py')
    for phase in ('train', 'val'):
        source[f'{phase}_dataloader'].dataset.pop('split', None)
    config = apply_options(source, Options('train', source.filename))
    assert config.train_dataloader.dataset.split == 'train'
    assert config.val_dataloader.dataset.split == 'val'


def test_weights_of_which_none_fits_do_not_start_a_training(streets, tmp_path, capsys):
    torch.save({'model': {'weight': torch.ones(1)}}, tmp_path / 'iter_1.pth')
    flags = ['--data-root', streets, '--work-dir', tmp_path / 'run', *options(load_from=tmp_path)]
    assert command('train', TINY, *flags) == 1
    assert "none of this model's weights" in capsys.readouterr().err


def test_a_head_with_too_few_classes_is_refused(streets, tmp_path, capsys):
    flags = ['--data-root', streets, '--work-dir', tmp_path]
    assert command('train', TINY, *flags, *options(model__decode_head__num_classes=5)) == 1
    assert 'num_classes is 5' in capsys.readouterr().err


def test_a_refused_run_leaves_the_saved_config(streets, tmp_path):
    flags = [TINY, '--data-root', streets, '--work-dir', tmp_path, '--smoke']
    assert command('train', *flags) == 0
    saved = (tmp_path / TINY.name).read_text()
    assert command('train', *flags, '--resume', *options(model__decode_head__channels=8)) == 1
    assert (tmp_path / TINY.name).read_text() == saved
    assert command('train', *flags, *options(model__decode_head__channels=8)) == 0
    assert [path.read_text() for path in tmp_path.glob('before_*/*.py')] == [saved]
