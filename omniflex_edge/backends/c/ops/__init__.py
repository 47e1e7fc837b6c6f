"""The integer operators. A float node goes to the first kind in `AnyNode` that takes it."""

from typing import get_args

from omniflex_edge.backends.c.ops.add import Add
from omniflex_edge.backends.c.ops.attention import Attention
from omniflex_edge.backends.c.ops.base import IntegerOp
from omniflex_edge.backends.c.ops.concat import Concat
from omniflex_edge.backends.c.ops.constant import Constant
from omniflex_edge.backends.c.ops.contrast import Contrast
from omniflex_edge.backends.c.ops.conv import Conv
from omniflex_edge.backends.c.ops.dense import Dense
from omniflex_edge.backends.c.ops.depthwise import Depthwise
from omniflex_edge.backends.c.ops.dot_attention import DotAttention
from omniflex_edge.backends.c.ops.extreme import Extreme
from omniflex_edge.backends.c.ops.gather import Gather
from omniflex_edge.backends.c.ops.head import Head
from omniflex_edge.backends.c.ops.input import Input
from omniflex_edge.backends.c.ops.layer_norm import LayerNorm
from omniflex_edge.backends.c.ops.multiply import Multiply
from omniflex_edge.backends.c.ops.pool import AveragePool, MaxPool
from omniflex_edge.backends.c.ops.rescale import Rescale
from omniflex_edge.backends.c.ops.residual import Residual
from omniflex_edge.backends.c.ops.resize import Resize
from omniflex_edge.backends.c.ops.select import Select
from omniflex_edge.backends.c.ops.softmax import Softmax
from omniflex_edge.backends.c.ops.store import Store
from omniflex_edge.backends.c.ops.sum import Sum
from omniflex_edge.backends.c.ops.table import Table
from omniflex_edge.backends.c.ops.top_tokens import TopTokens

AnyNode = (
    Conv | Depthwise | Residual | Add | MaxPool | AveragePool | Select | Sum | Contrast | Attention
    | Dense | Rescale | Head | Table | Multiply | Extreme | Softmax | Resize | Gather | Concat
    | Constant | Store | LayerNorm | DotAttention | TopTokens
)  # fmt: skip
KINDS: tuple[type[IntegerOp], ...] = (*get_args(AnyNode), Input)
STEPS = tuple(step for kind in KINDS for step in kind.STEPS)
