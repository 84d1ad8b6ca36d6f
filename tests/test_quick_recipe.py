"""The recipe for small images."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import assert_close, relative_error, stopped

import tatamu
from tatamu import nn, optim
from tatamu.data.augmentation import mirrored_in_turn, random_shifts, shifted
from tatamu.models import quicknet
from tatamu.nn import functional as F
from tatamu.training.calibration import probabilities


def test_the_first_layer_whitens_and_the_next_pass_their_input_on(rng):
    images = rng.standard_normal((50, 3, 32, 32)).cumsum(2).cumsum(1).astype("f")
    quicknet.prepare(network := tatamu.create_model("quicknet", seed=0), images)
    whitened = network.whiten(images)
    rows = whitened[:, :12].transpose(1, 0, 2, 3).reshape(12, -1)
    np.testing.assert_allclose(rows @ rows.T / rows.shape[1], np.eye(12), atol=0.02)
    assert_close(network.stage1.conv1(whitened)[:, :24], whitened, 1e-4)


def test_shifts_are_crops_of_the_reflection_and_mirrors_take_turns(rng):
    images = rng.random((300, 2, 5, 6))
    framed = torch.nn.functional.pad(torch.tensor(images), (1, 1, 1, 1), "reflect").numpy()
    crops = np.stack([framed[..., y : y + 5, x : x + 6] for y in range(3) for x in range(3)])
    matches = (crops == shifted(images, random_shifts(len(images), 1, rng), 1)).all((2, 3, 4))
    assert matches.any(0).all()
    assert matches.any(1).all()
    assert (mirrored_in_turn(99, 3, seed=0) != mirrored_in_turn(99, 4, seed=0)).all()


def test_views_are_averaged_in_a_saved_and_in_an_exported_model(tmp_path, rng):
    network = nn.Sequential(nn.Flatten(), nn.Linear(30, 3, seed=0))
    steps, x = tatamu.Preprocessing((1, 5, 6)), rng.random((4, 1, 5, 6), np.float32)
    classifier = tatamu.Classifier(
        network, "abc", steps, views=((0, False), (1, True), (-1, False))
    )
    framed = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    scores = (network(x) + network(framed[..., :5, 5::-1]) + network(framed[..., 2:, 2:])) / 3
    for ending in "safetensors", "onnx":
        classifier.save(path := tmp_path / f"model.{ending}")
        got = [answer.probability for answer in tatamu.load(path).predict(x)]
        assert_close(got, probabilities(scores, 1).max(1))
    assert_close(onnxruntime.InferenceSession(path).run(None, {"input": x})[0], scores)
    classifier.views = ()
    assert_close([a.probability for a in classifier.predict(x)], F.softmax(network(x)).max(1))


def test_it_resumes_to_the_same_bits(digits, tmp_path, monkeypatch):
    data, options = (digits.images, digits.labels), {"model": "quicknet_small", "epochs": 2}
    whole = tatamu.fit(data, **options)
    stopped(data, tmp_path, 2, monkeypatch, **options)
    resumed = tatamu.fit(data, out=tmp_path, resume=True)
    assert resumed.views == whole.views == ((0, False), (-1, False), (1, False))
    assert resumed.predict(digits.images[:20]) == whole.predict(digits.images[:20])


@pytest.mark.parametrize("shape", [(7, 40), (40, 7), (6, 5, 2, 3)])
def test_muon_matches_pytorchs(shape, rng):
    net, settings = nn.Module(), {"lr": 0.05, "weight_decay": 0.1, "momentum": 0.8}
    net.w = nn.Parameter(first := rng.standard_normal(shape))
    net.forward = lambda x: (net.w * x).sum()
    step = tatamu.compile_step(net, optim.Muon(**settings), loss=lambda y: y)
    twin = torch.tensor(first).float().flatten(1).requires_grad_()
    theirs = torch.optim.Muon([twin], **settings)
    for gradient in rng.standard_normal((3, *shape), np.float32):
        step(gradient)
        twin.grad = torch.tensor(gradient).flatten(1)
        theirs.step()
    moved, want = net.w.data - first, twin.detach().numpy().reshape(shape) - first
    assert relative_error(moved, want) < 0.03  # PyTorch's iterates in bfloat16
