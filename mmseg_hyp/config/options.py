"""The options of the commands that take a config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from mmseg_hyp.data.corruptions import Corruption
    from mmseg_hyp.hierarchy import HierarchySource


@dataclass(frozen=True)
class Options:
    """A command's flags. Each field is named after its flag, whose help describes it."""

    command: Literal['train', 'test', 'calibrate', 'analyze']
    config: str
    checkpoint: str = ''
    cfg_options: Mapping[str, Any] = field(default_factory=dict)
    data_root: str | None = None
    work_dir: str | None = None
    launcher: str = 'none'
    device: str | None = None
    hierarchy: 'HierarchySource | None' = None
    unknown: Sequence[str] = ()
    #: Whether to use mixed precision. In training, ``None`` leaves that to the hardware.
    amp: bool | None = None
    resolution: str | None = None

    resume: bool = False
    smoke: bool = False
    seed: int | None = None

    domains: Sequence[str] = ()
    corruptions: Sequence['Corruption'] = ()
    protocol: str | None = None
    tta: bool = False
    ensemble: Sequence[str] = ()
    predictions_dir: str | None = None
    show_dir: str | None = None
    show: bool = False
    wait_time: float = 2

    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    bgr: bool = False
    classes: Sequence[str] = ()
    probabilities: bool = False
    hssn: bool = False
    size_divisor: int | None = None

    accuracy: float | None = None
    coverage: float | None = None
    confidence: float | None = None
    one_temperature: bool = False
    all_images: bool = False

    @property
    def is_training(self) -> bool:
        return self.command == 'train'

    @property
    def onnx_flags(self) -> dict[str, Any]:
        """The flags that were given to describe an ONNX file from elsewhere, with their values."""
        given = {
            '--mean': self.mean,
            '--std': self.std,
            '--bgr': self.bgr,
            '--classes': self.classes,
            '--probabilities': self.probabilities,
            '--hssn': self.hssn,
            '--size-divisor': self.size_divisor,
        }
        return {flag: value for flag, value in given.items() if value}

    @property
    def task_flags(self) -> list[str]:
        """The flags that were given and that not every task supports."""
        given = {
            '--hierarchy': self.hierarchy,
            '--resolution': self.resolution,
            '--unknown': self.unknown,
            '--domains': self.domains,
            '--corruptions': self.corruptions,
            '--protocol': self.protocol not in (None, 'standard'),
            '--ensemble': self.ensemble,
            '--show': self.show or self.show_dir,
            '--accuracy': self.accuracy is not None,
            '--coverage': self.coverage is not None,
        }
        return [flag for flag, value in given.items() if value]
