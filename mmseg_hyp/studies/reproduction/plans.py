"""The plain commands that an entry needs, and where their results land."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmseg_hyp.checkpoints.work_dirs import FINISHED
from mmseg_hyp.reporting import results
from mmseg_hyp.studies.reproduction.catalogue import Entry, Study
from mmseg_hyp.studies.reproduction.recipes import TREES, Recipe, recipe_of

STREETS = ('cityscapes', 'mapillary', 'idd', 'acdc', 'bdd100k', 'wilddash')
DATASETS = (*STREETS, 'hlw', 'sceneflow')
_SMOKE_LINES = tuple(f'{phase}_dataloader.dataset.count=4' for phase in ('train', 'val', 'test'))
#: The length of one training on each dataset.
_LENGTHS = {
    'cityscapes': '80k steps of 8 crops',
    'lines': '500 epochs of 4,000 images',
    'hlw': '500 epochs of HLW',
    'sceneflow': '10 epochs of 35,454 pairs',
}


#: The arguments of one ``mmseg-hyp`` command.
Step = tuple[str, ...]


def _step(*arguments: object) -> Step:
    return tuple(map(str, arguments))


@dataclass(frozen=True)
class Plan:
    """An entry's runs in ``work_dir``, where entries share them.

    Attributes:
        folders: Each dataset's folder.
        seeds: Trainings of each run; by default, as many as in the paper.
    """

    entry: Entry
    work_dir: Path
    folders: Mapping[str, Path]
    seeds: int | None = None
    smoke: bool = False

    @property
    def out(self) -> Path:
        return self.work_dir / self.entry.name

    def recipes(self) -> dict[str, Recipe]:
        studied = [run for study in self.entry.studies for run in study.runs]
        runs = [*(row['run'] for row in self.entry.rows), *self.entry.reported, *studied]
        return {run: recipe for run in runs if (recipe := recipe_of(run))}

    def datasets(self) -> list[str]:
        """Those that have to be on disk."""
        named = [
            *(recipe.dataset for recipe in self.recipes().values()),
            *(row['domain'] for row in self.entry.rows),
            *(study.domain for study in self.entry.studies if study.runs),
        ]
        return [name for name in DATASETS if name in named]

    def compute(self) -> str:
        own = {run: recipe for run, recipe in self.recipes().items() if not _is_ensemble(run)}
        count = sum(len(self.members(run)) for run in own)
        return f'{count} x {_LENGTHS[next(iter(own.values())).dataset]}' if own else 'seconds'

    def members(self, run: str) -> list[Path]:
        """The work directory of each training. A figure shows the first seed."""
        usual = self.recipes()[run].seeds if self.entry.rows else 1
        count = 1 + _is_ensemble(run) if self.smoke else self.seeds or usual
        name = run.removesuffix(' ensemble').replace(' ', '_').replace('=', '_')
        return [self.work_dir / 'runs' / name / f'seed{seed}' for seed in range(count)]

    def tested(self, run: str) -> list[Path]:
        """The folders of a run's results."""
        members = self.members(run)
        return [members[0].with_name(f'ensemble{len(members)}')] if _is_ensemble(run) else members

    def studied(self, run: str) -> Path:
        return self.work_dir / 'embeddings' / run.replace(' ', '_')

    def steps(self) -> list[Step]:
        """What is left to do."""
        steps: list[Step] = []
        for run, recipe in self.recipes().items():
            steps += self._trainings(run, recipe)
            if not self.entry.studies:
                steps += self._tests(run, recipe)
        steps += map(self._study, self.entry.studies)
        if runs := [
            f'{run.replace("=", " ")}={self.tested(run)[0]}' for run in self.entry.reported
        ]:
            steps.append(_step('report', *runs, '--out', self.out))
        return list(dict.fromkeys(steps))

    def _trainings(self, run: str, recipe: Recipe) -> Iterator[Step]:
        if recipe.tree:
            shuffle = ('--shuffle', TREES[recipe.tree], '--out', self._tree(recipe).parent)
            if not self._tree(recipe).exists():
                yield _step('analyze', 'hierarchy', 'cityscapes', *shuffle)
        for seed, folder in enumerate(self.members(run)):
            flags = ['--work-dir', folder, '--resume', *['--smoke'] * self.smoke]
            flags += self._settings(recipe, f'randomness.seed={seed}')
            if not (folder / FINISHED).exists():
                yield _step('train', recipe.config, *flags)

    def _tests(self, run: str, recipe: Recipe) -> Iterator[Step]:
        flags: list[object] = ['--protocol', 'paper'] if recipe.dataset != 'sceneflow' else []
        first, *others = members = self.members(run)
        if _is_ensemble(run):
            members, flags = [first], [*flags, *['--ensemble'][: len(others)], *others]
        shifted = [name for name in self.datasets()[1:] if self.folders[name].is_dir()]
        for member, folder in zip(members, self.tested(run), strict=True):
            # A test replaces its folder's results, so each further dataset has a folder of its own.
            for name in (None, *shifted):
                out, settings = folder / f'on_{name}' if name else folder, self._settings(recipe)
                if name:
                    settings[:2] = ['--domains', f'{name}={self.folders[name]}']
                if not (out / results.FILE_NAME).exists():
                    yield _step('test', recipe.config, member, '--work-dir', out, *flags, *settings)

    def _settings(self, recipe: Recipe, *more: str) -> list[object]:
        flags: list[object] = ['--hierarchy', self._tree(recipe)] if recipe.tree else []
        options = [*recipe.options, *more]
        if recipe.dataset in self.folders:
            flags += ['--data-root', self.folders[recipe.dataset]]
        elif self.smoke:
            options += _SMOKE_LINES
        return [*flags, *['--cfg-options'][: len(options)], *options]

    def _tree(self, recipe: Recipe) -> Path:
        name = str(recipe.tree)
        return self.work_dir / 'bias-figure-2' / f'tree_{name}' / f'shuffled_{TREES[name]}.yaml'

    def _study(self, study: Study) -> Step:
        if not study.runs:
            return _step('analyze', study.name, *study.flags, '--out', self.out)
        first, *others = study.runs
        domain = 'cityscapes' if self.smoke else study.domain
        flags: Sequence[object] = ['--domain', f'{domain}={self.folders[domain]}', *study.flags]
        out = self.out
        if study.name == 'compare':
            names = [run.split()[0] + ' (smoke run)' * self.smoke for run in study.runs]
            flags = [
                *flags,
                '--beside',
                *(self.members(run)[0] for run in others),
                '--names',
                *names,
            ]
        elif others:
            flags = [*flags, '--beside', *map(self.studied, others)]
        elif study.name == 'embeddings':
            out = self.studied(first)
        model = (self.recipes()[first].config, self.members(first)[0])
        return _step('analyze', study.name, *model, *flags, '--out', out)


def _is_ensemble(run: str) -> bool:
    return run.endswith(' ensemble')


def scores_in(folder: Path) -> dict[str, dict[str, float]]:
    """Each domain's scores, from the results files of one run."""
    paths = [*folder.glob(results.FILE_NAME), *folder.glob(f'on_*/{results.FILE_NAME}')]
    return {
        name: own['metrics']
        for path in paths
        for name, own in results.load(path)['domains'].items()
    }
