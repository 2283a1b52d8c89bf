"""Plan the commands that reproduce a table or figure, and the folders of their results."""

from collections.abc import Iterator, Mapping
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
    """The work that reproduces one table or figure.

    Attributes:
        entry: The table or figure.
        work_dir: The folder of all training runs, which entries share.
        folders: The folder of each dataset, by its name.
        seeds: The number of trainings of each run. The default is the number in the paper.
        smoke: Whether to run a quick smoke test on generated data.
    """

    entry: Entry
    work_dir: Path
    folders: Mapping[str, Path]
    seeds: int | None = None
    smoke: bool = False

    @property
    def out(self) -> Path:
        """The folder that the table or figure is written to."""
        return self.work_dir / self.entry.name

    def recipes(self) -> dict[str, Recipe]:
        """Return the recipe of each run that the entry needs and that can be trained."""
        runs = [row['run'] for row in self.entry.rows]
        runs += self.entry.reported
        for study in self.entry.studies:
            runs += study.runs
        return {run: recipe for run in runs if (recipe := recipe_of(run))}

    def datasets(self) -> list[str]:
        """Return the names of the datasets that have to be on disk."""
        names = {recipe.dataset for recipe in self.recipes().values()}
        names.update(row['domain'] for row in self.entry.rows)
        names.update(study.domain for study in self.entry.studies if study.runs)
        return [name for name in DATASETS if name in names]

    def compute(self) -> str:
        """Describe the cost of the entry as the number and length of its trainings."""
        recipes = self.recipes()
        runs = [run for run in recipes if not _is_ensemble(run)]
        if not runs:
            return 'seconds'
        count = sum(len(self.members(run)) for run in runs)
        return f'{count} x {_LENGTHS[recipes[runs[0]].dataset]}'

    def members(self, run: str) -> list[Path]:
        """Return the work directory of each seed of a run. A figure needs only the first seed."""
        default_count = self.recipes()[run].seeds if self.entry.rows else 1
        smoke_count = 2 if _is_ensemble(run) else 1
        count = smoke_count if self.smoke else (self.seeds or default_count)
        name = run.removesuffix(' ensemble').replace(' ', '_').replace('=', '_')
        return [self.work_dir / 'runs' / name / f'seed{seed}' for seed in range(count)]

    def tested(self, run: str) -> list[Path]:
        """Return the folders of a run's test results: one per seed, or one for an ensemble."""
        members = self.members(run)
        return [members[0].with_name(f'ensemble{len(members)}')] if _is_ensemble(run) else members

    def studied(self, run: str) -> Path:
        """Return the folder of the study of a run's embeddings."""
        return self.work_dir / 'embeddings' / run.replace(' ', '_')

    def steps(self) -> list[Step]:
        """Return the commands that still have to be run, in order and without duplicates."""
        steps: list[Step] = []
        for run, recipe in self.recipes().items():
            steps += self._trainings(run, recipe)
            if not self.entry.studies:
                steps += self._tests(run, recipe)
        steps += map(self._study, self.entry.studies)
        runs = [f'{run.replace("=", " ")}={self.tested(run)[0]}' for run in self.entry.reported]
        if runs:
            steps.append(_step('report', *runs, '--out', self.out))
        return list(dict.fromkeys(steps))

    def _trainings(self, run: str, recipe: Recipe) -> Iterator[Step]:
        if recipe.tree:
            shuffle = ('--shuffle', TREES[recipe.tree], '--out', self._tree(recipe).parent)
            if not self._tree(recipe).exists():
                yield _step('analyze', 'hierarchy', 'cityscapes', *shuffle)
        for seed, folder in enumerate(self.members(run)):
            flags = ['--work-dir', folder, '--resume']
            if self.smoke:
                flags.append('--smoke')
            flags += self._settings(recipe, f'randomness.seed={seed}')
            if not (folder / FINISHED).exists():
                yield _step('train', recipe.config, *flags)

    def _tests(self, run: str, recipe: Recipe) -> Iterator[Step]:
        flags: list[object] = ['--protocol', 'paper'] if recipe.dataset != 'sceneflow' else []
        members = self.members(run)
        if _is_ensemble(run) and len(members) > 1:
            flags += ['--ensemble', *members[1:]]
            members = members[:1]
        other_datasets = [name for name in self.datasets()[1:] if self.folders[name].is_dir()]
        for member, folder in zip(members, self.tested(run), strict=True):
            # A test replaces its folder's results, so each further dataset has a separate folder.
            for name in (None, *other_datasets):
                out, settings = folder, self._settings(recipe)
                if name:
                    out = folder / f'on_{name}'
                    # This replaces the leading --data-root and its value.
                    settings[:2] = ['--domains', f'{name}={self.folders[name]}']
                if not (out / results.FILE_NAME).exists():
                    yield _step('test', recipe.config, member, '--work-dir', out, *flags, *settings)

    def _settings(self, recipe: Recipe, *extra_options: str) -> list[object]:
        flags: list[object] = ['--hierarchy', self._tree(recipe)] if recipe.tree else []
        options = [*recipe.options, *extra_options]
        if recipe.dataset in self.folders:
            flags += ['--data-root', self.folders[recipe.dataset]]
        elif self.smoke:
            options += _SMOKE_LINES
        if options:
            flags += ['--cfg-options', *options]
        return flags

    def _tree(self, recipe: Recipe) -> Path:
        name = str(recipe.tree)
        return self.work_dir / 'bias-figure-2' / f'tree_{name}' / f'shuffled_{TREES[name]}.yaml'

    def _study(self, study: Study) -> Step:
        if not study.runs:
            return _step('analyze', study.name, *study.flags, '--out', self.out)
        first, *others = study.runs
        domain = 'cityscapes' if self.smoke else study.domain
        flags: list[object] = ['--domain', f'{domain}={self.folders[domain]}', *study.flags]
        out = self.out
        if study.name == 'compare':
            suffix = ' (smoke run)' if self.smoke else ''
            flags.append('--beside')
            flags += [self.members(run)[0] for run in others]
            flags.append('--names')
            flags += [run.split()[0] + suffix for run in study.runs]
        elif others:
            flags.append('--beside')
            flags += [self.studied(run) for run in others]
        elif study.name == 'embeddings':
            out = self.studied(first)
        model = (self.recipes()[first].config, self.members(first)[0])
        return _step('analyze', study.name, *model, *flags, '--out', out)


def _is_ensemble(run: str) -> bool:
    return run.endswith(' ensemble')


def scores_in(folder: Path) -> dict[str, dict[str, float]]:
    """Read the scores of each domain from the results files of one run."""
    paths = [*folder.glob(results.FILE_NAME), *folder.glob(f'on_*/{results.FILE_NAME}')]
    return {
        name: domain['metrics']
        for path in paths
        for name, domain in results.load(path)['domains'].items()
    }
