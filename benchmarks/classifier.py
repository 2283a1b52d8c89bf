"""Gyroplane logits against a plain 1x1 convolution, forward plus backward."""

from collections.abc import Iterator

import geoopt
import torch
from hypll.manifolds.poincare_ball import Curvature, PoincareBall
from hypll.manifolds.poincare_ball.math.linalg import poincare_hyperplane_dists
from hypll.nn import HLinear
from hypll.tensors import TangentTensor
from torch.nn import functional

from benchmarks.timing import Case
from mmseg_hyp.geometry import gyroplane_logits

_MARGIN = 4e-3


def cases(device: str) -> Iterator[Case]:
    torch.backends.cudnn.allow_tf32 = False  # The convolution gets our precision.
    paper = (2, 512, 128, 256)
    for channels_last in (True, False):
        yield _case(device, paper, 19, channels_last, 1.5, 1.25)
        yield _case(device, paper, 150, channels_last, 2.5)
    if device != 'cpu':
        yield _case(device, (8, *paper[1:]), 19, True, 1.5)
        yield _case(device, (8, *paper[1:]), 19, False, 1.5)
    yield _case(device, paper, 2, True)
    yield _case(device, (3, 96, 45, 61), 19, False)
    yield from _libraries(device)
    torch.backends.cudnn.allow_tf32 = True


def _libraries(device: str) -> Iterator[Case]:
    """On a sixteenth of the paper's pixels, as geoopt builds pixels x classes x channels."""
    ours = _case(device, (2, 512, 32, 64), 19, True).ours
    pixels = torch.randn(2 * 32 * 64, 512, device=device).relu().requires_grad_()
    offsets, normals = (
        0.01 * torch.randn(19, 512, device=device, requires_grad=True) for _ in 'rw'
    )
    ball, manifold = geoopt.PoincareBall().to(device), PoincareBall(Curvature(1.0)).to(device)
    layer = HLinear(512, 19, manifold).to(device)

    def with_geoopt() -> object:
        points = ball.expmap0(pixels).unsqueeze(1)
        logits = ball.dist2plane(points, offsets, normals, signed=True, scaled=True)
        return torch.autograd.grad(
            (ball.lambda_x(offsets) * logits).sum(), [pixels, offsets, normals]
        )

    def with_hypll() -> object:
        points = manifold.expmap(TangentTensor(pixels, manifold=manifold, man_dim=1)).tensor
        logits = poincare_hyperplane_dists(points, layer.z.tensor, layer.bias, manifold.c(), 1)
        return torch.autograd.grad(logits.sum(), [pixels, layer.z.tensor, layer.bias])

    name = 'classifier 2x512x32x64, 19 classes, against'
    yield Case(f"{name} geoopt's `dist2plane`", ours, with_geoopt, 0.5)
    yield Case(f'{name} HypLL', ours, with_hypll, 0.5)


def _case(
    device: str,
    shape: tuple[int, int, int, int],
    classes: int,
    channels_last: bool,
    *targets: float,
) -> Case:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    features = torch.randn(shape, device=device).relu().contiguous(memory_format=layout)
    offsets, normals = 0.01 * torch.randn(2, classes, shape[1], device=device)
    weight, bias = normals[..., None, None].clone(), torch.zeros(classes, device=device)
    for tensor in (features, offsets, normals, weight, bias):
        tensor.requires_grad_()
    # Each contender gets its gradient in the layout of its own output.
    our_grads = torch.randn_like(gyroplane_logits(features, offsets, normals, margin=_MARGIN))
    conv_grads = torch.randn_like(functional.conv2d(features, weight, bias))

    def ours() -> object:
        inputs = (features, offsets, normals)
        return torch.autograd.grad(gyroplane_logits(*inputs, margin=_MARGIN), inputs, our_grads)

    def convolution() -> object:
        inputs = (features, weight, bias)
        return torch.autograd.grad(functional.conv2d(*inputs), inputs, conv_grads)

    size = 'x'.join(map(str, shape))
    name = f'classifier {size}, {classes} classes' + ', channels-last' * channels_last
    return Case(name, ours, convolution, *targets)
