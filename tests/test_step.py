"""Training steps, against PyTorch's."""

import numpy as np
import pytest
import torch
from helpers import TARGETS, assert_close, every_device

import tatamu
from tatamu import DataError, SettingError, ShapeError, nn, optim
from tatamu.backends.cpu.threads import Team
from tatamu.nn import functional as F
from tatamu.nn.module import layer_graph
from tatamu.nn.step import training_graph


def small_net(kit):
    return kit.Sequential(
        kit.Conv2d(2, 6, (3, 2), padding=1),
        kit.ReLU(),
        kit.MaxPool2d(2),
        kit.Conv2d(6, 19, 2, stride=(1, 2)),
        kit.AvgPool2d((2, 1)),
        kit.Flatten(),
        kit.Linear(38, 5),
    )


def twins():
    torch.manual_seed(0)
    net, twin = small_net(nn), small_net(torch.nn)
    net.load_state_dict({name: value.numpy() for name, value in twin.state_dict().items()})
    return net, twin.double()


def batch(rng, count=20):
    return rng.standard_normal((count, 2, 8, 9)).astype("f"), rng.integers(0, 5, count)


def train_both(step, twin, twin_optimizer, rng, counts):
    for count in counts:
        x, labels = batch(rng, count)
        twin_optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            twin(torch.tensor(x).double()), torch.tensor(labels)
        )
        loss.backward()
        twin_optimizer.step()
        assert step(x, labels) == pytest.approx(loss.item(), rel=2e-5)
    for name, array in step.module.state_dict().items():
        assert_close(array, twin.state_dict()[name].numpy(), 1e-4)


@every_device
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
        ("AdamW", {"lr": 0.01, "betas": (0.8, 0.99), "eps": 1e-4, "weight_decay": 0.1}),
    ],
)
def test_optimisers_match_pytorch_across_batch_sizes(device, name, settings, rng):
    net, twin = twins()
    step = tatamu.compile_step(net, getattr(optim, name)(**settings), device=device)
    twin_optimizer = getattr(torch.optim, name)(twin.parameters(), **settings)
    train_both(step, twin, twin_optimizer, rng, [33, 16, 5, 1, 150, 6])


def test_groups_freezing_and_changing_the_rate(rng):
    net, twin = twins()
    optimizer = optim.AdamW([{"params": net[6], "lr": 0.02}, {"weight_decay": 0.5}], eps=1e-4)
    groups = [{"params": twin[6].parameters(), "lr": 0.02}, {"params": twin[:6].parameters()}]
    twin_optimizer = torch.optim.AdamW([groups[0], groups[1] | {"weight_decay": 0.5}], eps=1e-4)
    step, first = tatamu.compile_step(net, optimizer), net.state_dict()["0.weight"]

    net[0].freeze(), twin[0].requires_grad_(False)
    train_both(step, twin, twin_optimizer, rng, [20] * 3)
    np.testing.assert_array_equal(net[0].weight.data, first)

    net[0].unfreeze(), twin[0].requires_grad_(True)
    optimizer.param_groups[1]["lr"] = twin_optimizer.param_groups[1]["lr"] = 0.03
    train_both(step, twin, twin_optimizer, rng, [20] * 3)


def test_one_cycle_matches_pytorch():
    twin = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule, mine = torch.optim.lr_scheduler.OneCycleLR(twin, 0.1, 50), optim.one_cycle(0.1, 50)
    for step in range(50):
        assert mine(step) == pytest.approx(twin.param_groups[0]["lr"])
        twin.step(), schedule.step()


def test_a_schedule_follows_the_steps(rng):
    optimizer = optim.SGD(lr=optim.step_decay(1.0, every=2, factor=0.5))
    net = nn.Linear(1, 1)
    net.bias.data = [0]
    step = tatamu.compile_step(net, optimizer, loss=lambda y: y.mean())
    for _ in range(5):
        step(np.zeros((3, 1)))
    assert net.bias.data.item() == pytest.approx(-3.25)


def test_weights_loaded_between_steps_are_used(rng):
    net, (x, labels) = twins()[0], batch(rng)
    start, step = net.state_dict(), tatamu.compile_step(net, optim.SGD(lr=0.5))
    first = step(x, labels)
    assert F.cross_entropy(net(x), labels) == pytest.approx(step(x, labels), rel=1e-5)
    net.load_state_dict(start)
    assert step(x, labels) == first


