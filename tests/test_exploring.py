"""What `explore` takes, and what it refuses. `test_explorer_page` looks at the result."""

import base64

import numpy as np
import pytest
from PIL import Image

import tatamu
from tatamu import SettingError, nn

GRID = np.arange(12).reshape(3, 4)


def input_of(page):
    return np.frombuffer(base64.b64decode(page.contents["layers"][0]["values"]["base64"]), "<f4")


@pytest.mark.parametrize("image", [GRID, GRID[None], GRID[None, None], GRID / 2, GRID > 5])
def test_a_bare_module_takes_its_input_as_it_is(image):
    page = tatamu.explore(nn.MaxPool2d(2), image, device="reference")
    assert input_of(page).tolist() == image.ravel().tolist()


def test_a_picture_alone_goes_into_the_default_network(digits, tmp_path):
    Image.fromarray(digits.images[0, 0]).save(tmp_path / "seven.png")
    few = digits.images[:9], range(9)
    contents = tatamu.explore(tmp_path / "seven.png", data=few, device="reference").contents
    assert (contents["title"], contents["shifts"]["classes"][0]) == ("LeNet-5", 7)


def test_random_weights_are_not_passed_off_as_learnt(caplog):
    tatamu.explore("mlp", device="reference")
    assert "mlp has no pretrained weights" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": nn.ReLU()}, "Pass the Classifier that fit returned"),
        ({"model": nn.ReLU(), "image": GRID.astype(np.uint8)}, "does not say what images"),
        ({"model": np.tanh, "image": GRID}, "model must be a Classifier.* not ufunc"),
        ({"model": GRID}, "not ndarray"),
        ({"model": nn.ReLU(), "size": 8, "weights": "mine.safetensors"}, "a network's name"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(SettingError, match=message):
        tatamu.explore(**arguments)
