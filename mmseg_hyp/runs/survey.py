"""Everything that there is to say about a dataset's folder."""

from dataclasses import dataclass

from mmseg_hyp.datasets.checking import Findings, inspect
from mmseg_hyp.datasets.folder import own_tree
from mmseg_hyp.datasets.label_tables import IGNORED
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.runs.domains import dataset_class


@dataclass(frozen=True)
class Survey:
    """``layout`` is '' if none was recognised. ``pixels`` has each class, and ``'ignored'``."""

    layout: str
    split: str
    images: int
    pixels: dict[str, int]
    problems: list[str]


def survey(
    name: str,
    folder: str,
    split: str | None = None,
    protocol: str = 'standard',
    hierarchy: str | None = None,
) -> Survey:
    """Count what is usable in a dataset, given as ``NAME[/SUBSET]``, and list what is not."""
    name, _, subset = name.partition('/')
    kind = dataset_class(name)
    classes = kind.METAINFO.get('classes', ())
    if hierarchy and name.lower() != 'folder':
        raise InputError('--hierarchy is for the dataset called folder')
    own = {'hierarchy': own_tree(folder) or hierarchy} if hierarchy else {}
    try:
        dataset = kind(folder, split, protocol, subset, **own)
        if hierarchy:
            Hierarchy.load(hierarchy).for_classes(dataset.metainfo['classes'])
    except (InputError, FileNotFoundError) as error:
        layout, findings = '', Findings(faults=[str(error)])
    else:
        layout, findings = dataset.layout, inspect(dataset)
        classes, split = dataset.metainfo['classes'], dataset.split

    counts = findings.pixels.tolist()
    pixels = {
        **dict(zip(classes, counts, strict=False)),
        'ignored': counts[IGNORED],
    }
    problems = findings.faults + findings.oddities
    if layout:
        problems += [
            f'{file}: left out, among the {reason.replace("_", " ")}'
            for reason, files in dataset.left_out.items()
            for file in files
        ]
    return Survey(layout, split or kind.reported_split, findings.images, pixels, problems)
