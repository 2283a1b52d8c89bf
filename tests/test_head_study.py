"""The study of heads: its schedule, its statistics, and a smoke run on all six datasets."""

import csv
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from mmseg_hyp import GyroplaneClassifier, Hierarchy
from mmseg_hyp.errors import InputError
from mmseg_hyp.reporting.comparison import Difference
from mmseg_hyp.reporting.stored_bootstrap import encode
from mmseg_hyp.studies.heads import claims
from mmseg_hyp.studies.heads.design import DESIGNS, HEADS, Design, Domain
from mmseg_hyp.studies.heads.embeddings import EmbeddingMeasures
from mmseg_hyp.studies.heads.frames import find_frames
from mmseg_hyp.studies.heads.off_cap import OffCapClassifier
from mmseg_hyp.studies.heads.outcome import Outcome
from mmseg_hyp.studies.heads.schedule import TRIAL_FILE, read_progress
from mmseg_hyp.studies.heads.scoring import Scorer
from mmseg_hyp.utils.files import write_text
from tests import formats
from tests.backbones import save_model
from tests.helpers import TINY, command, real, results_in

CAMVID = DESIGNS['camvid']
BEST_RATES = {'euclidean': 0.0075, 'hyperbolic': 0.48, 'paper': 0.12}


def simulate(work_dir, entry=lambda run: {}):
    """Do all jobs with made-up scores, which peak at ``BEST_RATES``. Return them in order."""
    done = []
    while jobs := read_progress(CAMVID, work_dir).jobs:
        run, file = job = jobs[0]
        if file == TRIAL_FILE:
            distance = abs(math.log(run.rate / BEST_RATES.get(run.head, 0.03)))
            content = 60 + (run.head == 'paper') - distance
        else:
            content = {**run._asdict(), 'domains': {'dusk': entry(run)}}
        write_text(job.path(work_dir), json.dumps(content))
        done.append(job)
    return done


def test_every_head_gets_as_many_trials_and_seeds_finish_in_turn(tmp_path):
    done, progress = simulate(tmp_path), read_progress(CAMVID, tmp_path)
    for head in set(HEADS) - {'shuffled'}:
        rates = sorted(progress.trials['dinov2', head])
        chosen = {record['rate'] for record in progress.records['dinov2', head]}
        assert len(rates) == 4 and chosen == {BEST_RATES.get(head, 0.03)}
        assert rates[0] < chosen.pop() < rates[-1]
    resnet = {head: seeds for (on, head), seeds in progress.records.items() if on == 'resnet'}
    assert list(resnet) == ['euclidean', 'cosine', 'paper']
    assert [(each['seed'], each['rate']) for each in resnet['paper']] == [
        (n, 0.12) for n in range(3)
    ]
    seeds = [job.run.seed for job in done if job.file != TRIAL_FILE]
    assert seeds == sorted(seeds) and len(seeds) == 7 * 5 + 3 * 3


def test_an_interval_is_welchs_over_seeds_and_widens_by_what_images_do_not_share(tmp_path):
    random = np.random.default_rng(0)
    shared, own = random.normal(0, 9, 200), np.resize([2.0, -2.0], 200)

    def entry(run):
        value = random.normal(50, 1)
        noise = encode(shared + own * (run.head == 'hssn'))
        bootstrap = {'effective_blocks': 6, 'deviations': {'resampled': noise}}
        return {'metrics': {'resampled': value, 'plain': value}, 'bootstrap': bootstrap}

    simulate(tmp_path, entry)
    outcome = Outcome(CAMVID, tmp_path)
    values = [outcome.values('dinov2', head, 'dusk', 'plain') for head in ('cosine', 'euclidean')]
    expected = stats.ttest_ind(*values, equal_var=False).confidence_interval()
    for key in ('plain', 'resampled'):
        found = outcome.difference('dinov2', 'cosine', 'euclidean', 'dusk', key)
        assert found[1:] == pytest.approx(expected, abs=1e-4)
    found = outcome.difference('dinov2', 'hssn', 'euclidean', 'dusk', 'resampled')
    assert found.high - found.value > 2 * 2


@pytest.mark.parametrize(
    ('effect', 'is_equality', 'intervals', 'verdict'),
    [
        (3, False, [(0.1, 4), (1, 2)], claims.HELD),
        (3, False, [(0.1, 2.9)], claims.SMALLER),
        (3, False, [(-1, 2.9), (-5, -4)], claims.NOT_HELD),
        (3, False, [(-1, 3.1)], claims.UNDECIDED),
        (3, False, [(1, 4), (-1, 1)], claims.UNDECIDED),
        (-30, False, [(-40, -1)], claims.HELD),
        (-30, False, [(-29, 50)], claims.NOT_HELD),
        (-30, False, [(-math.inf, math.inf)], claims.UNDECIDED),
        (1, True, [(-0.9, 0.9)], claims.HELD),
        (1, True, [(-1.1, 0.2)], claims.UNDECIDED),
        (1, True, [(-3, -1.1)], claims.NOT_HELD),
    ],
)
def test_verdicts(effect, is_equality, intervals, verdict):
    claim = claims.Claim('', (), '', '', (), effect, is_equality=is_equality)
    assert claim.verdict([Difference(0, *ends) for ends in intervals]) == verdict


