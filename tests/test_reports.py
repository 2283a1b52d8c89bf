import csv
import json
import os
import shutil
from types import SimpleNamespace

import pytest

from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.reporting import page, results
from mmseg_hyp.reporting.results import units_note
from tests.formats import write
from tests.helpers import TINY, command, results_in

AWKWARD = '=1+1 <b>&_|%'


def stored(folder, config, score, protocol='standard', domains=('cityscapes', 'idd')):
    """A results file with scores only; those of level 1 are 10 higher."""
    measures = ('mIoU', 'mAcc', 'aAcc', 'ECE', 'cwECE', 'cwECE_top1')
    metrics = {
        f'L{n}/{name}': score + 10 * n + i for n in (0, 1) for i, name in enumerate(measures)
    }
    entries = {name: {'images': 5, 'metrics': metrics} for name in domains}
    heading = dict(format_version=1, config=config, checkpoint='a.pth', protocol=protocol)
    results.save({**heading, 'domains': entries}, folder)
    return folder


def rows_of(path):
    with path.open(newline='', encoding='utf-8') as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope='module')
def tested(trained, streets, tmp_path_factory):
    """Two real runs: under Cityscapes' tree, and under a shuffled one with an awkward name."""
    root = tmp_path_factory.mktemp('tested')
    write('acdc', root / 'acdc')
    branches = Hierarchy.load('cityscapes').shuffled(0).branches
    renamed = ((AWKWARD if group == 'flat' else group, leaf) for group, leaf in branches)
    Hierarchy(tuple(renamed)).save(root / 'tree.yaml')
    domains = ['--domains', f'cityscapes={streets}', f'acdc={root / "acdc"}']
    for name, tree in (('plain', 'cityscapes'), ('shuffled', root / 'tree.yaml')):
        assert (
            command('test', TINY, trained, *domains, '--hierarchy', tree, '--work-dir', root / name)
            == 0
        )
    assert (
        command('report', f'Plain={root}/plain', f'<i>Shuffled={root}/shuffled', '--out', root) == 0
    )
    return root


def test_tables_have_the_papers_layout(tmp_path):
    runs = [
        stored(tmp_path / 'a', 'configs/flat_hyp_deeplab.py', 50.126),
        stored(tmp_path / 'b', 'configs/hssn_deeplab.py', 40.0, domains=['idd']),
        stored(tmp_path / 'c', 'configs/flat_hyp_ocrnet.py', 60.0),
    ]
    assert command('report', *runs, '--out', tmp_path) == 0
    markdown = (tmp_path / 'tables.md').read_text().splitlines()
    assert markdown[2].startswith(
        r'| Dataset | Method | Level 1 cwECE\_top1 deeplab | Level 1 cwECE\_top1 ocrnet |'
    )
    assert markdown[5:7] == [
        '| idd | Flat-Hyp | 65.13 | 75.00 | 64.13 | 74.00 | 55.13 | 65.00 | 54.13 | 64.00 |',
        '|  | HSSN | 55.00 | - | 54.00 | - | 45.00 | - | 44.00 | - |',
    ]
    latex = (tmp_path / 'tables.tex').read_text()
    assert r'Method & \multicolumn{6}{c}{Level 1} & \multicolumn{6}{c}{Level 0} \\' in latex
    assert r'idd & Flat-Hyp & 60.13 & 70.00 & 61.13 &' in latex
    assert 'Where a run has no intervals, no lead can be tested' in latex
    assert rows_of(tmp_path / 'results.csv')[0]['L0/mIoU'] == '50.126'


def test_runs_that_would_look_alike_are_told_apart(tmp_path):
    folders = [
        stored(tmp_path / name, 'hssn_r18.py', 1.0, protocol)
        for name, protocol in (('a', 'paper'), ('b', 'standard'), ('c', 'standard'))
    ]
    names = [run.name for run in results.load_runs(folders)]
    assert names[0] == 'HSSN (paper protocol) r18'
    assert len(set(names)) == 3


def test_names_stay_text(tmp_path):
    stored(tmp_path, 'a.py', 1.0, domains=[AWKWARD])
    assert command('report', tmp_path, '--out', tmp_path) == 0
    assert rows_of(tmp_path / 'results.csv')[0]['domain'] == f"'{AWKWARD}"
    assert r'=1+1 \<b\>\&\_\|%' in (tmp_path / 'tables.md').read_text()
    assert (
        r'=1+1 \textless{}b\textgreater{}\&\_\textbar{}\%' in (tmp_path / 'tables.tex').read_text()
    )
    assert '=1+1 &lt;b&gt;&amp;_|%' in (tmp_path / 'report.html').read_text()


