"""MMEngine's Runner, as ``train`` and ``test`` need it."""

from mmengine.evaluator import Evaluator
from mmengine.runner import Runner

from mmseg_hyp.engine.wrappers import unwrapped
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.tasks.segmentation.models.coarse import last_head, predict_coarsely
from mmseg_hyp.tasks.segmentation.models.stock_heads import why_no_probabilities


class TestRunner(Runner):
    def dump_config(self) -> None:
        """Leave the config that training saved in the work directory; the log has this one."""


def omit_meaningless_scores(runner: Runner, evaluator: Evaluator) -> None:
    """Leave the calibration scores out for a model that gives no probabilities."""
    reason = why_no_probabilities(last_head(unwrapped(runner.model)))
    for metric in evaluator.metrics:
        if reason and isinstance(metric, HierarchyMetric):
            metric.why_no_calibration, metric.backoff = reason, False


def score_coarsely(runner: Runner, evaluator: Evaluator) -> None:
    """Spare the full-size logits, if nothing that would read them takes part in this run."""
    foreign = any(
        getattr(hook, 'draw', False) or not type(hook).__module__.startswith(('mmengine', 'mmseg'))
        for hook in runner.hooks
    )
    ours = all(type(metric) is HierarchyMetric for metric in evaluator.metrics)
    if ours and not foreign and 'module' not in runner.cfg.model:
        predict_coarsely(unwrapped(runner.model))
