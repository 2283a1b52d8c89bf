import json
import re
import shlex

import numpy as np
from PIL import Image

from tests.helpers import REPOSITORY, command, options, results_in

#: No download, and a narrow network for few steps.
QUICK = options(
    model__backbone__init_cfg=None,
    model__backbone__stem_channels=8,
    model__backbone__base_channels=8,
    model__decode_head__in_channels='(8,16,32,64)',
    model__decode_head__channels=16,
    train_cfg__max_iters=60,
    optim_wrapper__optimizer__lr=0.005,
)


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (REPOSITORY / 'docs/tutorial.md').read_text(), {}
    for language, block in re.findall(r'```(sh|python)\n(.*?)```', page, re.DOTALL):
        if language == 'python':
            exec(block, names)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            assert program == 'mmseg-hyp'
            assert command(*arguments, *QUICK * arguments[1].endswith('.py')) == 0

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
