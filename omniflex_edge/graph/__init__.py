"""A model as typed nodes over values with shapes. Every back end lowers this one description."""

from omniflex_edge.graph.graph import IMAGE, Graph, Node
from omniflex_edge.graph.network import Network
from omniflex_edge.graph.ops.attention import softmax
from omniflex_edge.graph.ops.base import Floats, Shape
from omniflex_edge.graph.quantization import PIXELS, Grid, Quantization

__all__ = [
    "IMAGE",
    "PIXELS",
    "Floats",
    "Graph",
    "Grid",
    "Network",
    "Node",
    "Quantization",
    "Shape",
    "softmax",
]
