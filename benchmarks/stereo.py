"""The stereo head, loss and training step against ``plain_stereo``, and prediction against SGBM."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from mmseg.registry import MODELS

from benchmarks import plain_stereo, sgbm
from benchmarks.timing import Case
from mmseg_hyp.config.loading import load_config
from mmseg_hyp.engine.speed import mixed_precision, prepare_for_inference, put_channels_last
from mmseg_hyp.ops.precision import without_tf32
from mmseg_hyp.tasks.stereo.head import DisparityHead
from mmseg_hyp.tasks.stereo.scenes import generate_pair


def cases(device: str) -> Iterator[Case]:
    for size in ((128, 256), (500, 741), (1000, 1482)):
        yield Case(
            f'small stereo network against SGBM, {size[0]}x{size[1]}', *_matchers(device, size)
        )
    for size in ((256, 512), (540, 960)):
        name = f'stereo head and loss, {size[0]}x{size[1]}'
        ours, plain = _losses(device, size)
        yield Case(name, ours, plain, 0.5, 0.25)
        multimodal, _ = _losses(device, size, neighbourhood=5)
        yield Case(f'{name}: multimodal against unimodal', multimodal, ours, 2)
    yield Case('stereo head and loss, 256x512, multimodal', *_losses(device, (256, 512), 5), 0.5)
    for batch in (1,) if device == 'cpu' else (2, 8):
        name = f'stereo training step, {batch}x256x512'
        plain = plain_step(device, batch, amp=False)
        if batch < 8:
            steps = (our_step(device, batch, amp=False), plain)
            yield Case(f'{name}, float32', *map(without_tf32(), steps), 0.5)
        if mixed_precision() is not None:
            ours = our_step(device, batch, amp=True)
            yield Case(f'{name}, the defaults of each', ours, plain)
            yield Case(f'{name}, bfloat16', ours, plain_step(device, batch, amp=True), 0.5)


def _pair(device: str, size: tuple[int, int]) -> list[torch.Tensor]:
    views, truth = (torch.from_numpy(own).to(device) for own in generate_pair([0], size, 190))
    return [views.permute(0, 3, 1, 2).unsqueeze(0), truth.unsqueeze(0)]


def _matchers(device: str, size: tuple[int, int]) -> list[Callable[[], Any]]:
    """From two views to the disparities and their uncertainty. No time depends on the weights."""
    model = MODELS.build(load_config('configs/stereo/middlebury.py').model).to(device)
    prepare_for_inference(model)
    views, _ = _pair(device, size)
    pixels = views[0].movedim(1, 3).cpu().numpy()
    return [
        torch.inference_mode()(lambda: model(views, mode='predict')[0]['distributions'].maps()),
        lambda: sgbm.tuned(pixels),
    ]


def _losses(device: str, size: tuple[int, int], neighbourhood: int = 1) -> list[Callable[[], Any]]:
    """From the three outputs at a quarter of the size to their gradients."""
    head, (_, truth) = DisparityHead(hinge=0.01, neighbourhood=neighbourhood), _pair(device, size)
    coarse = 3 * torch.randn(6, 1, 48, size[0] // 4, size[1] // 4, device=device)
    leaves = [part.clone().requires_grad_() for part in coarse]
    outputs = list(zip(leaves[:3], leaves[3:], strict=True))
    return [
        lambda: torch.autograd.grad(sum(head.loss(outputs, truth).values()), leaves),
        lambda: torch.autograd.grad(plain_stereo.loss(head, outputs, truth), leaves),
    ]


def our_step(device: str, batch: int, amp: bool) -> Callable[[], Any]:
    model = _model(device, amp)
    return _step(
        model,
        device,
        batch,
        amp,
        lambda views, truth: sum(model(views, {'truth': truth}, 'loss').values()),
    )


def plain_step(device: str, batch: int, amp: bool) -> Callable[[], Any]:
    model = _model(device, amp)
    model.neck.__class__ = plain_stereo.PlainAggregation
    return _step(
        model,
        device,
        batch,
        amp,
        lambda views, truth: plain_stereo.loss(model.head, model(views), truth),
    )


def _model(device: str, amp: bool) -> Any:
    torch.backends.cudnn.benchmark = True
    model = MODELS.build(load_config('configs/stereo/hinge_psmnet.py').model).to(device)
    if amp:
        put_channels_last(model)
    return model


def _step(
    model: Any, device: str, batch: int, amp: bool, loss: Callable[..., Any]
) -> Callable[[], Any]:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    views, truth = (torch.cat([part] * batch) for part in _pair(device, (256, 512)))

    def step() -> None:
        with torch.autocast(views.device.type, torch.bfloat16, enabled=amp):
            value = loss(views, truth)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
