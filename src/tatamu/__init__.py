"""Train, run and explain convolutional networks."""

from tatamu import nn, optim
from tatamu.api import Classifier, Prediction, explore, fit, load, quantize
from tatamu.cluster import rank
from tatamu.data.preprocessing import Preprocessing
from tatamu.errors import (
    ClusterError,
    DataError,
    DeviceError,
    ModelFileError,
    SettingError,
    ShapeError,
    TatamuError,
    TrainingError,
)
from tatamu.formats.onnx import load_onnx, save_onnx
from tatamu.models import create_model
from tatamu.nn.compiling import compile, compile_step
from tatamu.nn.gradients import grad
from tatamu.training.metrics import Evaluation

__version__ = "0.2.0"

__all__ = [
    "Classifier",
    "ClusterError",
    "DataError",
    "DeviceError",
    "Evaluation",
    "ModelFileError",
    "Prediction",
    "Preprocessing",
    "SettingError",
    "ShapeError",
    "TatamuError",
    "TrainingError",
    "compile",
    "compile_step",
    "create_model",
    "explore",
    "fit",
    "grad",
    "load",
    "load_onnx",
    "nn",
    "optim",
    "quantize",
    "rank",
    "save_onnx",
]
