"""ImageNet weights, from Hugging Face or from a file, with the preprocessing that they expect."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import safetensors.numpy

from tatamu.data.examples import some
from tatamu.data.preprocessing import Preprocessing
from tatamu.errors import ModelFileError
from tatamu.formats.checks import NO_PICKLES, PICKLES, blaming
from tatamu.graph import Array, show
from tatamu.models.catalogue import ARCHITECTURES, architecture
from tatamu.nn import Module
from tatamu.nn.weights import Version

# True for a network's usual weights; or a safetensors file, or a repository such as "timm/...".
Weights: TypeAlias = bool | str | os.PathLike[str]

TORCHVISION = Preprocessing((3, 224, 224), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), crop=0.875)
# torchvision's GoogLeNet undoes that scaling, and redoes it as its weights were trained.
GOOGLENET = Preprocessing((3, 224, 224), (0.5,), (0.5,), crop=0.875)
# timm gives VGG's dense layers other names, and keeps them as convolutions.
TIMM_VGG = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}


def imagenet_classes() -> tuple[str, ...]:
    lines = Path(__file__).with_name("imagenet.txt").read_text("utf-8").splitlines()
    return tuple(line for line in lines if not line.startswith("#"))


def find(name: str, weights: Weights) -> tuple[Path, Preprocessing]:
    """The weights' file, downloaded if need be, and the preprocessing that goes with it."""
    source = architecture(name).weights if weights is True else weights
    if not isinstance(source, str | os.PathLike):
        known = ", ".join(other for other, each in ARCHITECTURES.items() if each.weights)
        raise ModelFileError(
            f"{name} has no public weights. Train it (tatamu train DATA --model {name}), give it a"
            f" safetensors file (--weights FILE, or pretrained=FILE), or use one of {known}."
        )
    is_repository = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    if Path(source).is_file():
        file, config = Path(source), Path(source).with_name("config.json")
    elif is_repository and Path(source).suffix not in (".safetensors", *PICKLES):
        config = _download(str(source), "config.json")
        file = _download(str(source), "model.safetensors")
    else:
        raise ModelFileError(f"There is no weights file {source}.")
    steps = _preprocessing(name, config) or (GOOGLENET if name == "googlenet" else TORCHVISION)
    return file, replace(steps, reduced_decoding=True)


def _download(repository: str, file: str) -> Path:
    import huggingface_hub.constants

    # Looking in the cache, whose layout is documented, takes no network and no slow imports.
    cache = Path(
        huggingface_hub.constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")])
    )
    with suppress(OSError):
        if (cached := cache / "snapshots" / (cache / "refs/main").read_text() / file).is_file():
            return cached
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # its own errors, the HTTP client's and the system's share no base
        raise ModelFileError(
            f"Cannot download {repository} from Hugging Face ({type(error).__name__}). Check the"
            " network and the name, or copy its model.safetensors and config.json into one folder"
            " and pass the former (--weights FILE, or pretrained=FILE)."
        ) from None


def _preprocessing(name: str, config: Path) -> Preprocessing | None:
    """From timm's configuration, if there is one for this network beside the weights."""
    with blaming(f"{config} is damaged", "Download it again."):
        described = json.loads(config.read_bytes()) if config.is_file() else {}
        if described.get("architecture") != name:
            return None
        stated = described["pretrained_cfg"]
        shape, mean, std = (tuple(stated[key]) for key in ("input_size", "mean", "std"))
        return Preprocessing(
            shape, mean, std, crop=stated["crop_pct"], filter=stated["interpolation"]
        )


def load_weights(network: Module, file: Path, new_head: bool) -> None:
    """With `new_head`, a last layer for another number of classes keeps its random weights."""
    own, arrays = dict(network.named_weights()), _read(file)
    missing = [name for name in own if name not in arrays and "num_batches_tracked" not in name]
    # torchvision's GoogLeNet comes with auxiliary heads, which only training had a use for.
    unknown = [name for name in arrays if name not in own and not name.startswith("aux")]
    if missing or unknown:
        raise ModelFileError(
            f"{file} does not fit this network. Missing: {some(missing) or 'none'}."
            f" Unknown: {some(unknown) or 'none'}."
        )
    head = [name for name, _ in network.named_parameters()][-2:] if new_head else []
    for name, weight in own.items():
        array = arrays.get(name)
        if array is None or (name in head and array.shape[:1] != weight.shape[:1]):
            continue
        if array.shape != weight.shape:
            raise ModelFileError(
                f"{file} does not fit this network: {name} is {show(weight.shape)} here, but"
                f" {show(array.shape)} in the file."
            )
        weight.version = Version(array)  # `load_state_dict` would copy it


def _read(file: Path) -> dict[str, Array]:
    """With torchvision's names and shapes."""
    arrays = {}
    with blaming(f"{file} is damaged, or is not a safetensors file of floats", NO_PICKLES):
        for key, array in safetensors.numpy.load_file(file).items():
            if array.dtype.kind == "c":
                raise TypeError(f"{key} is {array.dtype}")
            layer, _, last = key.rpartition(".")
            if layer in TIMM_VGG:
                key = f"{TIMM_VGG[layer]}.{last}"
                array = array.reshape(len(array), -1) if array.ndim == 4 else array
            arrays[key] = array
    return arrays
