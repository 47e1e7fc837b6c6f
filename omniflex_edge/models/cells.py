"""A detector's layers after its trunk: coarse maps, enlarged and added to finer ones."""

from pydantic import PositiveInt

from omniflex_edge.graph import Window, ops
from omniflex_edge.graph.builder import Builder
from omniflex_edge.support.documents import Record

STRIDES = (4, 8, 16, 32)
USUAL_WIDTH = 48


class Cells(Record):
    """The map on which a detector looks for objects."""

    stride: PositiveInt
    """A cell's side, in input pixels."""
    width: PositiveInt


def stem(share: float = 1.0) -> str:
    """A detector's trunk where there is no backbone, with this share of its usual channels."""
    layers = ((12, 2), (24, 2), (32, 2), (32, 1), (48, 2), (48, 1))
    return ",".join(f"{4 * max(round(full * share / 4), 1)}x3s{step}" for full, step in layers)


def stride_of(height: int, rows: int) -> int:
    """Of a map with so many rows: the power of two that comes nearest."""
    return min((2**power for power in range(10)), key=lambda n: abs(-(-height // n) - rows))


def add_cells(builder: Builder, cells: Cells, height: int) -> None:
    """Raises `ValueError` if the trunk has no map of that stride."""
    channels, taps = builder.shape[2], dict[int, str]()
    for node in builder.nodes:
        rows, _, own = builder.shapes[node.name]
        stride = stride_of(height, rows)
        # MobileNetV2 ends each size of map with the wide inside of its next block.
        if stride not in taps or own <= max(channels, builder.shapes[taps[stride]][2]):
            taps[stride] = node.name
    if cells.stride not in taps:
        strides = ", ".join(str(each) for each in taps if each in STRIDES)
        raise ValueError(f"the trunk has no map of stride {cells.stride}, only of {strides or 1}")
    top = None
    for stride in sorted((each for each in taps if each >= cells.stride), reverse=True):
        own_map = _normalized(builder, f"cells{stride}", _pointwise(cells), "linear", taps[stride])
        if top:
            sizes = zip(builder.shape[:2], builder.shapes[top], strict=False)
            rows_from, columns_from = ([at * old // new for at in range(new)] for new, old in sizes)
            nearest = ops.Gather(indices=(rows_from, columns_from, None))
            enlarged = builder.add(f"cells{stride}_enlarged", nearest, top)
            builder.add(f"cells{stride}_sum", ops.Add(), own_map, enlarged)
        top = builder.last
    window = Window.same(builder.shape, (3, 3))
    _normalized(builder, "cells_depthwise", ops.DepthwiseConv(window=window, bias=False), "relu")
    _normalized(builder, "cells_pointwise", _pointwise(cells), "relu")


def _pointwise(cells: Cells) -> ops.Conv:
    return ops.Conv(channels=cells.width, bias=False)


def _normalized(
    builder: Builder, name: str, op: ops.AnyOp, activation: ops.Activation, *inputs: str
) -> str:
    builder.add(name, op, *inputs)
    return builder.add(f"{name}_bn", ops.BatchNorm(activation=activation))
