"""The built-in networks."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import assert_close, command, every_network, relative_error
from PIL import Image
from torch_networks import TWINS

import tatamu
from tatamu import ModelFileError, Preprocessing, SettingError, optim
from tatamu.models import ARCHITECTURES

PARAMETERS = {
    "lenet5": 61_706,
    "lenet5_1998": 60_000,
    "alexnet": 61_100_840,
    "alexnet_2012": 60_965_224,
    "vgg11": 132_863_336,
    "vgg13": 133_047_848,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
    "googlenet": 6_624_904,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "resnet20": 269_722,
    "plain20": 269_722,
}


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_parameter_counts(name, count):
    assert tatamu.create_model(name).parameter_count() == count


def test_alexnet_2012_takes_224_and_227():
    net = tatamu.create_model("alexnet_2012", classes=3)
    assert [net(np.zeros((1, 3, side, side))).shape for side in (224, 227)] == [(1, 3)] * 2


def test_the_naive_inception_module_passes_the_pooled_channels_on():
    naive, reduced = tatamu.nn.Inception(8, 2, 3, 4), tatamu.nn.Inception(8, 2, 3, 4, 1, 1, 5)
    assert [module(np.ones((1, 8, 5, 6))).shape[1] for module in (naive, reduced)] == [17, 14]
    assert (naive.out_channels, reduced.out_channels) == (17, 14)


def with_twin(name, rng):
    """With dropout off, auxiliary heads silenced, and stored statistics that are not 0 and 1."""
    shape = {"lenet5": (1, 28, 28), "alexnet_2012": (3, 224, 224)}.get(name, (3, 71, 80))
    shape = (3, 96, 90) if name.startswith("googlenet") else shape
    net, twin = tatamu.create_model(name, 7, input_shape=shape, seed=0), TWINS[name](7)
    for _, module in net.named_modules():
        if isinstance(module, tatamu.nn.Dropout):
            module.p = 0
        if isinstance(module, tatamu.nn.BatchNorm2d):
            module.running_var.data = rng.uniform(1, 2, module.num_features)
            module.running_mean.data = module.bias.data = rng.normal(0, 0.1, module.num_features)
    if name == "googlenet_2014":
        net.aux1 = net.aux2 = tatamu.nn.Identity()
    twin.load_state_dict({key: torch.tensor(array) for key, array in net.state_dict().items()})
    return net, twin.double(), rng.standard_normal((3, *shape)).astype("f")


@pytest.mark.parametrize("name", [name for name in TWINS if name != "vgg16"])
def test_logits_and_gradients_match_a_pytorch_twin(name, rng):
    """Whole networks' gradients are compared in float64, since in float32 a ReLU's ties flip."""
    (net, twin, x), labels = with_twin(name, rng), np.array([0, 6, 3])
    want = twin.eval()(torch.tensor(x).double()).detach().numpy()
    assert relative_error(net(x), want) < 1e-4
    assert relative_error(tatamu.compile(net, device="reference")(x), want) < 1e-10

    loss = torch.nn.functional.cross_entropy(
        twin.train()(torch.tensor(x).double()), torch.tensor(labels)
    )
    loss.backward()
    gradients = tatamu.grad(net, device="reference")(x, labels)
    for key, parameter in twin.named_parameters():
        assert_close(gradients.pop(key), parameter.grad.numpy(), 1e-8)
    assert not gradients
    assert tatamu.compile_step(net, optim.SGD())(x, labels) == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize("name", ["lenet5_1998", "resnet20"])
def test_compiled_gradients_of_networks_that_have_no_twin(name, rng):
    net = tatamu.create_model(name, seed=0)
    x, labels = rng.standard_normal((2, *ARCHITECTURES[name].input_shape)), [3, 8]
    want, got = (tatamu.grad(net, device=device)(x, labels) for device in ("reference", "cpu"))
    assert max(relative_error(got[key], want[key]) for key in want) < 0.02


def test_a_lone_last_image_does_not_break_batch_norm(rng):
    images, labels = rng.integers(0, 256, (33, 3, 32, 32), np.uint8), np.arange(33) % 5
    for count, batch_size in (33, 16), (5, 16), (3, 2):
        data = images[:count], labels[:count]
        model = tatamu.fit(data, "resnet18", epochs=2, batch_size=batch_size, progress=False)
        weights = model.network.state_dict()
        assert all(np.isfinite(array).all() for array in weights.values())
        assert weights["bn1.num_batches_tracked"] >= 2
        assert model.evaluate(data).count == count


def test_weights_from_a_file_with_torchvisions_keys(tmp_path, rng):
    twin, path = TWINS["googlenet"](1000), tmp_path / "googlenet.safetensors"
    arrays = {key: value.numpy() for key, value in twin.state_dict().items()}
    safetensors.numpy.save_file(arrays | {"aux1.fc1.bias": np.zeros(3)}, path)
    classifier = tatamu.load("googlenet", weights=path)
    assert (classifier.classes[985], classifier.preprocessing.mean) == ("daisy", (0.5,))
    np.testing.assert_array_equal(classifier.network.fc.weight.data, arrays["fc.weight"])

    for_flowers = tatamu.create_model("googlenet", 5, pretrained=path).state_dict()
    assert for_flowers["fc.weight"].shape == (5, 1024)
    np.testing.assert_array_equal(for_flowers["conv2.conv.weight"], arrays["conv2.conv.weight"])
    with pytest.raises(ModelFileError, match=r"does not fit.*Missing: conv1\.weight"):
        tatamu.create_model("resnet18", pretrained=path)

    safetensors.numpy.save_file(for_flowers, path)
    with pytest.raises(ModelFileError, match=r"fc\.weight is \(1000, 1024\)"):
        tatamu.load("googlenet", weights=path)
    torch.save(twin.state_dict(), path)
    with pytest.raises(ModelFileError, match="never opens PyTorch's pickles"):
        tatamu.load("googlenet", weights=path)


def test_only_the_weights_that_stay_are_drawn(random_weights, monkeypatch):
    drawn, usual = [], np.random.default_rng
    want = tatamu.create_model("resnet18", 5, seed=1).fc.weight.data
    monkeypatch.setattr(np.random, "default_rng", lambda seed: drawn.append(seed) or usual(seed))
    weights = tatamu.create_model("resnet18", 5, random_weights, seed=1).state_dict()
    np.testing.assert_array_equal(weights["fc.weight"], want)
    assert len(drawn) == 1


def test_arguments_of_other_types():
    net = tatamu.create_model("mlp", pretrained=None, input_shape=np.array([2, 3, 4]))
    assert net.fc1.in_features == 24
    for shape in 28, (), (1, 1, 28, 28), (1, 28, 0):
        with pytest.raises(SettingError, match="input_shape must be"):
            tatamu.create_model("mlp", input_shape=shape)
    with pytest.raises(SettingError, match="name, not a Sequential"):
        tatamu.create_model(net)


def test_without_the_network_there_is_advice_and_no_prediction(tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    result = command(
        "predict",
        "resnet18",
        "a.png",
        cwd=tmp_path,
        HF_HOME=tmp_path,
        HF_HUB_CACHE=tmp_path,
        HF_HUB_OFFLINE=1,
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "Cannot download timm/resnet18.a1_in1k" in result.stderr
    assert "--weights" in result.stderr


@pytest.mark.parametrize("size", [(320, 240), (231, 500), (224, 224), (50, 61)])
def test_cropping_is_a_resize_of_the_short_side_and_then_the_middle(size, rng):
    picture = Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8))
    width, height = (int(235 * side / min(size)) for side in size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    want = picture.resize((width, height), Image.Resampling.BICUBIC).crop(
        (left, top, left + 224, top + 224)
    )
    got = Preprocessing((3, 224, 224), crop=0.95, filter="bicubic").from_picture(picture)
    assert np.abs(got.transpose(1, 2, 0) * 255 - np.asarray(want)).max() < 0.01


@pytest.mark.datasets
@pytest.mark.parametrize("name", ["resnet18", "vgg16"])
def test_pretrained_networks_know_a_daisy(name, datasets):
    lines = command("predict", name, datasets / "flowers/daisy", "--json").stdout.splitlines()
    assert len(lines) == 80
    assert sum(json.loads(line)["label"] == "daisy" for line in lines) >= 60


@pytest.mark.datasets
@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vgg16"])
def test_real_weights_and_photos_stay_within_the_float32_bound(name, datasets):
    classifier, twin = tatamu.load(name), TWINS[name](1000)
    twin.load_state_dict({k: torch.tensor(v) for k, v in classifier.network.state_dict().items()})
    paths = sorted((datasets / "flowers").glob("*/*.jpg"))[::25]
    x = np.stack([classifier.preprocessing.from_picture(Image.open(path)) for path in paths])
    with torch.no_grad():
        want = twin.double().eval()(torch.tensor(x[:3]).double()).numpy()
    for count in (1, 3, 16):
        assert relative_error(classifier.network(x[:count])[:3], want[:count]) < 1e-4


@pytest.mark.datasets
@every_network
def test_every_network_overfits_a_few_photos(name, datasets):
    side = 96 if name.startswith(("alex", "zf", "google", "resnet")) else 32
    steps = Preprocessing((3, side, side), (0.45,), (0.25,))
    paths = sorted((datasets / "flowers").glob("*/*.jpg"))[::80]
    x, labels = np.stack([steps.from_picture(Image.open(path)) for path in paths]), np.arange(5)
    net = tatamu.create_model(name, 5, input_shape=steps.shape, seed=0)
    step = tatamu.compile_step(net, optim.AdamW(lr=min(ARCHITECTURES[name].lr / 10, 3e-4)))
    for _ in range(100):
        losses = [step(x, labels) for _ in range(5)]
        if max(losses) < 0.7 and (net(x).argmax(1) == labels).all():
            return
    pytest.fail(f"the losses are still {losses}")


@pytest.mark.parametrize("name", ["resnet50", "googlenet"])
def test_deep_untrained_networks_stay_within_the_float32_bound(name, rng):
    """With random weights and true statistics, they amplify rounding errors the most."""
    net, x = tatamu.create_model(name, seed=0), rng.standard_normal((16, 3, 224, 224), np.float32)
    twin = TWINS[name](1000)
    twin.load_state_dict({key: torch.tensor(array) for key, array in net.state_dict().items()})
    for module in twin.modules():
        module.momentum = 1
    with torch.no_grad():
        twin(torch.tensor(x[:8]))
        net.load_state_dict({key: value.numpy() for key, value in twin.state_dict().items()})
        want = twin.double().eval()(torch.tensor(x[-2:]).double()).numpy()
    assert relative_error(net(x)[-2:], want) < 1e-4
