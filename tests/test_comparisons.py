"""Paired comparisons of runs, and means over seeds."""

import csv
import shutil

import numpy as np
import pytest
import torch
from scipy import stats

from mmseg_hyp.config.final import apply_options
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.config.options import Options
from mmseg_hyp.evaluation.blocks import Blocks
from mmseg_hyp.evaluation.intervals import Bootstrap
from mmseg_hyp.reporting import results
from mmseg_hyp.reporting.comparison import leader, paired_difference
from mmseg_hyp.reporting.stored_bootstrap import describe_bootstrap
from mmseg_hyp.tasks.segmentation.scenes import write_scenes
from mmseg_hyp.workflows.experiment import describe_experiment
from tests.helpers import TINY, command, options, results_in

#: Each image's accuracy varies far more than the models do.
DIFFICULTY = np.random.default_rng(0).normal(60, 10, 40)
NOISE = np.random.default_rng(1).normal(0, 1, 40)
NOISE -= NOISE.mean()


def stored(folder, accuracies, fingerprint='same', **heading):
    """A results file with the mean of some images' accuracies, and with that of their errors."""

    def score(total):
        return {'right': total[0] / total[1], 'wrong': 100 - total[0] / total[1]}

    counts, blocks = np.stack([accuracies, np.ones(40)], 1), Blocks.of([*map(str, range(40))])
    metrics, bootstrap = score(counts.sum(0)), Bootstrap.of(counts, blocks.sizes, score)
    fields = describe_bootstrap(metrics, bootstrap.deviations, blocks, fingerprint)
    content = {
        **dict(format_version=2, config=folder.name, checkpoint='a.pth', protocol='standard'),
        'scores': {
            key: {'label': key, 'unit': 'percent', 'higher_is_better': key == 'right'}
            for key in metrics
        },
        'domains': {'day': {'images': 40, 'metrics': metrics, **fields}},
    }
    results.save({**content, **heading}, folder)
    return folder


def rows_of(path):
    with path.open(newline='', encoding='utf-8') as stream:
        return list(csv.DictReader(stream))


def has_bold(folder):
    marks = {'report.html': ' best"', 'tables.md': '**', 'tables.tex': 'textbf'}
    (found,) = {mark in (folder / name).read_text() for name, mark in marks.items()}
    return found


@pytest.mark.parametrize(('lead', 'is_bold'), [(0.1, False), (1.0, True)])
def test_a_lead_is_bold_if_a_paired_t_test_finds_it(tmp_path, capsys, lead, is_bold):
    better = DIFFICULTY + NOISE + lead
    folders = stored(tmp_path / 'a', DIFFICULTY), stored(tmp_path / 'b', better)
    assert command('report', *folders, '--out', tmp_path) == 0
    expected = stats.ttest_rel(DIFFICULTY, better)
    assert has_bold(tmp_path) == is_bold == (expected.pvalue < 0.05)
    assert (f'*{better.mean():.2f}' in capsys.readouterr().out) == is_bold
    row = rows_of(tmp_path / 'differences.csv')[0]
    assert [float(row['low']), float(row['high'])] == pytest.approx(
        list(expected.confidence_interval()), abs=0.03
    )
    runs = results.load_runs(folders)
    assert {leader(runs, 'day', key) is runs[1] for key in ('right', 'wrong')} == {is_bold}

    low, high = runs[0].domains['day']['intervals']['right']
    assert low < better.mean() < high  # The intervals overlap, so only pairing finds the lead.
    assert float(rows_of(tmp_path / 'results.csv')[0]['right high']) == high
    for name in ('report.html', 'tables.md', 'tables.tex'):
        assert f'[{low:.1f}, {high:.1f}]' in (tmp_path / name).read_text()


def test_a_lead_has_to_hold_against_every_run(tmp_path):
    accuracies = {'a': DIFFICULTY + 5, 'b': DIFFICULTY + 4, 'c': DIFFICULTY + 3 + 10 * NOISE}
    runs = results.load_runs([stored(tmp_path / name, row) for name, row in accuracies.items()])
    assert leader(runs[:2], 'day', 'right') is runs[0]
    assert leader(runs, 'day', 'right') is None
    # The paper's tables rank the methods within each network.
    labelled = [f'A/small={tmp_path / "a"}', f'B/small={tmp_path / "b"}', f'C/big={tmp_path / "c"}']
    assert command('report', *labelled, '--out', tmp_path) == 0
    assert f'| A | **{DIFFICULTY.mean() + 5:.2f}** | - |' in (tmp_path / 'tables.md').read_text()


