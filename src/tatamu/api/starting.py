"""What a run starts from: a network, its preprocessing and a recipe, chosen to suit the data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tatamu.api.classifier import PathLike
from tatamu.api.loading import is_built_in, open_file
from tatamu.data.catalogue import PublicSet
from tatamu.data.examples import Examples, class_names
from tatamu.data.listing import Listing
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.sources import Dataset
from tatamu.data.splitting import NO_PAST, Past
from tatamu.errors import SettingError, ShapeError, whole_number
from tatamu.formats.model import Model, logits
from tatamu.formats.model_file import storable_graph
from tatamu.graph import size_of
from tatamu.models import ARCHITECTURES, Weights, create_model
from tatamu.models.pretrained import TORCHVISION, find
from tatamu.models.transfer import TappedResNet, input_channels
from tatamu.nn import Module, Tensor
from tatamu.training.recipe import FINE_TUNING, FROM_SCRATCH, PHOTOS, QUICK, Recipe
from tatamu.training.run_folder import past_of

PRETRAINED_SIDE, SCRATCH_SIDE, SMALL_SIDE = 288, 128, 48
MOST_ENLARGED = 4  # ImageNet's filters expect large things, so small pictures are enlarged


@dataclass(frozen=True)
class Start:
    network: str | Module | Model  # a name is built once the classes are known
    weights: Weights  # for a name
    side: int | None  # for photos
    past: Past

    @classmethod
    def chosen(
        cls,
        model: PathLike | Module | Model | None,
        pretrained: Weights | None,
        size: int | None,
        dataset: Dataset,
    ) -> "Start":
        listing, past = dataset.listing, NO_PAST
        side = _typical_side(listing) if listing and size is None else size or 0
        if model is None and (listing or pretrained):
            model = "resnet20" if pretrained is False and side <= SMALL_SIDE else "resnet18"
        elif model is None:
            model = (dataset.public_set or PublicSet).network
        elif isinstance(model, Model):
            past = Past(has_gaps=True)
        elif not isinstance(model, Module) and not is_built_in(model):
            past, model = past_of(Path(model)), open_file(model)

        network: str | Module | Model
        if isinstance(model, Module | Model):
            if pretrained is not None:
                raise SettingError("pretrained goes with a network's name. This one has weights.")
            network, pretrained = model, False
        else:
            network = os.fspath(model)
            if pretrained is None:
                pretrained = bool(listing and ARCHITECTURES[network].weights)
        if size is not None and listing is None:
            raise SettingError("size is for photos. Data sets and arrays are never resized.")
        if size is not None and isinstance(model, Model):
            side = model.preprocessing.shape[1]
            raise SettingError(f"size is for a new model. This one keeps its own, {side}.")
        size = None if size is None else whole_number("size", size, most=4096)
        start = cls(network, pretrained, size, past)
        return replace(start, side=start._side_for(side)) if listing and size is None else start

    @property
    def is_trained(self) -> bool:
        if isinstance(self.network, Module):
            return self.network.trained_on is not None
        return isinstance(self.network, Model) or self.weights is not False

    def _side_for(self, typical: int) -> int:
        if isinstance(self.network, Model):
            return self.network.preprocessing.shape[1]
        if isinstance(self.network, str):
            named = ARCHITECTURES[self.network]
            if not named.is_resnet:
                return named.input_shape[1]
        if self.is_trained:
            return min(max(typical * MOST_ENLARGED, 64), PRETRAINED_SIDE)
        return min(typical, SCRATCH_SIDE)

    def recipe(self, dataset: Dataset, given: Mapping[str, Any]) -> Recipe:
        """A model that is trained further on arrays gets the plain recipe."""
        values: dict[str, Any] = {**PHOTOS, **FROM_SCRATCH} if dataset.listing else {}
        if isinstance(self.network, str):
            values["lr"] = (named := ARCHITECTURES[self.network]).lr
            if named.prepare and not self.weights:
                mirror = (dataset.public_set or PublicSet).mirror
                values |= QUICK | {"epochs": named.quick_epochs, "crop": False, "mirror": mirror}
        if self.is_trained and (dataset.listing or self.weights):
            values |= FINE_TUNING | {"new_head": not isinstance(self.network, Model)}
        return Recipe.from_settings(values | dict(given))

    def for_photos(self) -> Preprocessing:
        """The whole picture, squeezed to a square: what matters may be at its edge."""
        if isinstance(self.network, Model):
            return self.network.preprocessing
        assert self.side is not None
        is_grey = isinstance(self.network, Module) and input_channels(self.network) == 1
        scale, channels = self._weights_scale() or TORCHVISION, 1 if is_grey else 3
        shape = (channels, self.side, self.side)
        return Preprocessing(
            shape, scale.mean[:channels], scale.std[:channels], reduced_decoding=True
        )

    def _weights_scale(self) -> Preprocessing | None:
        if isinstance(self.network, str):
            return find(self.network, self.weights)[1] if self.weights else None
        return self.network.trained_on if isinstance(self.network, Module) else None

    def model(self, examples: Examples, classes: Sequence[str] | None, seed: int) -> Model:
        network = self.network
        if isinstance(network, Model):
            if classes is not None and class_names(classes) != network.classes:
                raise SettingError("A saved model keeps its own classes. Leave out `classes`.")
            return network

        if isinstance(examples.images, np.ndarray):
            preprocessing = Preprocessing.fitted_to(examples.images, examples.are_digits)
            if self.weights and (scale := self._weights_scale()):
                if preprocessing.shape[0] != 3 or not preprocessing.white:
                    raise SettingError("ImageNet weights need RGB pictures, and these are not.")
                preprocessing = replace(preprocessing, mean=scale.mean, std=scale.std)
        else:
            preprocessing = self.for_photos()
        names = examples.classes if classes is None else class_names(classes)
        if isinstance(network, str):
            count, shape = len(names or range(examples.labels.max() + 1)), preprocessing.shape
            built = create_model(network, count, self.weights, input_shape=shape, seed=seed)
            if (prepare := ARCHITECTURES[network].prepare) and not self.weights:
                images = examples.images
                some = np.arange(0, len(examples), len(examples) * size_of(shape) // 2**22 + 1)
                prepare(
                    built, preprocessing.standardise(images[some], preprocessing.white_of(images))
                )
            is_resnet = ARCHITECTURES[network].is_resnet
            network = TappedResNet(built, count, shape) if self.weights and is_resnet else built

        # Find out now, and not after training, if the network cannot be saved.
        traced = storable_graph(network, preprocessing.shape)
        outputs = tuple(map(Tensor, traced.graph.outputs))
        count = logits(outputs if traced.gives_tuple else outputs[0]).shape[1]
        if names and len(names) != count:
            raise ShapeError(
                f"The network scores {count} classes, but the data has {len(names)}."
                f" Give its last layer {len(names)} outputs."
            )
        return Model(network, names or class_names(range(count)), preprocessing)


def _typical_side(listing: Listing) -> int:
    from tatamu.data.photos import typical_side  # loads Pillow

    return typical_side(listing, PRETRAINED_SIDE)
