import json
import re
import shlex
import shutil

import numpy as np
from PIL import Image

from mmseg_hyp import Predictor
from tests.backbones import save_model
from tests.helpers import REPOSITORY, command, options, results_in

#: A narrow head. The backbone is a tiny one with random weights, so nothing is downloaded.
NARROW = dict(model__decode_head__channels=16, model__decode_head__feature_channels=8)
TRAINING = dict(
    model__backbone__name='backbone',
    train_cfg__max_iters=60,
    train_dataloader__batch_sampler__total=4,
    optim_wrapper__optimizer__lr=0.01,
)


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / 'backbone')
    page, names = (REPOSITORY / 'docs/tutorial.md').read_text(), {}
    for language, block in re.findall(r'```(sh|python)\n(.*?)```', page, re.DOTALL):
        if language == 'python':
            exec(block, names)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            assert program == 'mmseg-hyp'
            settings = {**NARROW, **(TRAINING if arguments[0] == 'train' else {})}
            assert command(*arguments, *options(**settings) * arguments[1].endswith('.py')) == 0
            if arguments[0] == 'train':  # From here on, the checkpoint is enough.
                shutil.rmtree('backbone')

    results = results_in(tmp_path / 'run')
    domain = results['domains']['folder']
    assert domain['split'] == 'test'
    assert domain['metrics']['L1/aAcc'] > 90
    assert domain['backoff']['threshold'] == results['calibration']['threshold']
    assert results['calibration']['confidence'] == 90
    assert domain['backoff']['accuracy'] > 98
    assert 'Back-off, at every threshold' in (tmp_path / 'run/report.html').read_text()

    result, folder = names['result'], tmp_path / 'predictions/0_jpg'
    for level, key in enumerate(('classes', 'groups')):
        assert abs(names[key][0].max(0) - result.confidence[level]).max() < 1e-4
    assert np.array_equal(Image.open(folder / 'backoff_labels.png'), result.backoff)
    saved = json.loads((folder / 'prediction.json').read_text())['names']
    assert saved['L0'] == names['names']['L0'] == ['road', 'truck', 'bus', 'person']
    assert 'vehicle' in {saved['backoff'][node] for node in np.unique(result.backoff)}

    for height, width in ((45, 61), (331, 50)):  # These are no whole numbers of patches.
        image = np.asarray(Image.open('shapes/images/test/0.jpg').resize((width, height)))
        given = {'image': image.transpose(2, 0, 1)[None].astype(np.float32)}
        (confidence,) = names['session'].run(['confidence'], given)
        assert abs(confidence[0] - Predictor('model.pth')(image).confidence).max() < 5e-3
