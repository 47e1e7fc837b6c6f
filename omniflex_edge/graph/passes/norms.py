"""Finding a layer normalization that a file spells out in means and plain arithmetic."""

import numpy as np

from omniflex_edge.graph import ops
from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.draft import Draft, DraftNode
from omniflex_edge.graph.quantization import real

_MAX_NODES = 32
_LOUD, _QUIET = 1e4, 1e-3


def find_layer_norm(draft: Draft, node: DraftNode) -> None:
    """Whatever follows a mean is tried on a few inputs, so that its spelling does not matter."""
    if not (isinstance(node.op, ops.Reduce) and node.op.function == "mean"):
        return
    (source,), (axis, *others) = node.inputs, node.op.axes
    shape = draft.shapes[source]
    if others or shape[axis] < 3:
        return
    z = np.random.default_rng(0).normal(size=(2, *shape))
    x = np.stack([0 * z[0], _LOUD * z[0], _QUIET * z[0], z[1] + 1])
    values, means = {source: x}, 0
    for step in draft.nodes[draft.nodes.index(node) :][:_MAX_NODES]:
        is_plain = step.op.ELEMENTWISE or isinstance(step.op, ops.Scale | ops.Reduce | ops.Reshape)
        given = [values.get(name, _constant(draft, name)) for name in step.inputs]
        if not is_plain or any(each is None for each in given):
            continue
        with np.errstate(all="ignore"):
            y = values[step.name] = step.op.forward({}, *given)  # type: ignore[arg-type]
            means += isinstance(step.op, ops.Reduce)
            if means > 1 and y.shape == x.shape and _replace(draft, step, source, axis, x, y):
                return


def _constant(draft: Draft, name: str) -> Floats | None:
    node = draft.producer(name)
    return real(node.weights["value"])[None] if node and isinstance(node.op, ops.Constant) else None


def _replace(draft: Draft, node: DraftNode, source: str, axis: int, x: Floats, y: Floats) -> bool:
    """Zeros give the offsets, loud inputs the gains, and quiet ones the epsilon."""
    shape = draft.shapes[source]
    x, y = (np.moveaxis(each, axis + 1, -1).reshape(4, -1, shape[axis]) for each in (x, y))
    beta, unit = y[0, 0], (x[1] - x[1].mean(-1, keepdims=True)) / x[1].std(-1, keepdims=True)
    gamma = ((y[1] - beta) * unit).sum(0) / (unit * unit).sum(0)
    shrinkage = np.square(y[1, 0] - beta).sum() / np.square(y[2, 0] - beta).sum()
    if not 0 < (epsilon := x[2, 0].var() * (shrinkage - 1)) < 1:
        return False
    op, weights = ops.LayerNorm(epsilon=float(f"{epsilon:.6g}")), {"gamma": gamma, "beta": beta}
    if not np.allclose(op.forward(weights, x), y, 1e-4, 1e-4):
        return False
    order = [*(a for a in range(len(shape)) if a != axis), axis]
    lying = [shape[a] for a in order]
    last = draft.add(ops.Transpose(split=shape, order=order, shape=lying), [source], before=node)
    node.op = ops.Transpose(split=lying, order=np.argsort(order).tolist(), shape=shape)
    node.inputs = [draft.add(op, [last.name], weights, node.label, node).name]
    draft.prune()
    return True
