"""ImageNet weights, from Hugging Face or from a file, with the preprocessing that they expect."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import safetensors

from tatamu.data.preprocessing import Preprocessing
from tatamu.errors import ModelFileError, TatamuError
from tatamu.graph import Array
from tatamu.models.catalogue import ARCHITECTURES, architecture
from tatamu.nn import Module

# True for a network's usual weights; or a safetensors file, or a repository such as "timm/...".
Weights: TypeAlias = bool | str | os.PathLike[str]

TORCHVISION = Preprocessing((3, 224, 224), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), crop=0.875)
# torchvision's GoogLeNet undoes that scaling, and redoes it as its weights were trained.
GOOGLENET = Preprocessing((3, 224, 224), (0.5,), (0.5,), crop=0.875)
TIMM_NAMES = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}


def imagenet_classes() -> tuple[str, ...]:
    lines = Path(__file__).with_name("imagenet.txt").read_text("utf-8").splitlines()
    return tuple(line for line in lines if not line.startswith("#"))


def find(name: str, weights: Weights) -> tuple[Path, Preprocessing]:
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
    elif is_repository and Path(source).suffix not in (".safetensors", ".pt", ".pth", ".bin"):
        config, file = (
            _download(str(source), each) for each in ("config.json", "model.safetensors")
        )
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
    try:
        described = json.loads(config.read_bytes()) if config.is_file() else {}
        if described.get("architecture") != name:
            return None
        stated = described["pretrained_cfg"]
        shape, mean, std = (tuple(stated[key]) for key in ("input_size", "mean", "std"))
        return Preprocessing(
            shape, mean, std, crop=stated["crop_pct"], filter=stated["interpolation"]
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelFileError(f"{config} is damaged ({error}). Download it again.") from None


def load_weights(network: Module, file: Path, new_head: bool) -> None:
    """With `new_head`, a last layer for another number of classes keeps its random weights."""
    own = dict(network.named_weights())
    head = [name for name, _ in network.named_parameters()][-2:]
    arrays: dict[str, Array] = {}
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            for key in list(stored.keys()):
                path, _, last = key.rpartition(".")
                name, array = f"{TIMM_NAMES.get(path, path)}.{last}", stored.get_tensor(key)
                if name in own or not name.startswith("aux"):
                    # timm keeps VGG's dense layers as convolutions.
                    is_dense = path in TIMM_NAMES and array.ndim == 4
                    arrays[name] = array.reshape(len(array), -1) if is_dense else array
        for name in head:
            if new_head and name in arrays and arrays[name].shape[:1] != own[name].shape[:1]:
                arrays[name] = own[name].data
        network.load_state_dict(arrays)
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise ModelFileError(
            f"{file} is damaged, or is not a safetensors file of floats ({error}). tatamu never"
            " opens PyTorch's pickles: convert one with safetensors.torch.save_file."
        ) from None
    except TatamuError as error:
        cause = str(error).partition(" Pass strict")[0]
        raise ModelFileError(f"{file} does not fit this network: {cause}") from None
