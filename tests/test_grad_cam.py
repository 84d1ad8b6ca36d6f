"""Grad-CAM, against PyTorch's autograd."""

import json

import numpy as np
import pytest
import torch
from helpers import assert_close, command, scene
from PIL import Image
from torch_networks import TWINS

import tatamu
from tatamu import SettingError, ShapeError, nn
from tatamu.models.transfer import TappedResNet


def in_pytorch(forward, layer, x, label):
    kept = []
    layer.register_forward_hook(lambda _, __, output: kept.append(output))
    (gradient,) = torch.autograd.grad(forward(torch.tensor(x[None]).double())[0, label], kept)
    return (gradient.mean((2, 3), keepdim=True) * kept[0]).sum(1).relu()[0].detach().numpy()


def twin_of(name, network, classes):
    twin, arrays = TWINS[name](classes).double().eval(), network.state_dict()
    twin.load_state_dict({k: torch.tensor(arrays[k]) for k in twin.state_dict() if k in arrays})
    return twin


@pytest.mark.datasets
def test_pretrained_resnet18(datasets):
    classifier, photo = tatamu.load("resnet18"), sorted(datasets.glob("flowers/daisy/*"))[0]
    x = classifier.preprocessed(photo)
    assert classifier.grad_cam(photo).label == "daisy"
    for label, layer in ("daisy", None), ("bee", None), ("daisy", "layer3"):
        twin = twin_of("resnet18", classifier.network, 1000)
        want = in_pytorch(
            twin, getattr(twin, layer or "layer4"), x, classifier.classes.index(label)
        )
        assert want.max() > 0
        assert_close(classifier.grad_cam(photo, label, layer).heat, want, 1e-4)


def test_a_head_that_also_reads_earlier_blocks(rng):
    resnet = tatamu.create_model("resnet18", 3, seed=0)
    network, twin = TappedResNet(resnet, 3, (3, 64, 96)), twin_of("resnet18", resnet, 3)
    network.fc.weight.data = network.fc.weight.data + 0.01  # so that some evidence is positive
    classifier = tatamu.Classifier(network, "abc", tatamu.Preprocessing((3, 64, 96)))

    def forward(x):
        x, pooled = twin.layer2(twin.layer1(twin.maxpool(twin.bn1(twin.conv1(x)).relu()))), []
        for block in *twin.layer3, *twin.layer4:
            pooled += [(x := block(x)).mean((2, 3)), x.amax((2, 3))]
        return torch.cat(pooled, 1) @ torch.tensor(network.fc.weight.data).double().T

    x = classifier.preprocessed(picture := scene(rng, "red"))
    want = in_pytorch(forward, twin.layer4[0], x, 1)
    assert want.max() > 0
    assert_close(classifier.grad_cam(picture, "b", "layer4.0").heat, want, 1e-4)
    assert classifier.grad_cam(picture).picture.size == (448, 373)


def test_the_command_writes_a_picture_for_each_and_never_explains_its_own(
    digit_run, digits, tmp_path
):
    for name, image in zip(["a/x.png", "b/x.png", "b/y.jpg"], digits.images, strict=False):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(image[0]).save(tmp_path / name)
    for _ in range(2):
        result = command("predict", digit_run[0], ".", "--explain", "why", "--json", cwd=tmp_path)
        assert [json.loads(line)["label"] for line in result.stdout.splitlines()] == ["7", "2", "1"]
    names = sorted(path.name for path in (tmp_path / "why").iterdir())
    assert names == ["x-2.grad-cam.png", "x.grad-cam.png", "y.grad-cam.png"]
    want = tatamu.load(digit_run[0]).grad_cam(tmp_path / "b/x.png").picture
    assert (np.asarray(Image.open(tmp_path / "why" / names[0])) == np.asarray(want)).all()


def test_what_cannot_be_explained(digit_run, digits):
    classifier, image = tatamu.load(digit_run[0]), digits.images[0]
    with pytest.raises(SettingError, match="no class 'ten'"):
        classifier.grad_cam(image, "ten")
    with pytest.raises(SettingError, match=r"no layer 'fc1' that has any.* pool2, relu2, conv2"):
        classifier.grad_cam(image, layer="fc1")
    with pytest.raises(SettingError, match="the name of a module"):
        classifier.grad_cam(image, layer=classifier.network)
    maps = tatamu.Classifier(nn.Conv2d(1, 10, 3), range(10), classifier.preprocessing)
    with pytest.raises(ShapeError, match=r"gives \(N, 10, 26, 26\)"):
        maps.grad_cam(image)
    dense = tatamu.Classifier(tatamu.create_model("mlp"), range(10), classifier.preprocessing)
    with pytest.raises(SettingError, match="no convolution"):
        dense.grad_cam(image)
