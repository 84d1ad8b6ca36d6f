"""The whole job: `fit`, `load` and the `Classifier` that they give."""

from tatamu.api.classifier import Classifier
from tatamu.api.exploring import explore
from tatamu.api.fitting import fit
from tatamu.api.loading import load
from tatamu.api.predicting import Prediction
from tatamu.api.quantising import quantize

__all__ = ["Classifier", "Prediction", "explore", "fit", "load", "quantize"]
