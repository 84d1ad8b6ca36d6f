"""Nodes, shapes and graphs: plain data that every other part of tatamu passes around."""

from tatamu.graph.nodes import Graph, Node
from tatamu.graph.shapes import BATCH, Array, Shape, at_batch, show, size_of
from tatamu.graph.windows import Bins, Sliding, Window, Windows

__all__ = [
    "BATCH",
    "Array",
    "Bins",
    "Graph",
    "Node",
    "Shape",
    "Sliding",
    "Window",
    "Windows",
    "at_batch",
    "show",
    "size_of",
]
