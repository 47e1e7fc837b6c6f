"""A model as typed nodes over values with shapes. Every back end lowers this one description."""

from omniflex_edge.graph.arrays import Floats, Shape, softmax
from omniflex_edge.graph.graph import IMAGE, Graph, Node
from omniflex_edge.graph.network import Network
from omniflex_edge.graph.quantization import PIXELS, Quantization, Quantized, Weight
from omniflex_edge.graph.window import Window

__all__ = [
    "IMAGE", "PIXELS", "Floats", "Graph", "Network", "Node", "Quantization", "Quantized", "Shape",
    "Weight", "Window", "softmax",
]  # fmt: skip