@pytest.mark.parametrize("device", TARGETS)
def test_any_number_of_threads_gives_the_same_bits(device, rng):
    x, labels, results = rng.standard_normal((100, 1, 28, 28)), rng.integers(0, 10, 100), []
    for threads in (1, 2, 5):
        net = tatamu.create_model("lenet5", seed=0)
        step = tatamu.compile_step(net, optim.AdamW(), threads=threads, device=device)
        losses = [step(x, labels) for _ in range(5)]
        results.append((losses, [array.tobytes() for array in net.state_dict().values()]))
    assert results[0] == results[1] == results[2]


def test_a_step_is_one_native_call(rng, monkeypatch):
    step, calls, run = tatamu.compile_step(twins()[0], optim.AdamW()), [], Team.run
    step(*batch(rng))
    monkeypatch.setattr(Team, "run", lambda *args: calls.append(run(*args)))
    step(*batch(rng))
    assert len(calls) == 1


@every_device
def test_a_step_in_segments_lets_its_caller_change_the_gradients(device, rng):
    (x, labels), net, seen = batch(rng), twins()[0], {}
    before, want = net.state_dict(), tatamu.grad(net, device="reference")(x, labels)

    def halve(name, gradient):
        seen[name] = gradient.copy()
        gradient /= 2

    tatamu.compile_step(net, optim.SGD(lr=1), device=device, on_gradient=halve)(x, labels)
    assert [name[0] for name in seen] == ["6", "6", "3", "3", "0", "0"]
    for name, gradient in want.items():
        assert_close(seen[name], gradient)
        assert_close(net.state_dict()[name], before[name] - gradient / 2)


@pytest.mark.parametrize("label", [5, -1, 1.5, np.nan, 2**40])
@pytest.mark.parametrize("loss", [F.cross_entropy, lambda y, t: F.cross_entropy(y, t.reshape(-1))])
def test_a_label_out_of_range_is_refused_and_trains_nothing(label, loss, rng):
    net, x = twins()[0], batch(rng, 3)[0]
    before = net.state_dict()["6.bias"]
    with pytest.raises(DataError, match=r"in row 1.*5 classes.*0 to 4"):
        tatamu.compile_step(net, optim.SGD(), loss)(x, [0, label, 1])
    np.testing.assert_array_equal(net[6].bias.data, before)


def test_other_mistakes_in_a_step(rng):
    net, (x, labels) = twins()[0], batch(rng)
    step = tatamu.compile_step(net, optim.SGD())
    step(x, labels)
    with pytest.raises(ShapeError, match=r"\(20, 5\) and \(19\).*one label for each image"):
        step(x, labels[1:])
    with pytest.raises(DataError, match="empty batch"):
        step(x[:0], labels[:0])
    net.freeze()
    with pytest.raises(SettingError, match="nothing to train"):
        step(x, labels)


def normalised_net(kit, **options):
    norm = kit.BatchNorm2d(6, **options)
    return kit.Sequential(
        *(kit.Conv2d(2, 6, 3, bias=False), norm, kit.ReLU(), kit.Conv2d(6, 6, 3, bias=False), norm),
        *(kit.AdaptiveMaxPool2d(1), kit.Flatten(), kit.Linear(6, 5)),
    )


@every_device
@pytest.mark.parametrize("options", [{}, {"momentum": None}, {"affine": False, "momentum": 0.5}])
def test_batch_norm_trains_and_tracks_as_in_pytorch(device, options, rng):
    torch.manual_seed(0)
    net, twin = normalised_net(nn, **options), normalised_net(torch.nn, **options)
    net.load_state_dict({name: value.numpy() for name, value in twin.state_dict().items()})
    step = tatamu.compile_step(net, optim.SGD(lr=0.1), device=device)
    train_both(step, twin.double(), torch.optim.SGD(twin.parameters(), lr=0.1), rng, [20, 1, 7])
    x = batch(rng)[0]
    assert_close(net(x), twin.eval()(torch.tensor(x).double()).detach().numpy(), 1e-4)


def widening_net(kit):
    widen = kit.Conv2d(17, 70, 1, bias=False), kit.BatchNorm2d(70), kit.Tanh()
    head = kit.AdaptiveAvgPool2d(1), kit.Flatten(), kit.Linear(70, 5)
    return kit.Sequential(kit.Conv2d(2, 17, (3, 2)), kit.Sigmoid(), *widen, *head)


