"""Training steps, against PyTorch's."""

import numpy as np
import pytest
import torch
from helpers import TARGETS, assert_close, every_device

import tatamu
from tatamu import DataError, SettingError, ShapeError, nn, optim
from tatamu.backends.cpu.threads import Team
from tatamu.nn import functional as F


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
    for name, value in twin.state_dict().items():
        assert_close(step.module.state_dict()[name], value.numpy(), 1e-4)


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
