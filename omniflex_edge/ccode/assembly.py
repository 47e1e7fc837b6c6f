"""What both ways of finding a model's integers share: calibrating, and adopting a file's own."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omniflex_edge.ccode.arithmetic import Numbers, int8
from omniflex_edge.ccode.integer import IntegerNode
from omniflex_edge.ccode.lower import Lowering, integer_graph
from omniflex_edge.ccode.model import QuantizedModel
from omniflex_edge.graph import Floats, Network, Node, ops
from omniflex_edge.models.spec import ModelSpec


class Assembly:
    """Gathers the nodes of a lowering as each gets its numbers."""

    def __init__(self, lowering: Lowering) -> None:
        self._graph = lowering.graph
        self._nodes: list[IntegerNode] = []
        self._numbers: dict[str, Numbers] = {}

    def add(
        self,
        node: IntegerNode,
        numbers: Numbers,
        limits: tuple[ArrayLike, ArrayLike] = (-128, 127),
        **settings: Any,
    ) -> list[tuple[IntegerNode, Numbers]]:
        """Where `limits` are narrower than int8, a second node holds the output within them."""
        added = [(node.model_copy(update=settings) if settings else node, numbers)]
        clamp = selection(np.arange(node.channels), *limits)
        if clamp["low"].max() > -128 or clamp["high"].min() < 127:
            raw = added[0][0].model_copy(update={"name": f"{node.name}/unclamped"})
            held = IntegerNode(
                name=node.name, kind="select", inputs=(raw.name,), channels=node.channels
            )
            added = [(raw, numbers), (held, clamp)]
        self._nodes += [each for each, _ in added]
        self._numbers |= {each.name: own for each, own in added}
        return added

    def model(self, spec: ModelSpec, logit_scale: float) -> QuantizedModel:
        graph = integer_graph(spec.input_shape, self._nodes, self._graph.long_multipliers)
        return QuantizedModel(spec, graph, self._numbers, logit_scale)


def selection(index: ArrayLike, low: ArrayLike = -128, high: ArrayLike = 127) -> Numbers:
    """The numbers of a `select` node."""
    index, low, high = np.broadcast_arrays(index, low, high)
    return {"index": index.astype(np.int32), "low": int8(low), "high": int8(high)}


def repeats(lowering: Lowering, node: IntegerNode) -> np.ndarray:
    """The input channel of each output of the `select` that comes before a depth multiplier."""
    return np.arange(node.channels) // (node.channels // lowering.graph.input_of(node)[2])


def float_kernel(network: Network, origin: Node, node: IntegerNode) -> tuple[Floats, Floats]:
    """A float node's kernel in the shape of the integer node's weights, and its bias."""
    weights = network.weights_of(origin)
    kernel = weights["kernel"].astype(np.float64)
    if isinstance(origin.op, ops.DepthwiseConv) and node.kind != "depthwise":
        kernel = kernel[:, :, None] * np.eye(kernel.shape[2])[:, :, None]
    bias = weights.get("bias", np.zeros(node.channels))
    return kernel.reshape(-1, node.channels), bias.astype(np.float64)


def float_fill(origin: Node, channels: int) -> Floats:
    """What a convolution's padding holds, for an input whose channels may have been repeated."""
    fill = np.array(getattr(origin.op, "fill", ()) or (0.0,))
    return np.repeat(fill, channels // len(fill))


def activation_range(origin: Node) -> tuple[float, float]:
    activation = getattr(origin.op, "activation", "linear")
    return -np.inf if activation == "linear" else 0, 6 if activation == "relu6" else np.inf