@every_device
def test_batch_norm_after_a_widening_layer_never_needs_that_layers_result(device, rng):
    torch.manual_seed(0)
    net, twin = widening_net(nn), widening_net(torch.nn)
    net.load_state_dict({name: value.numpy() for name, value in twin.state_dict().items()})
    step = tatamu.compile_step(net, optim.SGD(lr=0.1), device=device)
    train_both(step, twin.double(), torch.optim.SGD(twin.parameters(), lr=0.1), rng, [20, 1, 7])
    operators = {node.op for node in training_graph(layer_graph(net, (7, 2, 8, 9))).nodes}
    assert "outer_sum" in operators
    assert "normalise" not in operators


def test_a_frozen_backbone_keeps_every_bit_and_uses_its_stored_statistics(rng):
    net, (x, labels) = normalised_net(nn), batch(rng)
    tatamu.compile_step(net, optim.SGD(lr=0.1))(x, labels)
    before = net[:7].freeze().state_dict()
    step = tatamu.compile_step(net, optim.AdamW(weight_decay=0.01))
    for _ in range(3):
        assert F.cross_entropy(net(x), labels) == pytest.approx(step(x, labels), rel=1e-5)
    for name, array in before.items():
        np.testing.assert_array_equal(net.state_dict()[name], array)


def test_batch_norm_refuses_to_train_on_one_value():
    step = tatamu.compile_step(nn.Sequential(bn=nn.BatchNorm2d(4)), optim.SGD(), lambda y: y.sum())
    with pytest.raises(ShapeError, match=r"bn.*\(1, 4, 1, 1\).*at least 2 images"):
        step(np.ones((1, 4, 1, 1)))


def dropped(device, seed, steps):
    """The gradients of two dropout layers' inputs, step by step."""
    net, masks = nn.Module(), []
    net.a, net.b = nn.Parameter(np.ones((19, 30, 31))), nn.Parameter(np.ones((19, 30, 31)))
    net.forward = lambda x: F.dropout(net.a * x, 0.25) + F.dropout(net.b * x, 0.25)
    options = {"device": device, "seed": seed, "on_gradient": lambda _, g: masks.append(g.copy())}
    step = tatamu.compile_step(net, optim.SGD(lr=0), lambda y: y.sum(), **options)
    for _ in range(steps):
        step(np.ones((1, 1, 1, 1)))
    assert (net(np.ones((1, 1, 1, 1))) == 2).all()
    return np.array(masks).reshape(2 * steps, -1)


@pytest.mark.parametrize("device", TARGETS)
def test_dropout_is_seeded_fresh_at_each_step_and_alike_on_every_device(device):
    masks = dropped(device, seed=1, steps=3)
    assert_close(masks, dropped("reference", seed=1, steps=3))
    assert_close(np.unique(masks), [0, 4 / 3])
    assert_close(masks.mean(1), np.ones(6), 0.02)
    others = [*dropped(device, seed=2, steps=1), np.roll(masks[0], 1)]
    assert_close(np.corrcoef([*masks, *others]), np.eye(9), 0.03)


def test_an_auxiliary_loss_counts_in_training_only(rng):
    net, (x, labels) = nn.Module(), (rng.standard_normal((4, 3)), [0, 1, 2, 0])
    net.main, net.side = nn.Linear(3, 3), nn.Linear(3, 3)
    net.forward = lambda x: net.main(F.aux_loss(x, net.side(x), weight=0.3))
    assert_close(net(x), net.main(x))
    want = F.cross_entropy(net.main(x), labels) + 0.3 * F.cross_entropy(net.side(x), labels)
    assert tatamu.compile_step(net, optim.SGD())(x, labels) == pytest.approx(want)


def test_own_layers_losses_and_several_inputs(rng):
    class Swish(nn.Module):
        def __init__(self):
            self.slope = nn.Parameter(0.0)

        def forward(self, x, gain):
            return gain * x / (1 + (-self.slope * x).exp())

    def huber(y, target):
        error = abs(y - target)
        return F.where(error <= 1, error**2 / 2, error - 0.5).mean()

    net, x = Swish(), rng.standard_normal((50, 9))
    step = tatamu.compile_step(net, optim.SGD(lr=2, momentum=0.5), huber)
    for _ in range(200):
        step((x, 2.0), 2 * x / (1 + np.exp(-1.5 * x)))
    assert net.slope.data == pytest.approx(1.5, abs=0.01)
