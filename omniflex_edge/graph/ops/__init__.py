"""The operators. Each states its output's shape, its weights, its MACs and its NumPy pass."""

from typing import cast, get_args

from omniflex_edge.graph.ops.activate import Activate
from omniflex_edge.graph.ops.arithmetic import Add, Extreme, Multiply, Subtract
from omniflex_edge.graph.ops.attention import Attention, SelfAttention
from omniflex_edge.graph.ops.base import Activated, Activation, Move, Op
from omniflex_edge.graph.ops.batch_norm import BatchNorm
from omniflex_edge.graph.ops.concat import Concat
from omniflex_edge.graph.ops.constant import Constant
from omniflex_edge.graph.ops.contrast import Contrast
from omniflex_edge.graph.ops.conv import Conv, Convolution, DepthwiseConv
from omniflex_edge.graph.ops.dense import Dense
from omniflex_edge.graph.ops.dot_attention import DotAttention
from omniflex_edge.graph.ops.dropout import Dropout
from omniflex_edge.graph.ops.gather import Gather
from omniflex_edge.graph.ops.identity import Identity
from omniflex_edge.graph.ops.layer_norm import LayerNorm
from omniflex_edge.graph.ops.matmul import MatMul
from omniflex_edge.graph.ops.mean import Mean
from omniflex_edge.graph.ops.pad import Pad
from omniflex_edge.graph.ops.pool import AveragePool, MaxPool, Pool
from omniflex_edge.graph.ops.position_bias import PositionBias
from omniflex_edge.graph.ops.prelu import PRelu
from omniflex_edge.graph.ops.quantize import Quantize
from omniflex_edge.graph.ops.reduce import Reduce
from omniflex_edge.graph.ops.reshape import Reshape, Transpose
from omniflex_edge.graph.ops.resize import Resize
from omniflex_edge.graph.ops.scale import Gain, Scale
from omniflex_edge.graph.ops.softmax import Softmax
from omniflex_edge.graph.ops.table import Table
from omniflex_edge.graph.ops.top_tokens import TopTokens

AnyOp = (
    Activate | Add | Attention | AveragePool | BatchNorm | Concat | Constant | Contrast | Conv
    | Dense | DepthwiseConv | DotAttention | Dropout | Extreme | Gain | Gather | Identity
    | LayerNorm | MatMul | MaxPool | Mean | Multiply | Pad | PositionBias | PRelu | Quantize
    | Reduce | Reshape | Resize | Scale | SelfAttention | Softmax | Subtract | Table | TopTokens
    | Transpose
)  # fmt: skip


def activation(function: str, **settings: float) -> AnyOp | None:
    """The operator that computes the activation of that name."""
    found = (kind.named(function, **settings) for kind in get_args(AnyOp))
    return cast(AnyOp | None, next(filter(None, found), None))
