"""The layers of a spec as they are trained: sections 3 and 4 of the paper."""

import math
from typing import TYPE_CHECKING

from omniflex_edge.graph import Graph, Node, Shape, ops
from omniflex_edge.graph.builder import Builder
from omniflex_edge.models.cells import add_cells
from omniflex_edge.models.stem import add_stem

if TYPE_CHECKING:
    from omniflex_edge.models.spec import ModelSpec

# From -1 to 1, with zero on a whole byte, so that integer formats pad with exactly that.
CENTRING = ops.Scale(gain=(255 / 128,), offset=(-1.0,))


def trunk(spec: "ModelSpec") -> Graph:
    builder = Builder(spec.input_shape, spec.backbone.nodes if spec.backbone else ())
    if spec.normalized and not spec.backbone:
        builder.add("centred", CENTRING)
    add_stem(builder, spec.stem, spec.normalized)
    if spec.cells:
        add_cells(builder, spec.cells, spec.input_shape[0])
    if spec.position:
        builder.add("position", ops.PositionBias(activation=builder.take_activation()))
    return builder.graph()


def whole(spec: "ModelSpec") -> Graph:
    builder = Builder(spec.input_shape, spec.trunk.nodes)
    for layer in range(1, spec.depth + 1):
        _add_layer(spec, builder, "" if layer == 1 else str(layer))
    if spec.cells:
        features = builder.last
        logits = builder.add("head", ops.Conv(channels=spec.classes), features)
        boxes = builder.add("head_boxes", ops.Conv(channels=4), features)
        return Graph(inputs=spec.trunk.inputs, nodes=builder.nodes, outputs=(logits, boxes))
    if not spec.keep:
        builder.add("mean", ops.Mean())
    if spec.dropout:
        builder.add("dropout", ops.Dropout(rate=spec.dropout))
    builder.add("head", ops.Dense(channels=spec.classes))
    return builder.graph()


def _add_layer(spec: "ModelSpec", builder: Builder, number: str) -> None:
    features, branches, gate = builder.last, {}, []
    if spec.has_graph or (spec.keep and spec.keep_by == "contrast"):
        contrast = builder.add(f"contrast{number}", ops.Contrast(size=spec.window))
    if spec.has_graph:
        update = builder.add(f"graph{number}", ops.Conv(channels=spec.width))
        branches["graph"] = builder.add(f"updated{number}", ops.Add(), features, update)
        if spec.fusion == "gated":
            biases = ops.Conv(channels=spec.heads, bias=False)
            gate = [builder.add(f"graph{number}_gate", biases, contrast)]
    attended = [features, *gate]
    if spec.keep and spec.keep_by == "contrast":
        best = ops.TopTokens(count=spec.keep)
        attended = [builder.add(f"kept_{x}", best, x, contrast) for x in attended]
    elif spec.keep:
        attended = [
            builder.add(f"kept_{x}", grid(spec.keep, spec.feature_shape), x) for x in attended
        ]
    if spec.has_attention:
        node = Node(
            name=f"attention{number}",
            op=ops.SelfAttention(heads=spec.heads),
            inputs=attended,
            prefix=None if number else "",
        )
        branches["attention"] = builder.append(node)
    if spec.keep:  # The branches differ in their tokens, and so meet as their means.
        branches = {
            name: builder.add(f"{name}_mean", ops.Mean(), x) for name, x in branches.items()
        }
    if spec.fusion == "weighted":
        for name, branch in branches.items():
            branches[name] = builder.add(f"{name}{number}_share", ops.Gain(), branch)
    if len(branches) > 1:
        builder.add(f"fused{number}", ops.Add(), *branches.values())


def grid(count: int, shape: Shape) -> ops.Gather:
    """Evenly spaced rows and columns, in about the map's own proportions."""
    rows, columns, _ = shape
    grids = [(n, count // n) for n in range(1, rows + 1) if count % n == 0 and count <= n * columns]
    if not grids:
        raise ValueError(f"{count} tokens make no grid on a {rows}x{columns} map")
    best = min(grids, key=lambda grid: abs(math.log(grid[0] * columns / (grid[1] * rows))))
    lines = (
        [(2 * i + 1) * side // (2 * n) for i in range(n)]
        for n, side in zip(best, shape, strict=False)
    )
    return ops.Gather(indices=(*lines, None))
