"""Every file that is drawn from results."""

from collections.abc import Sequence
from pathlib import Path

from mmseg_hyp.reporting.comparison import difference_csv
from mmseg_hyp.reporting.page import render_page
from mmseg_hyp.reporting.paper_tables import latex_tables, markdown_tables
from mmseg_hyp.reporting.results import Run, level_names
from mmseg_hyp.reporting.summary import class_csv, domain_csv
from mmseg_hyp.utils.files import write_text

PAGE = 'report.html'
_FILES = {
    PAGE: render_page,
    'results.csv': domain_csv,
    'classes.csv': class_csv,
    'differences.csv': difference_csv,
    'tables.md': markdown_tables,
    'tables.tex': latex_tables,
}


def write_report(runs: Sequence[Run], folder: Path) -> None:
    """Write the page, the CSV files and the paper's tables."""
    for name, render in _FILES.items():
        if render is class_csv and not level_names(runs):
            continue
        if render is difference_csv and len(runs) < 2:
            continue
        write_text(folder / name, render(runs))
