import copy

import geoopt
import pytest
import torch
from mmengine.optim import PolyLR
from mmengine.optim import build_optim_wrapper as build_stock_wrapper
from torch import nn

from mmseg_hyp.models.classifier import GyroplaneClassifier

PAPER = dict(
    optimizer=dict(type='SGD', lr=0.01, momentum=0.9, weight_decay=5e-5),
    offsets=dict(type='RiemannianSGD', lr=1e-4, momentum=0.9),
    normals=dict(type='SGD', lr=1e-3),
)


def build_optim_wrapper(model, settings):
    return build_stock_wrapper(
        model, dict(settings, constructor='RiemannianOptimWrapperConstructor')
    )


def network(device='cpu'):
    model = nn.Sequential(nn.Conv2d(3, 6, 1), GyroplaneClassifier(6, 4, curvature=2))
    model[1].normals.data.normal_()
    return model.to(device)


def loss_of(model, seed):
    generator = torch.Generator().manual_seed(seed)
    images = torch.randn(2, 3, 4, 4, generator=generator).to(model[0].weight.device)
    return nn.functional.cross_entropy(model(images), images.argmax(1))


def test_each_parameter_steps_as_under_its_own_optimiser(device):
    model = network(device)
    twin = copy.deepcopy(model)
    twin[1].offsets.manifold.to(device)
    wrapper = build_optim_wrapper(model, PAPER)
    separate = [
        torch.optim.SGD(twin[0].parameters(), lr=0.01, momentum=0.9, weight_decay=5e-5),
        geoopt.optim.RiemannianSGD([twin[1].offsets], lr=1e-4, momentum=0.9),
        torch.optim.SGD([twin[1].normals], lr=1e-3),
    ]
    for step in range(3):
        wrapper.update_params(loss_of(model, step))
        loss_of(twin, step).backward()
        for optimizer in separate:
            optimizer.step()
            optimizer.zero_grad()
    assert model[1].offsets.any()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize(
    ('main', 'expected'), [('SGD', 'RiemannianSGD'), ('AdamW', 'RiemannianAdam')]
)
def test_offsets_stay_in_the_ball_without_being_configured(main, expected):
    model = network()
    wrapper = build_optim_wrapper(model, dict(optimizer=dict(type=main, lr=500)))
    for step in range(3):
        wrapper.update_params(loss_of(model, step))
    assert type(wrapper.optimizer.optimizers[1]).__name__ == expected
    assert 0.5 < 2**0.5 * model[1].offsets.norm(dim=1).max() < 1


@pytest.mark.parametrize(
    'constructor', ['DefaultOptimWrapperConstructor', 'ForceDefaultOptimWrapperConstructor']
)
def test_another_constructor_is_refused_alone_and_works_as_the_base(constructor):
    model = network()
    settings = dict(optimizer=dict(type='SGD', lr=0.1), paramwise_cfg=dict(bias_lr_mult=2.0))
    wrapper = build_stock_wrapper(model, dict(settings, constructor=constructor))
    with pytest.raises(ValueError, match='RiemannianOptimWrapperConstructor'):
        wrapper.update_params(loss_of(model, 0))
    assert not model[1].offsets.any()

    wrapper = build_optim_wrapper(model, dict(settings, base_constructor=constructor))
    wrapper.update_params(loss_of(model, 0))
    assert model[1].offsets.any()
    assert [group['lr'] for group in wrapper.optimizer.param_groups] == [0.1, 0.2, 0.1, 0.001]


def test_a_torch_optimiser_is_refused_unless_the_offsets_are_frozen():
    model = copy.deepcopy(network())
    optimizer = torch.optim.AdamW(model.parameters())
    loss_of(model, 0).backward()
    with pytest.raises(ValueError, match=r'Euclidean step.*with_gyroplane_optimizers'):
        optimizer.step()
    optimizer.zero_grad()
    model[1].offsets.requires_grad_(False)
    loss_of(model, 0).backward()
    optimizer.step()


def test_one_schedule_covers_every_group_also_after_a_reload():
    model = network()
    wrapper = build_optim_wrapper(model, PAPER)
    schedule = PolyLR(wrapper, power=0.9, eta_min=5e-5, end=11, by_epoch=False)
    for step in range(5):
        wrapper.update_params(loss_of(model, step))
        schedule.step()
        wrapper.load_state_dict(wrapper.state_dict())
    rates = [part.param_groups[0]['lr'] for part in wrapper.optimizer.optimizers]
    assert rates == pytest.approx([5e-5 + (rate - 5e-5) * 0.5**0.9 for rate in (0.01, 1e-4, 1e-3)])


def test_amp_lowers_the_network_but_not_the_classifier(device):
    model = network(device)
    wrapper = build_optim_wrapper(model, dict(PAPER, type='AmpOptimWrapper', loss_scale='dynamic'))
    for step in range(12):  # on a GPU, the first steps only find the loss scale
        with wrapper.optim_context(model):
            features = model[0](torch.ones(1, 3, 1, 1, device=device))
            assert (features.element_size(), model[1](features).element_size()) == (2, 4)
            loss = loss_of(model, step)
        wrapper.update_params(loss)
    assert model[1].offsets.any()


def test_offsets_need_a_riemannian_optimiser_and_a_hyperbolic_head():
    with pytest.raises(ValueError, match='RiemannianSGD or RiemannianAdam'):
        build_optim_wrapper(network(), dict(PAPER, offsets=dict(type='SGD', lr=1)))
    with pytest.raises(ValueError, match='no head is hyperbolic'):
        build_optim_wrapper(nn.Linear(2, 2), PAPER)


@pytest.mark.parametrize('settings', [dict(type='SGD', momentum=0.9), dict(type='AdamW')])
def test_groups_with_equal_settings_step_together_and_are_stored_apart(settings, device):
    model = nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(3))).to(device)
    twin = copy.deepcopy(model)
    rates = dict(custom_keys={'0.': dict(lr_mult=0.1)})
    wrapper = build_optim_wrapper(
        model, dict(optimizer=dict(settings, lr=0.1), paramwise_cfg=rates)
    )
    plain = getattr(torch.optim, settings['type'])(
        [
            {'params': [parameter], 'lr': 0.01 if name.startswith('0.') else 0.1}
            for name, parameter in twin.named_parameters()
        ],
        **{key: value for key, value in settings.items() if key != 'type'},
    )
    counts = []
    wrapper.optimizer.register_step_pre_hook(
        lambda optimizer, *_: counts.append(len(optimizer.param_groups))
    )
    schedules = [PolyLR(target, end=5, by_epoch=False) for target in (wrapper, plain)]
    for step in range(3):
        wrapper.update_params(loss_of(model, step))
        loss_of(twin, step).backward()
        plain.step()
        plain.zero_grad()
        for schedule in schedules:
            schedule.step()
    assert counts == [2, 2, 2] and len(wrapper.optimizer.state_dict()['param_groups']) == 6
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
