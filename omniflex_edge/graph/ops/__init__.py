"""The operators. Each states its output's shape, its weights, its MACs and its NumPy forward pass.

`passes.fold` leaves only the `FoldedOp` kinds, so the integer back ends lower no others.
"""

from omniflex_edge.graph.ops.attention import Attention, SelfAttention
from omniflex_edge.graph.ops.base import Activated, Activation, Op
from omniflex_edge.graph.ops.convolution import Conv, Convolution, DepthwiseConv
from omniflex_edge.graph.ops.dense import Dense
from omniflex_edge.graph.ops.elementwise import Activate, Add, Concat, Dropout, Pad, PositionBias
from omniflex_edge.graph.ops.normalization import BatchNorm, Gain, Scale
from omniflex_edge.graph.ops.pooling import AveragePool, Contrast, MaxPool, Mean
from omniflex_edge.graph.ops.window import Window

FoldedOp = (
    Conv
    | DepthwiseConv
    | Dense
    | Add
    | Concat
    | MaxPool
    | AveragePool
    | Mean
    | PositionBias
    | Contrast
    | Attention
)
AnyOp = FoldedOp | SelfAttention | BatchNorm | Gain | Scale | Pad | Activate | Dropout

__all__ = [
    "Activate",
    "Activated",
    "Activation",
    "Add",
    "AnyOp",
    "Attention",
    "AveragePool",
    "BatchNorm",
    "Concat",
    "Contrast",
    "Conv",
    "Convolution",
    "Dense",
    "DepthwiseConv",
    "Dropout",
    "FoldedOp",
    "Gain",
    "MaxPool",
    "Mean",
    "Op",
    "Pad",
    "PositionBias",
    "Scale",
    "SelfAttention",
    "Window",
]
