"""``results.json``: reading, writing, and naming the runs of a comparison."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.evaluation.intervals import Bootstrap
from mmseg_hyp.reporting.migrations import migrate_results
from mmseg_hyp.reporting.seeds import pool_seeds
from mmseg_hyp.reporting.stored_bootstrap import check_bootstrap, image_fingerprint, read_bootstrap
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
    """One results file, or the mean of several seeds, under the names that tables give it.

    Attributes:
        method: Its row in the paper's tables.
        network: Its column there, or ''.
        results: The file's content.
        folder: Where the file is.
        file_name: Its name there.
        members: The run of each seed, if this is their mean.
    """

    method: str
    network: str
    results: dict[str, Any]
    folder: Path
    file_name: str = FILE_NAME
    members: tuple['Run', ...] = ()

    @property
    def name(self) -> str:
        return f'{self.method} {self.network}'.strip()

    @property
    def domains(self) -> dict[str, dict[str, Any]]:
        return self.results['domains']

    @functools.cached_property
    def bootstraps(self) -> dict[str, Bootstrap]:
        return {name: read_bootstrap(entry) for name, entry in self.domains.items()}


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
        for entry in () if newer else results['domains'].values():
            check_bootstrap(entry)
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
    or would share a name, their names say so. Runs that differ only in their seed become one,
    unless they are given different names.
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
        loaded.append((label, Run(method, network, results, path.parent, path.name)))

    runs = _pooled(loaded)
    mixed = len({run.results['protocol'] for run in runs}) > 1
    names = [(run.method + _marks(run.results, mixed), run.network) for run in runs]
    named_runs = []
    for (method, network), run in zip(names, runs, strict=True):
        path = run.folder / run.file_name
        label = f'{method} ({path})' if names.count((method, network)) > 1 else method
        named_runs.append(dataclasses.replace(run, method=label))
    return named_runs


def _pooled(labelled_runs: Sequence[tuple[str, Run]]) -> list[Run]:
    """Replace the runs of each experiment by their mean. A seed that repeats stays apart."""
    groups: list[tuple[Any, list[Run]]] = []
    for label, run in labelled_runs:
        results = run.results
        shared = results.get('experiment') and (
            label,
            results['experiment'],
            _marks(results, with_protocol=True),
            {
                name: (_conditions(run, name), image_fingerprint(entry))
                for name, entry in run.domains.items()
            },
        )
        for key, members in groups:
            if (
                shared
                and key == shared
                and all(results['seed'] != m.results['seed'] for m in members)
            ):
                members.append(run)
                break
        else:
            groups.append((shared, [run]))
    return [
        dataclasses.replace(
            members[0], results=pool_seeds([m.results for m in members]), members=tuple(members)
        )
        if len(members) > 1
        else members[0]
        for _, members in groups
    ]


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


def _conditions(run: Run, domain: str) -> dict[str, Any]:
    entry = run.domains[domain]
    return {
        'protocols': run.results['protocol'],
        'images': [entry.get(key) for key in ('images', 'split')],
        'hierarchies': [
            sorted(zip(level['classes'], level.get('parents', level['classes']), strict=True))
            for level in entry.get('levels', {}).values()
        ],
    }


def differences(runs: Sequence[Run], domain: str) -> list[str]:
    """List what keeps the runs' scores on a domain from being ranked against each other."""
    owners = [run for run in runs if domain in run.domains]
    first, *others = (_conditions(run, domain) for run in owners)
    found = {key for key, value in first.items() if any(other[key] != value for other in others)}
    if len({image_fingerprint(run.domains[domain]) for run in owners} - {None}) > 1:
        found.add('images')
    return [key for key in first if key in found]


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
