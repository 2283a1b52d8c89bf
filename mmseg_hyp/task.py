"""The interface between the commands and a kind of model.

The commands know no model, dataset or score by name. They ask the config's ``Task``, so a new task
is one new module or package that calls :func:`register_task`. ``CONTRIBUTING.md`` has an example.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from mmseg_hyp.errors import InputError
from mmseg_hyp.utils.settings import nested_dicts, type_name

if TYPE_CHECKING:
    import numpy as np
    from mmengine import Config
    from torch import nn

    from mmseg_hyp.checkpoints.model_spec import ModelSpec
    from mmseg_hyp.config.options import Options
    from mmseg_hyp.data.corruptions import Corruption
    from mmseg_hyp.engine.inference import TrainedModel
    from mmseg_hyp.evaluation.temperature import LogitSample
    from mmseg_hyp.reporting.prediction import Prediction
    from mmseg_hyp.reporting.report_pictures import PictureFolder
    from mmseg_hyp.workflows.inference_run import InferenceRun

#: The part of ``results.json`` that describes one domain or subset.
Entry = dict[str, Any]


@dataclass(frozen=True)
class Score:
    """The declaration of a score, from which every table, page and file follows.

    Attributes:
        name: The last part of its keys in a metric's result, such as ``'mIoU'`` in ``'L0/mIoU'``.
        label: Its name in words.
        unit: Such as ``'percent'`` or ``'pixels'``.
        higher_is_better: The direction in which a run's lead is tested, and set in bold. With
            ``None``, as for a coverage, no run leads.
        table: The title of the paper-style table that has it, for a task with levels.
        summarises_reliability: Whether it is printed under the reliability diagram.
        section: The title of the further table that has it, in the terminal and on the page. By
            default it is in the headline table.
        against_severity: Whether the report plots it against the severity of corruptions.
    """

    name: str
    label: str
    unit: str
    higher_is_better: bool | None
    table: str | None = None
    summarises_reliability: bool = False
    section: str | None = None
    against_severity: bool = False


@dataclass(frozen=True)
class DataUse:
    """What datasets are being prepared for.

    Attributes:
        is_training: Whether they are a training's, called ``'train'`` and ``'val'``. Otherwise
            they are domains to score.
        checkpoint: The model that is scored or resumed. For a new training, it is the model of
            ``load_from``, or else the one that was last trained in the work directory.
        is_new_model: Whether a new training starts, so that the classes and the image format come
            from the data and not from ``checkpoint``.
        runs_metrics: Whether the config's evaluator is used. ``calibrate`` does not use it.
    """

    is_training: bool = False
    checkpoint: dict[str, Any] | None = None
    is_new_model: bool = False
    runs_metrics: bool = True


@dataclass(frozen=True)
class OnnxModel:
    """What a task exports.

    Attributes:
        graph: Maps float32 images (N, C, H, W) of any size to the outputs. The images are RGB
            from 0 to 255, so the graph has to do the normalisation of the data preprocessor too.
        output_names: A name for each output.
        metadata: Stored in the file, each value as JSON.
        resizing: A module that runs before ``graph`` and is traced apart from it, because it
            computes sizes. ``graph`` then takes its result or results, and the images.
        input_names: A name for each batch of images that ``graph`` takes, if there is no
            ``resizing``. All have one size.
        traced_size: The height and width that the graph is traced with. It is verified at others.
    """

    graph: 'nn.Module'
    output_names: Sequence[str]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    resizing: 'nn.Module | None' = None
    input_names: Sequence[str] = ('image',)
    traced_size: tuple[int, int] = (161, 225)


class Task:
    """What the commands need to know about one kind of model.

    ``name`` and ``scores`` are enough for ``train``, ``test`` and ``report``. Each further command
    needs its name in ``features`` and the methods of its section below.
    """

    #: The value of ``task`` in a config. Checkpoints record it.
    name: ClassVar[str]
    #: The scores of the task's metrics.
    scores: ClassVar[Sequence[Score]] = ()
    #: The commands beyond those three, and the optional flags, that the task supports, such as
    #: ``'infer'`` and ``'--domains'``. ``'--show'`` stands for ``--show-dir`` too.
    features: ClassVar[frozenset[str]] = frozenset()
    #: Registered models or heads by which a config without ``task`` is recognised.
    model_types: ClassVar[tuple[str, ...]] = ()
    #: The registered metrics that take ``--out`` and ``--protocol``.
    metric_types: ClassVar[tuple[str, ...]] = ()
    #: The dataset classes that ``--domains`` can name.
    datasets: ClassVar[Mapping[str, Any]] = {}
    #: The types of pipeline step that prediction may build from a checkpoint.
    prediction_steps: ClassVar[tuple[str, ...]] = ()

    def recognises(self, model: Mapping[str, Any]) -> bool:
        """Tell whether a model's settings are of this task."""
        return any(type_name(part.get('type')) in self.model_types for part in nested_dicts(model))

    def require(self, feature: str) -> None:
        """Raise an error unless the task supports a command or a flag."""
        if feature not in self.features:
            others = [name for name, task in _TASKS.items() if feature in task.features]
            names = ' and '.join(filter(None, [', '.join(others[:-1]), *others[-1:]]))
            raise InputError(
                f'a {self.name} model does not support {feature}, which is for {names} models'
            )

    # The config. Only `config.final` calls the two methods that edit it.

    def own_domain(self, name: str, folder: str | None) -> dict[str, Any] | None:
        """Return the dataset settings of ``--domains NAME=DIR`` if it is a user's own folder."""
        return None

    def apply_options(self, config: 'Config', options: 'Options') -> None:
        """Change a config as the command's options ask, beyond what all tasks share."""

    def depends_on_data(self, config: 'Config') -> bool:
        """Tell whether the model cannot be built before :meth:`apply_facts` has run."""
        return False

    def dataset_settings(self, datasets: Mapping[str, Any], use: DataUse) -> Mapping[str, Any]:
        """Return the settings from which each dataset is built. The argument is a copy."""
        return datasets

    def inspect_data(self, config: 'Config', datasets: Mapping[str, Any], use: DataUse) -> Any:
        """Check the built datasets, and return the facts that only their files can tell."""
        return None

    def apply_facts(self, config: 'Config', facts: Any) -> None:
        """Complete a config with the result of :meth:`inspect_data`."""

    # Training and checkpoints.

    def training_hooks(self, facts: Any, options: 'Options') -> Sequence[Any]:
        """Return hooks that a training needs, and that are not saved in its config."""
        return ()

    def describe_model(
        self, spec: 'ModelSpec', config: Mapping[str, Any], dataset_meta: Any, facts: Any
    ) -> 'ModelSpec':
        """Add to a model's description what it needs to be built without its config or files.

        ``facts`` is ``None`` if no data has been inspected.
        """
        return spec

    def with_resolution(self, spec: 'ModelSpec', request: str) -> 'ModelSpec':
        """For ``--resolution``: return the description of the model at that working resolution."""
        raise NotImplementedError

    def restore_settings(self, model: 'Config', spec: 'ModelSpec') -> None:
        """Complete or refuse a model's settings, which come from an untrusted checkpoint."""

    # Scoring.

    def prepare_model(self, model: Any, metrics: Sequence[Any], has_other_readers: bool) -> None:
        """Adapt a model and its metrics to each other before predictions are made.

        Args:
            model: The model, without a wrapper for several ranks.
            metrics: The metrics that will read its predictions, if any.
            has_other_readers: Whether hooks of another package will read them too.
        """

    def describe_results(
        self, metrics: Sequence[Any], dataset: Any, model: 'TrainedModel', folder: 'PictureFolder'
    ) -> tuple[Entry, dict[str, Entry]]:
        """Return more fields for a domain that was just scored, and an entry for each subset."""
        return {}, {}

    def draw_sample(self, sample: Any, dataset: Any) -> tuple[Path, 'np.ndarray']:
        """For ``--show``: return a file name and an RGB picture of one tested sample."""
        raise NotImplementedError

    def corrupted(self, dataset: Any, corruption: 'Corruption') -> Any:
        """For ``--corruptions``: return a view of a dataset whose images are corrupted."""
        raise NotImplementedError

    def combine_models(self, model: Any, others: Sequence[Any]) -> None:
        """For ``--ensemble``: have ``model`` predict together with ``others``."""
        raise NotImplementedError

    # `infer` and `Predictor`.

    def predict(self, model: 'TrainedModel', images: Sequence['np.ndarray']) -> 'Prediction':
        """Predict for one image, or for two if the task supports ``--right``.

        An image is RGB (H, W, 3) of type uint8, unless the model was trained on another format.
        A task that supports ``--resolution`` gets a ``ConvertedImage``, to read a part at a time.
        """
        raise NotImplementedError

    def use_uncertainty(self, model: 'TrainedModel', measure: str) -> None:
        """Have a prepared model's predictions include the map that ``--uncertainty`` names."""
        raise NotImplementedError

    def use_camera(
        self, model: 'TrainedModel', focal_length: float, baseline: float, doffs: float
    ) -> None:
        """For ``--focal-length``: have the predictions include depths."""
        raise NotImplementedError

    # `calibrate`.

    def classifiers(self, model: Any) -> Sequence['nn.Module']:
        """Return the layers that give the logits, into which a temperature is folded."""
        raise NotImplementedError

    def output_rows(self, model: Any) -> Mapping[str, slice]:
        """Give each sample of :meth:`sample_logits` its own temperature. By default they share one.

        Return, under each sample's name, the part of the first dimension of the classifiers'
        parameters that gives its logits. The checkpoint then records ``temperatures``, by name, in
        place of ``temperature``.
        """
        return {}

    def sample_corrupted_logits(self, run: 'InferenceRun') -> 'LogitSample':
        """For a temperature by image, if :meth:`sample_logits` gives spreads: corrupted copies."""
        raise NotImplementedError

    def sample_logits(self, run: 'InferenceRun') -> dict[str, 'LogitSample']:
        """Return a bounded sample of logits and labels for each thing that is predicted.

        A task with the feature ``'--coverage'`` gives each sample its ``edges`` and ``values``, and
        ``images`` if several rows come from one image. Each then gets its own prediction sets.
        """
        raise NotImplementedError

    def use_sets(self, model: Any, thresholds: Mapping[str, float]) -> None:
        """For ``'--coverage'``: have a loaded model's predictions include prediction sets.

        This is called before any command uses a checkpoint that has sets. Keep the thresholds on
        the model, from where they reach the metrics, :meth:`predict` and :meth:`onnx_model`.
        ``TrainedModel.sets`` also has the coverage and the confidence of each.

        Args:
            model: The model, without a wrapper for several ranks.
            thresholds: For ``rbc.prediction_set``, under the names of :meth:`sample_logits` and in
                the units of each sample's ``edges``.
        """
        raise NotImplementedError

    # `export`.

    def onnx_model(self, model: 'TrainedModel') -> OnnxModel:
        """Return the modules that compute what :meth:`predict` does."""
        raise NotImplementedError

    def onnx_test_images(self, image: 'np.ndarray') -> Sequence['np.ndarray']:
        """Return an image for each of the graph's inputs, given one to check the export on."""
        return (image,)

    def onnx_error(self, outputs: Mapping[str, 'np.ndarray'], expected: Any) -> float:
        """Measure how far one image's ONNX outputs are from the result of :meth:`predict`.

        The outputs have no batch dimension. The export is refused above 1e-3, so return a
        difference of probabilities, or one that is relative to the output's range.
        """
        raise NotImplementedError

    def large_image_size(self, model: 'TrainedModel') -> tuple[int, int]:
        """Return the height and width of the largest image on which an export is checked."""
        return 701, 1103


_TASKS: dict[str, Task] = {}


def register_task[TaskClass: type[Task]](task_class: TaskClass) -> TaskClass:
    """Make a task known under its name. Use this as a class decorator."""
    _TASKS[task_class.name] = task_class()
    return task_class


def get_task(name: str) -> Task:
    """Look up a registered task."""
    if name not in _TASKS:
        raise InputError(
            f'there is no task {name!r}: choose from {", ".join(_TASKS)}, or import the module '
            "that registers it, with a config's custom_imports or with --import"
        )
    return _TASKS[name]


def task_of(config: Mapping[str, Any]) -> Task:
    """Return the task that a config names, or else the one that recognises its model."""
    if config.get('task'):
        return get_task(config['task'])
    for task in _TASKS.values():
        if task.recognises(config['model']):
            return task
    raise InputError(
        f'the model type {type_name(config["model"].get("type"))!r} is not a registered part of '
        f'any task: check its spelling, or set `task` in the config to one of {", ".join(_TASKS)}'
    )
