import geoopt
import pytest
import torch

from mmseg_hyp.checkpoints.reading import require_fit
from mmseg_hyp.geometry import gyroplane_logits
from mmseg_hyp.models.classifier import GyroplaneClassifier
from mmseg_hyp.studies.analysis.features import Ball


def geoopt_logits(features, offsets, normals, curvature, margin):
    """Eq. 7 and 11 by Möbius addition, in float64."""
    ball = geoopt.PoincareBall(torch.tensor(curvature, dtype=torch.float64)).to(features.device)
    points = ball.expmap0(features.movedim(1, -1), project=False)
    cap = (1 - margin) / curvature**0.5
    points = points * (cap / points.norm(dim=-1, keepdim=True)).clamp_max(1)
    distances = ball.dist2plane(points.unsqueeze(-2), offsets, normals, signed=True, scaled=True)
    return (ball.lambda_x(offsets) * distances).movedim(-1, 1)


def problem(curvature, scale, device='cpu', channels=37, radius=0.6):
    features = scale * torch.randn(2, channels, 5, 7, dtype=torch.float64) / channels**0.5
    offsets, normals = torch.randn(2, 4, channels, dtype=torch.float64)
    offsets *= radius * torch.rand(4, 1) / offsets.norm(dim=1, keepdim=True) / curvature**0.5
    return [tensor.to(device).requires_grad_() for tensor in (features, offsets, normals)]


@pytest.mark.parametrize(
    ('feature', 'expected'), [((0.3, -0.4), (1.3137, 3.4127)), ((3.0, -4.0), (11.4036, 20.722))]
)
def test_known_values(feature, expected):
    offsets, normals = torch.tensor([[0, 0], [0.2, 0.1]]), torch.tensor([[1, 0], [0.5, -1.5]])
    logits = gyroplane_logits(torch.tensor(feature).view(1, 2, 1, 1), offsets, normals, 1, 4e-3)
    assert logits.flatten().tolist() == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize('layout', [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(('curvature', 'margin'), [(1, 4e-3), (0.1, 4e-3), (3, 0.5)])
@pytest.mark.parametrize('scale', [0.01, 1, 8])
def test_logits_and_gradients_match_geoopt(device, scale, curvature, margin, layout):
    inputs = problem(curvature, scale, device)
    ours = gyroplane_logits(
        inputs[0].contiguous(memory_format=layout), *inputs[1:], curvature, margin
    )
    theirs = geoopt_logits(*inputs, curvature, margin)
    torch.testing.assert_close(ours, theirs, rtol=1e-8, atol=1e-8)
    weights = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(logits, inputs, weights) for logits in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16, torch.float16])
