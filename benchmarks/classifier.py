"""Gyroplane logits against a plain 1x1 convolution, forward plus backward."""

from collections.abc import Iterator

import torch
from torch.nn import functional

from benchmarks.timing import Case
from mmseg_hyp.geometry import gyroplane_logits


def cases(device: str) -> Iterator[Case]:
    yield _case(device, (2, 512, 128, 256), 19, channels_last=True, target=2.0)
    yield _case(device, (2, 512, 128, 256), 19, channels_last=False)
    yield _case(device, (2, 512, 128, 256), 150, channels_last=True)
    yield _case(device, (3, 96, 45, 61), 19, channels_last=False)


def _case(
    device: str,
    shape: tuple[int, int, int, int],
    classes: int,
    channels_last: bool,
    target: float | None = None,
) -> Case:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    features = torch.randn(shape, device=device).relu().contiguous(memory_format=layout)
    offsets, normals = 0.01 * torch.randn(2, classes, shape[1], device=device)
    weight, bias = normals[..., None, None].clone(), torch.zeros(classes, device=device)
    for tensor in (features, offsets, normals, weight, bias):
        tensor.requires_grad_()
    # Each contender gets its gradient in the layout of its own output.
    our_grads = torch.randn_like(gyroplane_logits(features, offsets, normals))
    conv_grads = torch.randn_like(functional.conv2d(features, weight, bias))

    def ours() -> object:
        inputs = (features, offsets, normals)
        return torch.autograd.grad(gyroplane_logits(*inputs), inputs, our_grads)

    def convolution() -> object:
        inputs = (features, weight, bias)
        return torch.autograd.grad(functional.conv2d(*inputs), inputs, conv_grads)

    size = 'x'.join(map(str, shape))
    name = f'classifier {size}, {classes} classes' + ', channels-last' * channels_last
    return Case(name, ours, convolution, target)
