"""Checking one split of a segmentation dataset, for ``check_dataset``."""

from dataclasses import dataclass

from mmseg_hyp.config.domains import dataset_class
from mmseg_hyp.data.checking import Findings
from mmseg_hyp.data.image_format import ImageFormat
from mmseg_hyp.data.label_tables import IGNORED
from mmseg_hyp.errors import InputError
from mmseg_hyp.hierarchy import Hierarchy
from mmseg_hyp.task import get_task
from mmseg_hyp.tasks.segmentation.checks import convention_problems, format_problems


@dataclass(frozen=True)
class Survey:
    """What a split holds.

    Attributes:
        layout: The layout that was recognised, or '' if none was.
        split: The split that was read.
        images: The number of usable images.
        pixels: The pixels of each class, of each group label as ``'NAME (group)'``, and of
            ``'ignored'``.
        problems: Every problem, and every file that is left out.
        notes: What was decided on the user's behalf.
    """

    layout: str
    split: str
    images: int
    pixels: dict[str, int]
    problems: list[str]
    notes: list[str]


def survey(
    name: str,
    folder: str,
    split: str | None = None,
    protocol: str = 'standard',
    hierarchy: str | None = None,
) -> Survey:
    """Count what is usable in a dataset, given as ``NAME[/SUBSET]``, and list what is not."""
    name, _, subset = name.partition('/')
    kind = dataset_class(name, get_task('segmentation'))
    classes = kind.METAINFO.get('classes', ())
    if hierarchy and name.lower() != 'folder':
        raise InputError('--hierarchy is for the dataset called folder')
    settings = {'default_hierarchy': hierarchy} if hierarchy else {}
    try:
        dataset = kind(folder, split, protocol, subset, **settings)
        if hierarchy:
            Hierarchy.load(hierarchy).for_classes(dataset.metainfo['classes'])
    except (InputError, FileNotFoundError) as error:
        layout, findings = '', Findings(problems=[str(error)])
    else:
        layout, findings = dataset.layout, dataset.inspect()
        classes, split = dataset.metainfo['classes'], dataset.split

    counts = findings.pixels.tolist()
    pixels = dict(zip(classes, counts, strict=False))
    for group in dataset.table.groups if layout else ():
        pixels[f'{group.name} (group)'] = counts[group.value]
    pixels['(ignored)' if 'ignored' in pixels else 'ignored'] = counts[IGNORED]
    problems = findings.problems + convention_problems([findings]) + findings.warnings
    notes = list(dataset.notes) if layout else []
    if findings.images:
        image_format = ImageFormat.fit(list(findings.images.values()))
        problems += format_problems(findings, image_format)
        if not image_format.is_8_bit_rgb:
            notes.append(f'The images are read as {image_format}')
    if layout:
        problems += [
            f'{file}: left out, among the {reason.replace("_", " ")}'
            for reason, files in dataset.left_out.items()
            for file in files
        ]
    split = split or kind.reported_split
    return Survey(layout, split, len(findings.images), pixels, problems, notes)