def test_runs_in_float32_under_autocast(device, dtype):
    features, offsets, normals = (tensor.detach() for tensor in problem(1, 8, device))
    features, offsets, normals = features.to(dtype), offsets.float(), normals.float()
    with torch.autocast(device, torch.bfloat16):
        logits = gyroplane_logits(features, offsets, normals, margin=4e-3)
    exact = geoopt_logits(features.double(), offsets.double(), normals.double(), 1, 4e-3)
    assert logits.dtype == torch.float32
    torch.testing.assert_close(logits.double(), exact, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize('scale', [0, 1e-30, 1, 1e15, 1e30])
@pytest.mark.parametrize('radius', [0, 0.999, 1 - 1e-7])
@pytest.mark.parametrize('feature_map', ['exponential', 'clip'])
def test_extremes_stay_finite(device, dtype, scale, radius, feature_map):
    features, offsets, normals = (tensor.detach() for tensor in problem(1, scale, device))
    offsets = radius * torch.nn.functional.normalize(offsets)
    inputs = [tensor.to(dtype).requires_grad_() for tensor in (features, offsets, normals)]
    logits = gyroplane_logits(*inputs, margin=4e-3, feature_map=feature_map)
    for tensor in (logits, *torch.autograd.grad(logits.sum(), inputs)):
        assert tensor.isfinite().all()


def test_past_the_cap_only_the_direction_counts():
    features, offsets, normals = (tensor.float() for tensor in problem(1, 10))
    near, far = (
        gyroplane_logits(scale * features, offsets, normals, margin=4e-3) for scale in (1, 1e12)
    )
    torch.testing.assert_close(near, far, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    'bad',
    [{'curvature': 0}, {'curvature': -1}, {'margin': 0}, {'margin': 1}, {'feature_map': 'tanh'}],
)
def test_refuses_settings_that_describe_no_ball(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        gyroplane_logits(*problem(1, 1), **{'margin': 0.5, **bad})


def test_refuses_mismatched_channels():
    features, offsets, normals = problem(1, 1)
    with pytest.raises(ValueError, match=r'\(2, 36, 5, 7\)'):
        gyroplane_logits(features[:, 1:], offsets, normals, margin=4e-3)


def test_the_margin_must_be_given():
    with pytest.raises(ValueError, match=r'margin=4e-3.*margin=0\.5'):
        gyroplane_logits(*problem(1, 1))


def clipped_points(features, curvature, margin):
    cap = (1 - margin) / curvature**0.5
    return features * (cap / features.norm(dim=-1, keepdim=True)).clamp_max(1)


@pytest.mark.parametrize(('curvature', 'margin'), [(1, 4e-3), (0.1, 4e-3), (3, 0.5)])
@pytest.mark.parametrize('scale', [0.01, 1, 8])
def test_the_clip_map_matches_mobius_addition(device, scale, curvature, margin):
    features, offsets, normals = inputs = problem(curvature, scale, device)
    ball = geoopt.PoincareBall(torch.tensor(curvature, dtype=torch.float64)).to(device)
    points = clipped_points(features.movedim(1, -1), curvature, margin).unsqueeze(-2)
    distances = ball.dist2plane(points, offsets, normals, signed=True, scaled=True)
    expected = (ball.lambda_x(offsets) * distances).movedim(-1, 1)

    found = gyroplane_logits(*inputs, curvature, margin, 'clip')
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-8)
    weights = torch.randn_like(expected)
    gradients = [torch.autograd.grad(logits, inputs, weights) for logits in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-6)
    single = gyroplane_logits(*(tensor.float() for tensor in inputs), curvature, margin, 'clip')
    torch.testing.assert_close(single.double(), expected, rtol=1e-3, atol=2e-3)


def test_analyses_measure_distances_with_the_clip_map():
    classifier = GyroplaneClassifier(5, 3, 2.0, 0.1, 'clip').double().requires_grad_(False)
    classifier.offsets.normal_(std=0.1)
    classifier.normals.normal_()
    features = torch.randn(8, 5, dtype=torch.float64) * torch.logspace(-2, 1, 8).unsqueeze(1)
    ball = geoopt.PoincareBall(torch.tensor(2.0, dtype=torch.float64))
    points = clipped_points(features, 2.0, 0.1)

    space = Ball(classifier)
    assert space.cap == pytest.approx(0.9 / 2**0.5)
    torch.testing.assert_close(space.norms(features.norm(dim=1)), points.norm(dim=1))
    torch.testing.assert_close(
        space.distances(features[:4], features[4:]), ball.dist(points[:4, None], points[4:])
    )
    torch.testing.assert_close(
        space.to_planes(features),
        ball.dist2plane(points[:, None], classifier.offsets, classifier.normals),
    )


@pytest.mark.parametrize(('saved', 'other'), [('clip', 'exponential'), ('exponential', 'clip')])
def test_a_checkpoint_records_its_feature_map(saved, other):
    def model(feature_map):
        return torch.nn.Sequential(GyroplaneClassifier(2, 3, feature_map=feature_map))

    weights = model(saved).state_dict()
    unspecified = model(None)
    require_fit(unspecified, weights, None)
    assert unspecified[0].feature_map == saved
    with pytest.raises(ValueError, match='does not fit'):
        require_fit(model(other), weights, None)
