"""The whole job: `fit`, `load` and the `Classifier` that they give."""

from tatamu.api.classifier import Classifier, Prediction, load
from tatamu.api.fitting import fit

__all__ = ["Classifier", "Prediction", "fit", "load"]
