"""What makes the classifier, the losses and the scores fast on a GPU, and keeps them right."""

import contextlib
import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from mmseg_hyp import GroupCrossEntropy, GyroplaneClassifier, HierarchyScores, HSSNLoss, Predictor
from mmseg_hyp.config.final import set_precision
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.errors import InputError
from mmseg_hyp.models.cosine import CosineClassifier
from mmseg_hyp.ops.resizing import Resize, Resized
from mmseg_hyp.tasks.segmentation.metric import HierarchyMetric
from mmseg_hyp.tasks.stereo.head import DisparityHead
from tests.helpers import REPOSITORY, TINY, command, options, results_in, run

GROUPS = {19: 'vehicle', 21: 'nature'}


def labels_of(batch, size, device, values=(*range(19), 255)):
    picks = torch.randint(len(values), (batch, *size))
    return torch.tensor(values)[picks].to(device)


def classifier_work(batch, size, device):
    features = torch.randn(batch, 512, size[0] // 4, size[1] // 4).to(device)
    classifier = GyroplaneClassifier(512, 19).to(device)
    torch.nn.init.normal_(classifier.normals)
    return classifier, [features], [features, classifier.offsets, classifier.normals]


def cosine_work(batch, size, device):
    features = torch.randn(batch, 16, size[0] // 4, size[1] // 4).to(device)
    classifier = CosineClassifier(16, 19).to(device)
    return classifier, [features], [features, classifier.directions, classifier.scale]


def loss_work(kind, groups=None):
    def work(batch, size, device):
        loss = kind('cityscapes', group_labels=groups).to(device)
        logits = torch.randn(batch, getattr(loss, 'num_outputs', 19), size[0] // 4, size[1] // 4)
        labels = labels_of(batch, size, device, (*range(19), 255, *(groups or ())))
        logits = logits.to(device)
        return loss, [logits, labels], [logits]

    return work


def stereo_work(**settings):
    def work(batch, size, device):
        head, size = DisparityHead(hinge=0.01, **settings), (size[0] // 2, size[1] // 2)
        parts = [torch.randn(batch, 48, size[0] // 4, size[1] // 4).to(device) for _ in range(6)]
        truth = (200 * torch.rand(batch, *size)).to(device)

        def loss(truth, *parts):
            return sum(head.loss(list(zip(parts[:3], parts[3:], strict=True)), truth).values())

        return loss, [truth, *parts], parts

    return work


WORK = {
    'classifier': classifier_work,
    'cosine classifier': cosine_work,
    'cross-entropy': loss_work(GroupCrossEntropy),
    'cross-entropy with groups': loss_work(GroupCrossEntropy, GROUPS),
    'HSSN': loss_work(HSSNLoss),
    'HSSN with groups': loss_work(HSSNLoss, GROUPS),
    'stereo': stereo_work(),
    'multimodal stereo': stereo_work(neighbourhood=5),
}


def forward_and_backward(function, arguments, inputs):
    for tensor in inputs:
        tensor.requires_grad_()
    value = function(*arguments)
    return value, *torch.autograd.grad(value, inputs, torch.ones_like(value))


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        return operation(*args, **(kwargs or {}))


def count_operations(name, batch):
    """The meta device has no values, so anything that would wait for a GPU fails on it."""
    with torch.device('meta' if name == 'classifier' or 'stereo' in name else 'cpu'):
        work = WORK[name](batch, (512, 1024), 'meta')
    forward_and_backward(*work)  # This fills the caches of constant tables.
    with Operations() as operations:
        forward_and_backward(*work)
    return operations.count


@pytest.mark.parametrize('name', WORK)
def test_off_the_cpu_a_larger_batch_takes_no_more_operations(name):
    assert count_operations(name, 8) == count_operations(name, 2)


def test_the_classifier_takes_few_operations():
    assert count_operations('classifier', 8) <= 150


@pytest.mark.parametrize('name', WORK)
def test_it_compiles_without_a_graph_break_to_the_same_values(name, device):
    function, arguments, inputs = WORK[name](2, (32, 48), device)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend='aot_eager')
    torch.testing.assert_close(
        forward_and_backward(compiled, arguments, inputs),
        forward_and_backward(function, arguments, inputs),
        rtol=1e-4,
        atol=2e-4 if 'classifier' in name else 1e-5,
    )


def test_the_triplet_term_neither_waits_nor_breaks_the_graph():
    loss, labels = HSSNLoss('cityscapes'), labels_of(2, (32, 32), 'cpu')
    arguments = torch.randn(2, 26, 8, 8), labels, torch.randn(2, 16, 8, 8)
    compiled = torch.compile(loss, fullgraph=True, backend='eager')
    values = []
    for function in (compiled, loss):
        torch.manual_seed(0)
        values.append(function(*arguments))
    torch.testing.assert_close(*values)
    assert loss.to('meta')(*(tensor.to('meta') for tensor in arguments)).is_meta


def prediction(device, values=(*range(19), 255)):
    logits = 4 * functional.interpolate(torch.randn(1, 19, 5, 7), (30, 41), mode='bilinear')
    labels = labels_of(1, (120, 163), device, values)
    resized = Resized(logits[0].to(device), (Resize((120, 163)),))
    return {'coarse_logits': resized, 'gt_sem_seg': {'data': labels}, 'img_path': 'one.png'}


def test_scoring_an_image_does_not_wait_for_the_device():
    sample, metric = prediction('meta'), HierarchyMetric(keep_worst=2, backoff=True)
    metric.process({}, [sample, sample])
    assert not metric.results

    scores = HierarchyScores('cityscapes', group_labels=GROUPS).to('meta')
    scores.update(sample['coarse_logits'].coarse[None], sample['gt_sem_seg']['data'])
    assert scores.update_count == 1


@pytest.fixture(params=['imitated', pytest.param('cuda', marks=pytest.mark.gpu)])
def gpu(request):
    """A context that gives a GPU's name, or a CPU's on which the code takes a GPU's branches."""

    @contextlib.contextmanager
    def imitated():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.Tensor, 'is_cpu', False)
            yield 'cpu'

    return imitated if request.param == 'imitated' else lambda: contextlib.nullcontext('cuda')


@contextlib.contextmanager
def no_waiting(device):
    set_mode = torch.cuda.set_sync_debug_mode if device == 'cuda' else str
    set_mode('error')
    try:
        yield
    finally:
        set_mode('default')


@pytest.mark.parametrize('name', WORK)
def test_a_gpu_gives_the_values_of_a_cpu_without_waiting(name, gpu):
    torch.manual_seed(0)
    function, arguments, inputs = WORK[name](3, (64, 96), 'cpu')
    expected = forward_and_backward(function, arguments, inputs)
    with gpu() as device:
        torch.manual_seed(0)
        work = WORK[name](3, (64, 96), device)
        if name == 'classifier':
            work[0].load_state_dict(function.state_dict())
        forward_and_backward(*work)
        with no_waiting(device):
            found = forward_and_backward(*work)
    for one, other in zip(found, expected, strict=True):
        assert (one.cpu() - other).norm() <= 1e-4 * other.norm()


def test_a_gpu_gives_the_scores_of_a_cpu_without_waiting(gpu):
    def score(device):
        torch.manual_seed(0)
        metric = HierarchyMetric(keep_worst=2, backoff=True)
        first, *others = [prediction(device) for _ in range(4)]
        metric.process({}, [first])
        with no_waiting(device):
            metric.process({}, others)
        return metric.evaluate(4) | metric.total.backoff.at(0.5), metric.worst

    expected, worst = score('cpu')
    with gpu() as device:
        found, worst_on_gpu = score(device)
    assert found == pytest.approx(expected, abs=0.01)
    scores = [[image.score for image in images] for images in (worst, worst_on_gpu)]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


@pytest.mark.parametrize('value', [-3, 19, 1000])
def test_on_a_gpu_an_unknown_label_is_reported_at_the_end(gpu, value):
    with gpu() as device:
        good, bad = prediction(device), prediction(device, (0, 1, value))
        metric = HierarchyMetric()
        metric.process({}, [good, {**bad, 'img_path': 'bad.png'}])
        with pytest.raises(InputError, match=f'bad.png: label {value} is neither'):
            metric.evaluate(2)

        scores = HierarchyScores('cityscapes').to(device)
        for sample in (good, bad):
            scores.update(sample['coarse_logits'].coarse[None], sample['gt_sem_seg']['data'])
        count = int((bad['gt_sem_seg']['data'] == value).sum())
        with pytest.raises(InputError, match=f'{count} values that are neither a class'):
            scores.compute()


@pytest.mark.parametrize('value', [torch.nan, torch.inf])
def test_on_a_gpu_one_logit_that_is_not_finite_is_reported_at_the_end(gpu, value):
    with gpu() as device:
        sample, metric = prediction(device), HierarchyMetric(backoff=True)
        sample['coarse_logits'].coarse[3, 4, 5] = value
        metric.process({}, [sample])
        with pytest.raises(InputError, match=r'one\.png: the model gave NaN'):
            metric.evaluate(1)


@pytest.mark.parametrize(
    'setting',
    ["torch.set_float32_matmul_precision('high')", "torch.backends.fp32_precision = 'tf32'"],
)
def test_tf32_is_turned_off_and_restored_however_it_was_allowed(setting):
    if not hasattr(torch.backends, 'fp32_precision'):
        pytest.skip('this torch has only the older switches')
    program = f"""
import torch
from mmseg_hyp.ops.precision import without_tf32
{setting}
def allowed():
    owners = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    return [owner.fp32_precision == 'tf32' for owner in owners]
assert allowed() == [True, True]
with without_tf32():
    assert allowed() == [False, False], allowed()
assert allowed() == [True, True]
"""
    subprocess.run([sys.executable, '-c', program], check=True)


@pytest.mark.gpu
@pytest.mark.parametrize('ranks', [1, 2])
def test_nccl_ranks_train_and_give_the_scores_of_one_process(ranks, streets, tmp_path):
    if torch.cuda.device_count() < ranks:
        pytest.skip(f'needs {ranks} GPUs')
    gpus = {'CUDA_VISIBLE_DEVICES': os.environ.get('CUDA_VISIBLE_DEVICES', '0,1')}
    data, trained = ['--data-root', streets], tmp_path / 'run'
    flags = ['--work-dir', trained, *options(train_cfg__max_iters=4)]
    run(REPOSITORY / 'tools/dist_train.sh', TINY, ranks, *data, *flags, **gpus)
    run(REPOSITORY / 'tools/dist_test.sh', TINY, trained, ranks, *data, **gpus)
    assert command('test', TINY, trained, *data, '--work-dir', tmp_path / 'one') == 0
    (found,), (expected,) = (
        results_in(at)['domains'].values() for at in (trained, tmp_path / 'one')
    )
    assert found['images'] == 5
    assert found['metrics'] == pytest.approx(expected['metrics'], abs=0.01)


@pytest.mark.parametrize('flags', [[], ['--fp32']], ids=['default', 'fp32'])
def test_the_commands_turn_tf32_off_where_they_promise_float32(flags, streets, tmp_path):
    allowed = {True: set(), False: set()}

    def record(module, _):
        if isinstance(module, GyroplaneClassifier):
            allowed[module.training].add(torch.backends.cudnn.allow_tf32)

    data = ['--data-root', streets]
    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        assert command('train', TINY, '--smoke', *data, '--work-dir', tmp_path, *flags) == 0
        assert command('test', TINY, tmp_path, *data) == 0
        Predictor(tmp_path)(next(streets.rglob('*leftImg8bit.png')))
    assert allowed == {True: {not flags}, False: {False}}
    assert results_in(tmp_path)['tf32'] is False
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(('amp', 'expected'), [(None, 'OptimWrapper'), (True, 'AmpOptimWrapper')])
def test_a_cpu_without_bfloat16_emulates_it_only_on_request(amp, expected, monkeypatch):
    monkeypatch.setattr('torch.cuda.is_available', lambda: False)
    monkeypatch.setattr('torch.cpu._is_avx512_bf16_supported', lambda: False)
    config = load_config(REPOSITORY / 'configs/horizon/lines_r18.py')
    set_precision(config, amp)
    assert config.optim_wrapper.type == expected