@pytest.mark.parametrize(
    ('content', 'message'),
    [('{"format_version": 3}', 'has format 3'), ('{"domains"', 'damaged'), ('[]', 'damaged')],
)
def test_an_unreadable_results_file_is_named(tmp_path, capsys, content, message):
    (tmp_path / 'results.json').write_text(content)
    assert command('report', tmp_path, '--out', tmp_path) == 1
    assert message in capsys.readouterr().err


def test_the_class_file_averages_to_the_scores(tested):
    rows = [
        row
        for row in rows_of(tested / 'plain/classes.csv')
        if (row['domain'], row['level']) == ('acdc/fog', 'L0') and row['IoU']
    ]
    expected = results_in(tested / 'plain')['domains']['acdc/fog']['metrics']['L0/mIoU']
    assert sum(float(row['IoU']) for row in rows) / len(rows) == pytest.approx(expected)


def test_confusion_is_grouped_by_parent():
    matrix = page._confusion(
        {'classes': 'xyz', 'parents': 'aba', 'confusion': [[1, 3, 0], [0, 0, 0], [0, 0, 2]]}
    )
    assert matrix == {
        'groups': [('a', [0, 2]), ('b', [1])],
        'shares': [[25, 75, 0], None, [0, 0, 100]],
    }


def test_a_results_file_cannot_pull_other_pictures_into_the_page(tested, tmp_path):
    content = results_in(tested / 'plain')
    worst = content['domains']['acdc']['worst']
    shutil.copy(tested / 'plain' / worst[0]['picture'], tmp_path / 'private.jpg')
    (tmp_path / 'run/a/pictures').mkdir(parents=True)
    paths = [str(tmp_path / 'private.jpg'), 'private.jpg', 'a/pictures/../../../private.jpg']
    for image, path in zip(worst, paths, strict=True):
        image['picture'] = path
    (tmp_path / 'run/results.json').write_text(json.dumps(content))
    assert 'data:image' not in page.render_page(results.load_runs([tmp_path / 'run']))


@pytest.mark.browser
def test_the_page_works_alone_in_a_browser(tested, tmp_path):
    from selenium import webdriver

    browser, driver = shutil.which('chromium'), shutil.which('chromedriver')
    assert driver, 'install Chromium and its driver: apt install chromium chromium-driver'
    settings = webdriver.ChromeOptions()
    settings.binary_location = browser or ''
    flags = [
        'headless',
        'disable-background-networking',
        'disable-component-update',
        'no-first-run',
    ]
    for flag in flags + ['no-sandbox'] * (os.geteuid() == 0):
        settings.add_argument(f'--{flag}')
    alone = shutil.copyfile(tested / 'report.html', tmp_path / 'report.html')
    with webdriver.Chrome(settings, webdriver.ChromeService(driver)) as window:
        window.set_window_size(700, 900)
        window.get(alone.as_uri())

        def each(selector, expression):
            query = f'[...document.querySelectorAll("{selector}")]'
            return window.execute_script(f'return {query}.map(element => {expression})')

        score = results_in(tested / 'plain')['domains']['cityscapes']['metrics']['L1/mIoU']
        first_row = each('#overview tbody tr', 'element.innerText')[0].split()
        assert first_row[:4] == ['cityscapes', 'Plain', '5', f'{score:.2f}']
        assert each('h1', 'element.innerText') == ['Plain, <i>Shuffled']
        assert AWKWARD in each('.parent', 'element.innerText')
        # 2 runs x 2 domains x 3 images x (the image, and 4 panels on each of 2 levels)
        assert each('img', 'element.naturalWidth > 0') == [True] * 108
        assert each('polyline', 'element.getTotalLength() > 0') == [True] * 20
        assert each('html', 'element.scrollWidth <= innerWidth') == [True]
        assert window.execute_script('return performance.getEntriesByType("resource")') == []
        assert window.get_log('browser') == []


def test_runs_under_different_trees_are_not_ranked(tested):
    for name in ('report.html', 'tables.md', 'tables.tex'):
        text = (tested / name).read_text()
        assert 'different hierarchies' in text
        assert not any(bold in text for bold in (' best"', '**', 'textbf'))


def test_a_score_that_no_task_declares_is_not_said_to_be_in_percent():
    results = {
        'scores': {'L0/mIoU': {'unit': 'percent'}},
        'domains': {'day': {'metrics': {'L0/mIoU': 50.0, 'share': 0.69}}},
    }
    run = SimpleNamespace(results=results, domains=results['domains'])
    assert units_note([run]) == 'in percent, except share in the units of their metric'
