import csv
import shlex

import pytest
from mmseg.registry import MODELS

from mmseg_hyp.cli import build_parser
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.reporting import results
from mmseg_hyp.studies.reproduction.catalogue import ENTRIES
from tests.helpers import command


def printed(capsys, *arguments):
    assert command('reproduce', *arguments) == 0
    lines = capsys.readouterr().out.splitlines()
    return [shlex.split(line) for line in lines if not line.startswith('#')]


def test_every_table_and_figure_is_listed(capsys):
    assert command('reproduce', '--list') == 0
    listing = capsys.readouterr().out
    for kind, count in {
        'bias-table': 3,
        'bias-figure': 13,
        'hinge-table': 7,
        'hinge-figure': 7,
    }.items():
        assert all(f'{kind}-{number} ' in listing for number in range(1, count + 1))


def test_every_command_parses_and_every_setting_builds(tmp_path, capsys):
    parser, heads = build_parser(), {}
    for name in ENTRIES:
        for _, *arguments in printed(capsys, name, '--seeds', 1, '--work-dir', tmp_path / 'a b'):
            args = parser.parse_args(arguments)
            if arguments[0] == 'train' and name.startswith('hinge') and args.work_dir not in heads:
                heads[args.work_dir] = load_config(args.config, args.cfg_options).model.head
    assert len(heads) == 35
    for folder, settings in heads.items():
        head = MODELS.build(settings)
        hinge = (head.criterion if hasattr(head, 'criterion') else head.bins).objective.hinge
        assert folder.endswith(f'hinge_{hinge:g}/seed0') or ('nll' in folder and hinge == 0)


def test_finished_runs_are_skipped_averaged_and_set_beside_the_paper(tmp_path, capsys):
    for seed, auc in enumerate((50, 54)):
        folder = tmp_path / f'runs/lines_dirac_hinge_0.01/seed{seed}'
        domains = {
            name: {'images': 1, 'metrics': {'AUC': auc}} for name in ('lines', 'lines/ambiguous')
        }
        heading = {'format_version': 1, 'config': '', 'checkpoint': '', 'protocol': 'paper'}
        results.save({**heading, 'domains': domains}, folder)
        (folder / 'finished').touch()
    lines = printed(capsys, 'hinge-table-6', '--seeds', 2, '--gpus', 4, '--work-dir', tmp_path)
    assert len(lines) == 3 * 2 * 2 and {line[0] for line in lines} == {'torchrun'}
    table = (tmp_path / 'hinge-table-6/table.md').read_text()
    assert '| lines dirac hinge=0.01 | lines/ambiguous | 53.44 | 52.00 ± 2.00 | 57.43 |  |' in table
    assert '| lines dirac hinge=0 | lines/ambiguous | 47.04 |  | 62.73 |  |' in table
    assert r'53.44 & 52.00 $\pm$ 2.00' in (tmp_path / 'hinge-table-6/table.tex').read_text()
    rows = [*csv.DictReader((tmp_path / 'hinge-table-6/table.csv').open())]
    assert [(row['paper'], row['ours']) for row in rows if row['ours']] == [('53.44', '52.0')]


@pytest.mark.parametrize(
    ('entry', 'output', 'mark'),
    [('hinge-figure-2', 'report.html', 'smoke run'), ('hinge-table-6', 'table.md', 'SMOKE RUN')],
)
def test_a_smoke_run_goes_end_to_end_and_says_so(tmp_path, entry, output, mark):
    assert command('reproduce', entry, '--smoke', '--work-dir', tmp_path) == 0
    text = (tmp_path / 'smoke' / entry / output).read_text()
    assert mark in text
    assert 'data:image/jpeg' in text or text.count(' | 1 |\n') == 4


def test_a_further_dataset_replaces_no_earlier_results(tmp_path, capsys):
    folder = tmp_path / 'runs/Flat-Hyp_OCRNet/seed0'
    heading = {'format_version': 1, 'config': '', 'checkpoint': '', 'protocol': 'paper'}
    results.save(
        {**heading, 'domains': {'acdc': {'images': 1, 'metrics': {'L1/cwECE_top1': 7}}}},
        folder / 'on_acdc',
    )
    data = ['--data', f'acdc={tmp_path}', f'idd={tmp_path}']
    lines = printed(capsys, 'bias-table-1', '--work-dir', tmp_path, *data)
    own = [line[line.index('--work-dir') + 1] for line in lines if str(folder) in line]
    assert own == [str(folder), str(folder), str(folder / 'on_idd')]
    assert (
        '| Flat-Hyp OCRNet | acdc | 6.03 | 7.00 |'
        in (tmp_path / 'bias-table-1/table.md').read_text()
    )