def test_a_difference_of_rounding_is_no_lead(tmp_path):
    folders = stored(tmp_path / 'a', DIFFICULTY), stored(tmp_path / 'b', DIFFICULTY + 1e-5)
    assert leader(results.load_runs(folders), 'day', 'right') is None


def test_runs_on_other_images_are_neither_paired_nor_pooled(tmp_path, capsys):
    first = stored(tmp_path / 'a', DIFFICULTY, seed=0, experiment='x')
    second = stored(tmp_path / 'b', DIFFICULTY + 20, 'other', seed=1, experiment='x')
    assert command('report', first, second, '--out', tmp_path) == 0
    assert 'different images' in capsys.readouterr().out
    assert not has_bold(tmp_path)
    assert rows_of(tmp_path / 'differences.csv') == []


def test_damaged_resamples_are_named(tmp_path, capsys):
    content = results_in(stored(tmp_path, DIFFICULTY))
    content['domains']['day']['bootstrap']['deviations']['right'] = 'AAAAAA=='
    results.save(content, tmp_path)
    assert command('report', tmp_path, '--out', tmp_path) == 1
    assert 'damaged' in capsys.readouterr().err


def test_seeds_are_pooled_and_their_spread_enters_the_comparison(tmp_path):
    offsets = {'a': [0, 1, 5], 'b': [3, 4, 4.5, 6]}
    folders = [
        stored(tmp_path / f'{name}{seed}', DIFFICULTY + offset, seed=seed, experiment=name)
        for name, row in offsets.items()
        for seed, offset in enumerate(row)
    ]
    first, second = results.load_runs(folders)
    entry = first.domains['day']
    assert entry['metrics']['right'] == pytest.approx(DIFFICULTY.mean() + 2)
    assert entry['errors']['right'] == pytest.approx(stats.sem(offsets['a']))
    alone = first.members[0].domains['day']['intervals']['right']
    assert np.ptp(entry['intervals']['right']) > 1.3 * np.ptp(alone)
    # The images cancel out entirely, which leaves Welch's test, or Student's for a single run.
    welch = stats.ttest_ind(*offsets.values(), equal_var=False).confidence_interval()
    assert paired_difference(first, second, 'day', 'right')[1:] == pytest.approx(welch)
    student = stats.ttest_ind(offsets['a'], [3]).confidence_interval()
    assert paired_difference(first, second.members[0], 'day', 'right')[1:] == pytest.approx(student)

    assert command('report', *folders, '--out', tmp_path) == 0
    assert rf'{DIFFICULTY.mean() + 2:.2f} $\pm$ 1.53' in (tmp_path / 'tables.tex').read_text()
    assert [row['seeds'] for row in rows_of(tmp_path / 'results.csv')] == ['3', '4']
    assert len(results.load_runs([f'One={folders[0]}', f'Two={folders[1]}'])) == 2
    assert len(results.load_runs([folders[0], folders[0]])) == 2


def test_real_runs_pool_only_if_nothing_but_the_seed_differs(streets, tmp_path, without_report):
    write_scenes(tmp_path / 'data', 'val', range(20))
    shutil.copytree(tmp_path / 'data', tmp_path / 'moved')
    for seed, data in ((3, 'data'), (4, 'moved')):
        folder = tmp_path / str(seed)
        short = options(train_cfg__max_iters=2, train_dataloader__batch_sampler__total=2)
        flags = ['--data-root', streets, '--work-dir', folder, *short]
        assert command('train', TINY, '--seed', seed, *flags) == 0
        assert command('test', TINY, folder, '--domains', f'cityscapes={tmp_path / data}') == 0
    (run,) = results.load_runs([tmp_path / '3', tmp_path / '4'])
    entry = run.domains['cityscapes']
    assert entry['seeds'] == [3, 4]
    assert entry['errors']['L0/ECE'] > 0
    assert entry['intervals'].keys() == entry['metrics'].keys()

    config, checkpoint = load_config(TINY), torch.load(folder / 'iter_2.pth', weights_only=False)
    meta = checkpoint['meta']
    changes = [{}, {'iter': 1}, {'cfg': meta['cfg'].replace('max_iters=2', 'max_iters=3')}]
    found = [describe_experiment(config, {'meta': meta | change}, 'a.pth') for change in changes]
    assert len({fields['experiment'] for fields in found}) == 3
    assert describe_experiment(config, {}, 'a.pth') == {}


def test_each_seed_has_its_own_default_folder(capsys):
    config = apply_options(load_config(TINY), Options('train', str(TINY), seed=0))
    assert config.work_dir == 'work_dirs/flat_hyp_tiny/seed0'
    assert command('train', TINY, '--seed', -1) == 1
    assert '--seed must be from 0' in capsys.readouterr().err
