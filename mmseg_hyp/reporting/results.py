"""``results.json``: reading, writing, and naming the runs of a comparison."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.reporting.migrations import migrate_results
from mmseg_hyp.task import Score
from mmseg_hyp.utils.files import write_text

FILE_NAME = 'results.json'
FORMAT_VERSION = 2
#: The paper's names for the models that our config files start with.
_METHODS = {'flat_hyp': 'Flat-Hyp', 'flat_euc': 'Flat-Euc', 'hssn': 'HSSN'}
_MARKS = {
    'onnx': 'ONNX',
    'smoke': 'smoke run',
    'tta': 'TTA',
    'amp': 'mixed precision',
    'calibration': 'calibrated',
}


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


def describe_scores(scores: Sequence[Score], domains: Mapping[str, Any]) -> dict[str, Any]:
    """Return the declaration of each score that the domains have, by its full key."""
    keys = dict.fromkeys(key for entry in domains.values() for key in entry['metrics'])
    described = {}
    for score in scores:
        fields = dataclasses.asdict(score)
        del fields['name']
        described.update({key: fields for key in keys if short_name(key) == score.name})
    return described


def short_name(key: str) -> str:
    """Return the last part of a score's key, without its level, parameter or prefix."""
    return key.rpartition('/')[2]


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
    migrate_results(results)
    return results


def load_runs(arguments: Sequence[str | Path]) -> list[Run]:
    """Read ``[METHOD[/NETWORK]=]PATH`` arguments, where a path is a results file or its folder.

    A run without a name is named after its model or its config. Where runs differ in protocol,
    or would share a name, their names say so.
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
    names = [(method + _marks(results, mixed), network) for method, network, results, _ in loaded]
    runs = []
    for (method, network), (_, _, results, path) in zip(names, loaded, strict=True):
        label = f'{method} ({path})' if names.count((method, network)) > 1 else method
        runs.append(Run(label, network, results, path.parent))
    return runs


def _default_label(results: dict[str, Any]) -> tuple[str, str, str]:
    if results.get('name'):
        return results['name'], '/', ''
    stem = Path(results['config'] or 'model').stem
    for prefix, method in _METHODS.items():
        if stem.startswith(f'{prefix}_'):
            return method, '/', stem.removeprefix(f'{prefix}_')
    return stem, '/', ''


def _marks(results: dict[str, Any], with_protocol: bool) -> str:
    marks = [mark for key, mark in _MARKS.items() if results.get(key)]
    if results.get('ensemble'):
        marks.append(f'ensemble of {1 + len(results["ensemble"])}')
    if with_protocol:
        marks.append(f'{results["protocol"]} protocol')
    return f' ({", ".join(marks)})' if marks else ''


def protocol_note(runs: Sequence[Run]) -> str:
    """Name the runs' protocols, as in ``'standard protocol'``."""
    return ' and '.join(dict.fromkeys(run.results['protocol'] for run in runs)) + ' protocol'


def declared_scores(runs: Sequence[Run]) -> dict[str, dict[str, Any]]:
    """Return the label, unit and direction of each score that any run declares, by its key."""
    return {key: score for run in runs for key, score in run.results.get('scores', {}).items()}


def units_note(runs: Sequence[Run]) -> str:
    """Name the scores' units, as in ``'in percent, except EPE in pixels'``."""
    names_by_unit: dict[str, list[str]] = {}
    for key, score in declared_scores(runs).items():
        names = names_by_unit.setdefault(score['unit'], [])
        if short_name(key) not in names:
            names.append(short_name(key))
    if not names_by_unit:
        return 'in the units of their metric'
    usual = max(names_by_unit, key=lambda unit: len(names_by_unit[unit]))
    others = [
        f'{", ".join(names)} in {unit}' for unit, names in names_by_unit.items() if unit != usual
    ]
    undeclared = [key for key in metric_keys(runs) if key not in declared_scores(runs)]
    if undeclared:
        others.append(f'{abbreviate(undeclared, 5)} in the units of their metric')
    return f'in {usual}, except {"; ".join(others)}' if others else f'in {usual}'


def metric_keys(runs: Sequence[Run]) -> list[str]:
    """Return every score of any run and domain."""
    entries = (entry for run in runs for entry in run.domains.values())
    return list(dict.fromkeys(key for entry in entries for key in entry['metrics']))


def sections(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Return the scores of the headline table under ``''``, and then those of each further one."""
    declared = declared_scores(runs)
    keys: dict[str, list[str]] = {'': []}
    for key in metric_keys(runs):
        keys.setdefault(declared.get(key, {}).get('section') or '', []).append(key)
    return keys


def domain_names(runs: Sequence[Run]) -> list[str]:
    """Return every domain of any run, in the order of first appearance."""
    return list(dict.fromkeys(name for run in runs for name in run.domains))


def level_names(runs: Sequence[Run]) -> list[str]:
    """Return every level of any run, the highest first, as in the paper."""
    levels = {int(found[1]) for key in metric_keys(runs) if (found := re.search(r'\bL(\d+)/', key))}
    return [f'L{level}' for level in sorted(levels, reverse=True)]


def differences(runs: Sequence[Run], domain: str) -> list[str]:
    """List what keeps the runs' scores on a domain from being ranked against each other."""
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
    """Return the best of some runs' scores, if there are several and they can be compared.

    A score whose direction no run declares is not ranked.
    """
    known = [score for score in scores if score is not None]
    declared = declared_scores(runs).get(key)
    if len(known) < 2 or not declared or differences(runs, domain):
        return None
    return max(known) if declared['higher_is_better'] else min(known)


def caveats(runs: Sequence[Run]) -> list[str]:
    """Return the sentences that belong beside any table of these runs."""
    unfinished = [
        f'{run.name} has not finished {", ".join(run.results["pending"])}: run its test again.'
        for run in runs
        if run.results.get('pending')
    ]
    unlike: dict[str, list[str]] = {}
    for domain in domain_names(runs):
        if found := differences(runs, domain):
            unlike.setdefault(' and '.join(found), []).append(domain)
    stated = [f'{run.name} {text}' for run in runs for text in run.results.get('caveats', ())]
    return (
        unfinished
        + stated
        + [
            f'On {", ".join(domains)} the runs have different {what}, so they are not ranked.'
            for what, domains in unlike.items()
        ]
    )


def slug(name: str) -> str:
    """Turn a domain's name into a file name."""
    return re.sub(r'[^\w-]', '_', name)