def test_features_of_any_scale_stay_off_the_cap_and_keep_their_ratios():
    classifier, seen = OffCapClassifier(2, 3, margin=4e-3), []
    classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].norm(dim=1)))
    features = torch.tensor([[10.0, 0.0], [0.0, 70.0]])
    for _ in range(150):
        classifier(features)
    classifier.eval()(features[:1])
    assert seen[0].tolist() == pytest.approx([0.2, 1.4])
    assert seen[-1].item() == pytest.approx(0.2, rel=1e-4)


def test_scores_equal_those_of_the_test_command(trained, streets, tmp_path, without_report):
    design = Design('cityscapes', list, {}, (Domain('all', 'extra', 'cityscapes'),))
    _, (frames,) = find_frames(design, {'cityscapes': streets})
    found, halved = Scorer(trained, tmp_path).score(frames, 2)['metrics'], tmp_path / 'halved.pth'
    checkpoint = torch.load(trained, weights_only=False)
    checkpoint['state_dict']['decode_head.conv_seg.normals'] /= 2
    torch.save(checkpoint, halved)
    for file, ending in ((trained, ''), (halved, ' scaled')):
        assert command('test', TINY, file, '--data-root', streets, '--work-dir', tmp_path) == 0
        expected = results_in(tmp_path)['domains']['cityscapes']['metrics']
        assert {key: found[key + ending] for key in expected} == pytest.approx(expected, abs=0.01)


def test_norms_and_their_auroc_by_hand():
    """Of the four pairs of an error and a hit, the error is the shorter feature in three."""
    tree = Hierarchy.load({'a': ['w', 'x'], 'b': ['y', 'z']})
    measures = EmbeddingMeasures(GyroplaneClassifier(2, 4, margin=4e-3), tree, ())
    features = torch.tensor([[0.5, 0], [0, 1], [1.5, 0], [0, 4], [9, 9]])
    measures.add(features, torch.eye(4)[[1, 2, 1, 2, 0]], torch.tensor([0, 2, 0, 2, 255]))
    found = measures.compute()
    assert (found['AUROC of the length'], found['% at the cap']) == (75, 25)
    assert found['norm p50'] == pytest.approx((math.tanh(1) + math.tanh(1.5)) / 2)


def test_no_camvid_frame_at_dusk_or_under_test_is_trained_on():
    training, domains = find_frames(CAMVID, {'camvid': real('camvid')})
    names = {frames.domain.name: set(frames.names) for frames in (training, *domains)}
    assert [name for name in names if any('0001TP' in each for each in names[name])] == ['dusk']
    assert len(names['train']) == 305 and all('0001TP' in name for name in names['dusk'])
    assert not any(names['train'] & set(frames.names) for frames in domains)
    assert [frames.blocks.max() + 1 for frames in domains[1:]] == [8, 6, 8]


def test_a_smoke_run_on_six_datasets_resumes_and_refuses_other_settings(
    tmp_path, capsys, monkeypatch
):
    frozen = ('off_cap', 'hssn', 'shuffled')
    design = DESIGNS['cityscapes']
    backbones = {'dinov2': replace(design.backbones['dinov2'], heads=frozen)}
    monkeypatch.setitem(DESIGNS, 'cityscapes', replace(design, backbones=backbones))
    monkeypatch.setattr('mmseg_hyp.studies.heads.embeddings._TREES', 2)
    others = ('mapillary', 'idd', 'acdc', 'bdd100k', 'wilddash')
    for name in others:
        formats.write(name, tmp_path / name)
    save_model(tmp_path / 'backbone')
    flags = ['cityscapes', '--smoke', '--work-dir', tmp_path, '--backbone', tmp_path / 'backbone']
    data = ['--data', *(f'{name}={tmp_path / name}' for name in others)]
    assert command('compare_heads', *flags[:-1], tmp_path / 'idd', *data) == 1
    assert command('compare_heads', *flags, *data) == 0
    folder = tmp_path / 'smoke'
    rows = list(csv.DictReader((folder / 'scores.csv').open()))
    assert {row['domain'] for row in rows} == {'cityscapes', 'corrupted', *others}
    assert len(rows) == 7 * len(frozen)
    assert {row['head'] for row in rows if not row['L1/mIoU']} == {'shuffled'}
    assert 'not finished' not in (folder / 'report.md').read_text()

    (lost,) = folder.glob('runs/dinov2/hssn/*/scores.json')
    content, times = lost.read_text(), [path.stat().st_mtime_ns for path in folder.rglob('*.pth')]
    lost.unlink()
    assert command('compare_heads', *flags, *data) == 0
    assert lost.read_text() == content
    assert [path.stat().st_mtime_ns for path in folder.rglob('*.pth')] == times
    assert command('compare_heads', *flags, *data[:-1]) == 1
    assert 'differs in the frames of wilddash' in capsys.readouterr().err


def test_an_empty_work_directory_has_no_report(tmp_path):
    with pytest.raises(InputError, match='no finished run'):
        Outcome(CAMVID, tmp_path)
