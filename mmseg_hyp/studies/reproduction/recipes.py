"""From a run's name in a table to the config and settings that train it."""

import re
from dataclasses import dataclass

#: The seed of each non-semantic tree. The paper's own trees are not published.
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
    """``options`` are for ``--cfg-options``; ``seeds`` is the paper's number of trainings."""

    config: str
    dataset: str
    seeds: int
    options: tuple[str, ...] = ()
    tree: str | None = None


def recipe_of(run: str) -> Recipe | None:
    """``None`` for a row that quotes someone else's weights."""
    if match := _SEGMENTATION.fullmatch(run):
        config = f'configs/{match[1].lower().replace("-", "_")}_{_NETWORKS[match[2]]}.py'
        return Recipe(config, 'cityscapes', 1, tree=match[3])
    family, *words = run.removesuffix(' ensemble').split()
    if family not in _FAMILIES:
        return None
    config, dataset, owner = _FAMILIES[family]
    options = tuple(own for word in words for own in _VARIANTS.get(word, [f'{owner}.{word}']))
    return Recipe(f'configs/{config}.py', dataset, 5, options)
