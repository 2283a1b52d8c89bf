"""Running the commands behind the results page, and writing its tables."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from mmseg_hyp.reporting import results
from mmseg_hyp.reporting.markup import markdown_table

DOCS = Path(__file__).resolve().parents[1] / 'docs'


def folder_of(*names: str) -> Callable[[str], Path]:
    """An argument's type: a folder that holds these datasets. Nothing trains before it is known."""

    def checked(text: str) -> Path:
        if missing := [name for name in names if not Path(text, name).is_dir()]:
            raise argparse.ArgumentTypeError(f'{text} lacks {", ".join(missing)}')
        return Path(text)

    return checked


def run(*arguments: object) -> None:
    words = list(map(str, arguments))
    print('mmseg-hyp', *words, file=sys.stderr, flush=True)
    subprocess.run(
        [sys.executable, '-m', 'mmseg_hyp', *words], check=True, stdout=subprocess.DEVNULL
    )


def train_and_test(
    config: str,
    folder: Path,
    options: Sequence[str],
    train: Sequence[object] = (),
    test: Sequence[object] = (),
) -> dict[str, dict[str, float]]:
    """Each domain's scores. What is finished in ``folder`` does not run again."""
    if not (folder / results.FILE_NAME).exists():
        flags = ['--work-dir', folder, '--cfg-options', *options]
        run('train', config, '--resume', *train, *flags)
        run('test', config, folder, *test, *flags)
    domains = results.load(folder / results.FILE_NAME)['domains']
    return {name: entry['metrics'] for name, entry in domains.items()}


def publish(
    name: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    names: int,
    page: str = 'results.md',
) -> None:
    """Print a table, and put it between its two marks on a page of the docs."""
    table = markdown_table(header, rows, names)
    print(table)
    marks = re.compile(rf'(<!-- {name} -->\n).*?(<!-- end -->)', re.DOTALL)
    path = DOCS / page
    path.write_text(marks.sub(lambda match: match[1] + table + match[2], path.read_text()))
