"""Publish a finished ``compare_heads camvid``: ``python -m benchmarks.head_tables WORK_DIR``.

Rewrites its tables in the docs, and copies its figure and the scores of its runs there.
"""

import argparse
import shutil
from pathlib import Path

from benchmarks.pages import DOCS, publish
from mmseg_hyp.studies.heads.design import DESIGNS
from mmseg_hyp.studies.heads.outcome import Outcome
from mmseg_hyp.studies.heads.report import FIGURE, write_report
from mmseg_hyp.studies.heads.tables import all_tables

#: The other tables are on the study's own page.
_ON_RESULTS_PAGE = ('goal', 'claims', 'accuracy')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('work_dir', type=Path, help="the study's work directory")
    work_dir, design = parser.parse_args().work_dir, DESIGNS['camvid']
    write_report(design, work_dir)
    for name, (_, header, rows, names) in all_tables(Outcome(design, work_dir)).items():
        page = 'results.md' if name in _ON_RESULTS_PAGE else 'head-study.md'
        publish(f'heads: {name}', header, rows, names, page)
    shutil.copy(work_dir / FIGURE, DOCS / 'head-study.png')
    (DOCS / 'head-study.csv').write_text((work_dir / 'scores.csv').read_text())


if __name__ == '__main__':
    main()
