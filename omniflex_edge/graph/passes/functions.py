"""Finding an activation that a file spells out in plain arithmetic, such as `x * sigmoid(x)`."""

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.draft import Draft, DraftNode

_KNOWN = (
    "relu", "relu6", "sigmoid", "tanh", "swish", "hard_swish", "hard_sigmoid", "gelu", "gelu_tanh",
    "mish", "elu", "selu", "softplus", "softsign", "log_sigmoid",
)  # fmt: skip
_MAX_NODES = 12
_X = np.concatenate([[-1, 0, 1], np.linspace(-8, 8, 321), [-1e4, -40, 40, 1e4]])


def find_function(draft: Draft, node: DraftNode) -> None:
    """Two spellings are one function if they agree all along the line."""
    if not _is_scalar(node):
        return
    sources = list(node.inputs)
    for source in sources:
        if len(sources) < _MAX_NODES and (before := draft.producer(source)) and _is_scalar(before):
            sources += [name for name in before.inputs if name not in sources]
    for source in reversed(sources):
        found = None if node.inputs == [source] else _evaluate(draft, node, {source: _X})
        if found is None:
            continue
        for op in _candidates(found):
            if np.allclose(op.forward({}, _X), found, 2e-5, 2e-5):
                node.op, node.inputs = op, [source]
                return


def _is_scalar(node: DraftNode) -> bool:
    return (
        node.op.uniform
        if isinstance(node.op, ops.Scale)
        else node.op.ELEMENTWISE and not isinstance(node.op, ops.Quantize)
    )


def _evaluate(draft: Draft, node: DraftNode | None, values: dict[str, Floats]) -> Floats | None:
    """None unless it is a function of those values alone."""
    if node is None or not _is_scalar(node) or len(values) > 2 * _MAX_NODES:
        return None
    values[node.name] = _X  # It counts towards the limit at once.
    for name in node.inputs:
        if name not in values and _evaluate(draft, draft.producer(name), values) is None:
            return None
    values[node.name] = node.op.forward({}, *(values[name] for name in node.inputs))
    return values[node.name]


def _candidates(found: Floats) -> list[ops.AnyOp]:
    """Those with settings take them from the values at -1, 0 and 1."""
    if not np.isfinite(found[:3]).all():
        return []
    low, zero, high = found[:3].tolist()
    fitted = [
        ops.Table(function="leaky_relu", alpha=-low),
        ops.Table(function="hard_sigmoid", alpha=high - zero, beta=zero),
    ]
    return [*filter(None, map(ops.activation, _KNOWN)), *fitted]
