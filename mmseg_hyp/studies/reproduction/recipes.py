"""Map the name of a run in a table to the config and the settings that train it."""

import re
from dataclasses import dataclass

#: The seed of each non-semantic tree. The trees used in the paper are not published.
TREES = {'B': 1, 'C': 2}
_SEGMENTATION = re.compile(r'(Flat-Hyp|Flat-Euc|HSSN) (DeepLabV3\+|OCRNet)(?: tree ([BC]))?')
_NETWORKS = {'DeepLabV3+': 'deeplabv3plus_r101', 'OCRNet': 'ocrnet_hr48'}
_LOSS = 'model.head.loss'
#: Each family's config, its dataset, and where its hinge is set.
_FAMILIES = {
    'lines': ('horizon/lines_r18', 'lines', _LOSS),
    'hlw': ('horizon/hlw_r18', 'hlw', _LOSS),
    'stereo': ('stereo/hinge_psmnet', 'sceneflow', 'model.head'),
}
_VARIANTS = {
    'both': ['train_dataloader.dataset.labelled=both'],
    'dirac': [f'{_LOSS}.sigma=0'],
    'nll': [
        f'{_LOSS}.kind=cross_entropy',
        f'{_LOSS}.hinge=0',
        f'{_LOSS}.sigma=0',
        'model.head.normalisation=softmax',
    ],
    'softmax': ['model.head.normalisation=softmax'],
    'multimodal': ['model.head.neighbourhood=5'],
}


@dataclass(frozen=True)
class Recipe:
    """The settings that train one run.

    Attributes:
        config: The path of the config file.
        dataset: The name of the training dataset.
        seeds: The number of trainings in the paper.
        options: The values for ``--cfg-options``.
        tree: The key in ``TREES`` of a shuffled hierarchy, if the run uses one.
    """

    config: str
    dataset: str
    seeds: int
    options: tuple[str, ...] = ()
    tree: str | None = None


def recipe_of(run: str) -> Recipe | None:
    """Return the recipe of a run, or ``None`` for a row that quotes third-party weights."""
    if match := _SEGMENTATION.fullmatch(run):
        config = f'configs/{match[1].lower().replace("-", "_")}_{_NETWORKS[match[2]]}.py'
        return Recipe(config, 'cityscapes', 1, tree=match[3])
    family, *words = run.removesuffix(' ensemble').split()
    if family not in _FAMILIES:
        return None
    config, dataset, hinge_section = _FAMILIES[family]
    options = []
    for word in words:
        # A word is the name of a variant, or a setting such as 'hinge=0.01'.
        options += _VARIANTS.get(word, [f'{hinge_section}.{word}'])
    return Recipe(f'configs/{config}.py', dataset, 5, tuple(options))
