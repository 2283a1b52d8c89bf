"""``results.json``: reading, writing, and naming the runs of a comparison."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.files import write_text

FILE_NAME = 'results.json'
FORMAT_VERSION = 1
#: The paper's names for the models that our config files start with.
_METHODS = {'flat_hyp': 'Flat-Hyp', 'flat_euc': 'Flat-Euc', 'hssn': 'HSSN'}
_UNITS = {'CRPS': 'times 100, and CRPS in bins', 'EPE': 'times 100, and EPE in pixels'}
_MARKS = {'smoke': 'smoke run', 'tta': 'TTA', 'amp': 'mixed precision', 'calibration': 'calibrated'}


@dataclass(frozen=True)
class Run:
    """One results file, under the names that tables give it.

    Attributes:
        method: Its row in the paper's tables.
        network: Its column there, or ''.
        results: The file's content.
        folder: Where the file is.
    """

    method: str
    network: str
    results: dict[str, Any]
    folder: Path

    @property
    def name(self) -> str:
        return f'{self.method} {self.network}'.strip()

    @property
    def domains(self) -> dict[str, dict[str, Any]]:
        return self.results['domains']


def save(results: dict[str, Any], folder: Path) -> None:
    write_text(folder / FILE_NAME, json.dumps(results, indent=1, default=float))


def load(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f'there is no results file {path}: the test command writes one')
    try:
        results = json.loads(path.read_bytes())
        newer = results['format_version'] > FORMAT_VERSION
        whole = newer or (
            {'config', 'checkpoint', 'protocol'} <= results.keys()
            and all({'images', 'metrics'} <= entry.keys() for entry in results['domains'].values())
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        newer = whole = False
    if not whole:
        raise InputError(f'{path} is damaged, or is not from the test command: move it away')
    if newer:
        raise InputError(
            f'{path} has format {results["format_version"]}, and this mmseg_hyp reads up to '
            f'{FORMAT_VERSION}: upgrade it'
        )
    return results


def load_runs(arguments: Sequence[str | Path]) -> list[Run]:
    """Read ``[METHOD[/NETWORK]=]PATH`` arguments, where a path is a results file or its folder.

    A run without a name is named after its config. Where runs differ in protocol, or would share
    a name, their names say so.
    """
    loaded = []
    for argument in map(str, arguments):
        label, named, rest = argument.partition('=')
        if not named or Path(argument).exists():
            label, rest = '', argument
        path = Path(rest).expanduser()
        path = path / FILE_NAME if path.is_dir() else path
        results = load(path)
        method, _, network = label.partition('/') if label else _default_label(results)
        loaded.append((method, network, results, path))

    mixed = len({results['protocol'] for _, _, results, _ in loaded}) > 1
    methods = [method + _marks(results, mixed) for method, _, results, _ in loaded]
    names = [(method, run[1]) for method, run in zip(methods, loaded, strict=True)]
    return [
        Run(
            method + f' ({path})' * (names.count((method, network)) > 1),
            network,
            results,
            path.parent,
        )
        for method, (_, network, results, path) in zip(methods, loaded, strict=True)
    ]


def _default_label(results: dict[str, Any]) -> tuple[str, str, str]:
    stem = Path(results['config'] or 'model').stem
    for prefix, method in _METHODS.items():
        if stem.startswith(f'{prefix}_'):
            return method, '/', stem.removeprefix(f'{prefix}_')
    return stem, '/', ''


def _marks(results: dict[str, Any], with_protocol: bool) -> str:
    marks = [mark for key, mark in _MARKS.items() if results.get(key)]
    if results.get('ensemble'):
        marks.append(f'ensemble of {1 + len(results["ensemble"])}')
    marks += [f'{results["protocol"]} protocol'] * with_protocol
    return f' ({", ".join(marks)})' if marks else ''


def protocol_note(runs: Sequence[Run]) -> str:
    """Such as ``'standard protocol'``."""
    return ' and '.join(dict.fromkeys(run.results['protocol'] for run in runs)) + ' protocol'


def units_note(runs: Sequence[Run]) -> str:
    """Such as ``'in percent'``."""
    keys = ' '.join(metric_keys(runs))
    return next((note for key, note in _UNITS.items() if key in keys), 'in percent')


def metric_keys(runs: Sequence[Run]) -> list[str]:
    """Every score of any run and domain."""
    entries = (entry for run in runs for entry in run.domains.values())
    return list(dict.fromkeys(key for entry in entries for key in entry['metrics']))


def domain_names(runs: Sequence[Run]) -> list[str]:
    """Every domain of any run, in the order of first appearance."""
    return list(dict.fromkeys(name for run in runs for name in run.domains))


def level_names(runs: Sequence[Run]) -> list[str]:
    """Every level of any run, the highest first, as in the paper."""
    levels = {int(found[1]) for key in metric_keys(runs) if (found := re.search(r'\bL(\d+)/', key))}
    return [f'L{level}' for level in sorted(levels, reverse=True)]


def differences(runs: Sequence[Run], domain: str) -> list[str]:
    """What keeps the runs' scores on a domain from being ranked against each other."""
    conditions = [
        {
            'protocols': run.results['protocol'],
            'images': [entry.get(key) for key in ('images', 'split')],
            'hierarchies': [
                sorted(zip(level['classes'], level.get('parents', level['classes']), strict=True))
                for level in entry.get('levels', {}).values()
            ],
        }
        for run in runs
        if (entry := run.domains.get(domain))
    ]
    return [key for key, value in conditions[0].items() if any(c[key] != value for c in conditions)]


def best_score(
    runs: Sequence[Run], domain: str, key: str, scores: Sequence[float | None]
) -> float | None:
    """The best of some of the runs' scores; of fewer than two, or of unlike runs, none is."""
    known = [score for score in scores if score is not None]
    choose = min if re.search('ECE|AUSE|CRPS|PE$|D1$', key) else max
    return choose(known) if len(known) > 1 and not differences(runs, domain) else None


def caveats(runs: Sequence[Run]) -> list[str]:
    """Sentences that belong beside any table of these runs."""
    unfinished = [
        f'{run.name} has not finished {", ".join(run.results["pending"])}: run its test again.'
        for run in runs
        if run.results.get('pending')
    ]
    unlike: dict[str, list[str]] = {}
    for domain in domain_names(runs):
        if found := differences(runs, domain):
            unlike.setdefault(' and '.join(found), []).append(domain)
    return unfinished + [
        f'On {", ".join(domains)} the runs have different {what}, so they are not ranked.'
        for what, domains in unlike.items()
    ]


def slug(name: str) -> str:
    """A domain's name as a file name."""
    return re.sub(r'[^\w-]', '_', name)
