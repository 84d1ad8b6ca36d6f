"""ONNX's operators in tatamu's. A function's parameters are the inputs and attributes it knows.

Parameters typed `Setting` must be known while tracing. Some were attributes in early opsets and
are inputs in later ones, and may come either way.
"""

from tatamu.formats.onnx.operators import arithmetic, layers, layout, quantised, windows
from tatamu.formats.onnx.operators.table import OPERATORS

__all__ = ["OPERATORS", "arithmetic", "layers", "layout", "quantised", "windows"]
