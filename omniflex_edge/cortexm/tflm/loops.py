"""How often each loop of an operator's kernel runs.

The cost model is linear in these counts. They follow the unrolling in CMSIS-NN and in TFLite
Micro's reference kernels, so each fitted coefficient is the length of one loop body.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import zip_longest

from omniflex_edge.cortexm.cores import Isa
from omniflex_edge.cortexm.tflm import windows
from omniflex_edge.tflite.read import BINARY, LSTM, REDUCTIONS, Operator

Counts = dict[str, int]
ONCE: Counts = {"": 1}
_TILE = {"scalar": (2, 2), "dsp": (2, 2), "helium": (4, 1)}
_VARIABLES = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


@dataclass(frozen=True)
class Loops:
    kernel: str
    """The name under which the coefficients are kept."""
    counts: Counts

    def cost(self, lengths: dict[str, float]) -> int | None:
        """Given the instructions, or cycles, in one trip of each loop. None if one is missing."""
        if not self.counts.keys() <= lengths.keys():
            return None
        return round(sum(lengths[loop] * times for loop, times in self.counts.items()))


def count(op: Operator, isa: Isa) -> Loops | None:
    """None for an operator whose kernel is not modelled."""
    if op.name not in _KERNELS or any(
        t.dtype == "int4" or not t.size for t in op.inputs + op.outputs
    ):
        return None
    variant, counts = _KERNELS[op.name](op, isa)
    types = {} if op.name in _VARIABLES else dict.fromkeys((op.data.dtype, op.output.dtype))
    counts = {name: times for name, times in counts.items() if name and times}
    return Loops(" ".join(filter(None, (op.name, *types, variant))), {"call": 1} | counts)


def sweeps(op: Operator, isa: Isa) -> int:
    """How often a convolution or a dense layer goes through all its weights."""
    if op.name not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        return 1
    positions = op.output.size // max(op.output.depth, 1)
    if op.name != "CONV_2D":
        return positions
    direct = op.data.dtype == "int8" and windows.convolution_route(op, isa) in ("pointwise", "row")
    if direct and isa != "helium":  # each two columns of weights meet all of a call's positions
        return 1 if op.options.stride == (1, 1) else op.output.shape[1]
    return -(-positions // _TILE[isa][0])


def _nest(*levels: Counts) -> Counts:
    """The trips through the innermost of some nested loops, for each path that leads there."""
    paths = ONCE
    for level in levels:
        paths = {
            ".".join(filter(None, (outer, inner))): times * trips
            for outer, times in paths.items()
            for inner, trips in level.items()
        }
    return paths


def _unrolled(name: str, length: int, *steps: int) -> Counts:
    """A loop that takes the largest steps it can, and then single ones."""
    counts = {}
    for step in dict.fromkeys((*steps, 1)):
        counts[f"{name}{step}"], length = divmod(length, step)
    return counts


def _vectors(name: str, length: int, isa: Isa, lanes: int, *dsp_steps: int) -> Counts:
    """An innermost loop. Helium predicates its last vector, so it has no tail."""
    if isa == "helium":
        return {f"{name}{lanes}": -(-length // lanes)}
    return _unrolled(name, length, *(dsp_steps if isa == "dsp" else ()))


def _product(rows: Counts, columns: Counts, depth: Counts) -> Counts:
    return rows | _nest(rows, columns, ONCE | depth)


def _tiled(rows: int, columns: int, depth: Counts, isa: Isa) -> Counts:
    down, across = _TILE[isa]
    return _product(_unrolled("row", rows, down), _unrolled("col", columns, across), depth)


def _depth16(depth: int, isa: Isa, wide: bool) -> Counts:
    """With a 64-bit accumulator, the int16 kernels leave their fast loop after 512 terms."""
    fast = min(depth, 512) if wide else depth
    return _vectors("k", fast, isa, 8, 4) | {"slow": depth - fast}


def _matrix_product(rows: int, columns: int, depth: int, isa: Isa, calls: int = 1) -> Counts:
    """arm_nn_mat_mult_nt_t_s8."""
    counts = _tiled(rows, columns, _vectors("k", depth, isa, 16, 16, 4), isa)
    # Without Helium, each pair of columns is summed first, to take out the input's zero point.
    counts |= _nest(_unrolled("col", columns, _TILE[isa][1]), {"": 1, "sum": depth})
    return {"product": calls} | {name: calls * times for name, times in counts.items()}


def _convolution(op: Operator, isa: Isa) -> tuple[str, Counts]:
    batch, height, width, columns = op.output.shape
    channels = op.inputs[1].depth if op.name == "CONV_2D" else 1
    taps = math.prod(op.options.window)
    depth, pixels = taps * channels, height * width
    route = windows.convolution_route(op, isa) if op.data.dtype == "int8" else "im2col"
    if route == "pointwise" and op.options.stride != (1, 1):
        return "direct", _matrix_product(width, columns, depth, isa, batch * height)
    if route == "pointwise":
        return "direct", _matrix_product(batch * pixels, columns, depth, isa)
    if route == "row":
        left, right = windows.padded_outputs(op)
        parts = [
            _matrix_product(n, columns, depth, isa, batch)
            for n in (left, width - left - right, right)
        ]
        return "direct", {name: sum(part[name] for part in parts) for name in parts[0]}

    wide = any(tensor.dtype == "int64" for tensor in op.inputs)
    steps = (
        _vectors("k", depth, isa, 16, 4) if op.data.dtype == "int8" else _depth16(depth, isa, wide)
    )
    groups = max(op.data.depth // channels, 1)
    counts = _tiled(pixels, columns // groups, steps, isa)
    inside = windows.taps_inside(op, 0) * windows.taps_inside(op, 1)
    counts |= _nest(
        {"copy": inside, "fill": pixels * taps - inside},
        ONCE | _copy(channels * op.data.bytes // op.data.size, isa),
    )
    counts |= {"window_row": pixels * op.options.window[0]}
    if isa != "helium":
        counts |= _nest({"widen": pixels}, _unrolled("k", depth, 4))
    return "int64" * wide, {name: batch * groups * times for name, times in counts.items()}


def _transposed_convolution(op: Operator, isa: Isa) -> tuple[str, Counts]:
    batch, height, width, channels = op.data.shape
    taps, columns = math.prod(op.options.window), op.output.depth
    if op.data.dtype == "int16":
        return "", _scattered_products(op)
    if not windows.runs_reversed(op):
        rows = _nest({"": batch * height}, _unrolled("pixel", width, 4))
        counts = _product(rows, {"tap": taps * columns}, _vectors("k", channels, isa, 16, 4))
        outputs = _nest({"output": op.output.size // columns}, _vectors("c", columns, isa, 4))
        return "", counts | outputs | {"line": batch * height * columns}
    pixels, depth = math.prod(op.output.shape[1:3]), taps * channels
    counts = _tiled(pixels, columns, _vectors("k", depth, isa, 16, 4), isa)
    moves = {"fill": pixels * taps, "copy": height * width * taps, "reverse": columns * taps}
    counts |= _nest(moves, ONCE | _copy(channels, isa))
    return "reversed", {name: batch * times for name, times in counts.items()}


def _scattered_products(op: Operator) -> Counts:
    """The reference TRANSPOSE_CONV adds each input, times each weight, to an output's sum."""
    forward = replace(op, name="CONV_2D", inputs=(op.output,), outputs=(op.data,))
    inside = windows.taps_inside(forward, 0) * windows.taps_inside(forward, 1)
    inside *= op.data.shape[0] * op.data.depth
    taps = {"tap": inside, "outside": op.data.size * math.prod(op.options.window) - inside}
    return _nest(taps, {"": 1, "c": op.output.depth}) | {
        "input": op.data.size,
        "window_row": op.data.size * op.options.window[0],
        "output": op.output.size,
    }


def _copy(size: int, isa: Isa) -> Counts:
    """arm_memcpy_s8 or arm_memset_s8."""
    return _vectors("byte", size, isa, 16)


def _memcpy(calls: int, size: int, pitch: int = 0) -> Counts:
    """The C library's memcpy, which is several times slower off a word boundary."""
    kind = "unaligned" if size % 4 or pitch % 4 else "aligned"
    return {kind: calls, f"{kind}.byte": calls * size}


def _windows(op: Operator, channels: Counts) -> Counts:
    """A kernel that works on each channel alone, and skips or fills the padding."""
    batch, height, width, _ = op.output.shape
    rows = batch * windows.taps_inside(op, 0)
    pixels = batch * height * width
    inside = rows * windows.taps_inside(op, 1)
    places = {
        "pixel": pixels,
        "window_row": rows * width,
        "tap": inside,
        "padding": pixels * math.prod(op.options.window) - inside,
    }
    return _nest(places, ONCE | channels)


def _depthwise(op: Operator, isa: Isa) -> tuple[str, Counts]:
    route = windows.depthwise_route(op, isa) if op.data.dtype == "int8" else "generic"
    depth = op.output.depth
    if route == "convolution":
        variant, counts = _convolution(op, isa)
        return f"convolution {variant}".strip(), counts | {"transpose": op.inputs[1].size}
    if route in ("generic", "by_4"):
        dilated = "dilated" if op.options.dilation != (1, 1) else ""
        return f"{route} {dilated}".strip(), _windows(op, {"in": op.data.depth, "out": depth})
    counts = _windows(
        op, _vectors("c", depth, isa, 4, 4) if isa == "helium" else _unrolled("c", depth, 4)
    )
    if isa == "helium":
        # Four pixels are done at once, and the rest singly.
        rest = op.output.size // depth % 4 * -(-depth // 4)
        counts |= {"rest": rest, "rest.tap": rest * math.prod(op.options.window)}
    return route, counts


def _pool(op: Operator, isa: Isa) -> tuple[str, Counts]:
    per_vector = 16 * op.data.size // op.data.bytes
    depth = op.output.depth
    if isa == "helium":
        channels = _vectors("c", depth, isa, per_vector) | _vectors("q", depth, isa, 4)
        return "", _windows(op, channels)
    return "", _windows(op, _unrolled("c", depth, per_vector // 4))


def _vector_products(op: Operator, depth: int, isa: Isa) -> Counts:
    """arm_nn_vec_mat_mult_t and its kin, called once for each row of the output."""
    columns = op.output.depth
    if op.data.dtype == "int8":
        step = {"scalar": 3, "dsp": 2, "helium": 4}[isa]
        steps = _vectors("k", depth, isa, 16, 4)
    else:
        step = {"scalar": 1, "dsp": 2, "helium": 4}[isa]
        steps = _depth16(depth, isa, wide=True)
    return _product({"row": op.output.size // columns}, _unrolled("col", columns, step), steps)


def _fully_connected(op: Operator, isa: Isa) -> tuple[str, Counts]:
    weights, columns = op.inputs[1], op.output.depth
    if runs_as_convolution(op):
        return "direct", _matrix_product(op.output.size // columns, columns, weights.depth, isa)
    counts = _vector_products(op, weights.depth, isa)
    if isa == "helium" and not weights.constant:
        counts |= _nest({"sum": columns}, ONCE | _vectors("k", weights.depth, isa, 16))
    variant = ["per_channel"] * (len(weights.scales) > 1) + ["offset"] * bool(weights.zero_point)
    return " ".join(variant), counts


def runs_as_convolution(op: Operator) -> bool:
    """Whether TFLite Micro hands this FULLY_CONNECTED to the 1x1 convolution kernel."""
    return op.data.dtype == "int8" and len(op.output.shape) > 2 and op.inputs[1].depth % 4 == 0


def _batch_matmul(op: Operator, isa: Isa) -> tuple[str, Counts]:
    left, right = op.inputs[:2]
    depth = left.shape[-2 if op.options.adj_x else -1]
    counts = _vector_products(op, depth, isa)
    if isa == "helium" and op.data.dtype == "int8":
        counts |= _nest({"sum": right.size // depth}, ONCE | _vectors("k", depth, isa, 16))
    # A constant right side is transposed only on the first call.
    moved = [left] * op.options.adj_x + [right] * (not op.options.adj_y and not right.constant)
    counts["transpose"] = len(moved)
    counts["transpose.row"] = sum(tensor.size // tensor.shape[-2] for tensor in moved)
    counts["transpose.element"] = sum(tensor.size for tensor in moved)
    return "offset" if right.zero_point else "", counts


def _lstm(op: Operator, isa: Isa) -> tuple[str, Counts]:
    """Four gates at each step. The first step has no state to multiply."""
    cells, wide = op.output.depth, op.data.dtype == "int16"
    steps = math.prod(op.data.shape[:2])
    later = steps - op.data.shape[op.options.time_major]
    columns = _unrolled("col", cells, {"scalar": 1 if wide else 3, "dsp": 2, "helium": 4}[isa])
    counts = Counter(_nest({"step": steps}, ONCE | _vectors("cell", cells, isa, 4)))
    counts["activation"] = steps * cells
    for times, depth in ((steps, op.data.depth), (later, cells)):
        terms = _depth16(depth, isa, wide) if wide else _vectors("k", depth, isa, 16, 4)
        counts.update(_product({"gate": 4 * times}, columns, terms))
    return "", counts


def _svdf(op: Operator, isa: Isa) -> tuple[str, Counts]:
    """A product with the input, whose results join a history that a second filter reduces."""
    batch, (filters, depth), history = op.data.shape[0], op.inputs[1].shape, op.inputs[2]
    wide = history.dtype == "int16"
    step = {"scalar": 3, "dsp": 2, "helium": 4}[isa]
    terms = _vectors("k", depth, isa, 16, *((16, 4) if wide else (4,)))
    counts = _product({"row": batch}, _unrolled("col", filters, step), terms)
    taps = _unrolled("tap", history.depth, *((2 if wide else 4,) if isa == "dsp" else ()))
    counts |= _nest({"filter": batch * filters}, ONCE | taps)
    return f"{history.dtype} state", counts | {"output": op.output.size}


def _variable(op: Operator, isa: Isa) -> tuple[str, Counts]:
    """CALL_ONCE does nothing after the first inference."""
    value = [tensor.bytes for tensor in op.inputs + op.outputs if tensor.dtype != "resource"]
    return "", {"byte": sum(value)}


def _binary(op: Operator, isa: Isa) -> tuple[str, Counts]:
    size = op.output.size
    left, right = (tensor.shape[::-1] for tensor in op.inputs[:2])
    axes = [(a, b) for a, b in zip_longest(left, right, fillvalue=1) if max(a, b) > 1]
    if all(a == b for a, b in axes) and op.name != "PRELU":
        return "", _vectors("element", size, isa, 4, 4)
    # Neighbouring axes that broadcast alike are fused into one inner loop. The reference kernels
    # begin that loop at the last axis even if its length is 1.
    if op.output.depth == 1 and (op.data.dtype != "int8" or op.name not in ("MAXIMUM", "MINIMUM")):
        axes.insert(0, (1, 1))
    run = 1
    for a, b in axes:
        if (a < b, a > b) != (axes[0][0] < axes[0][1], axes[0][0] > axes[0][1]):
            break
        run *= max(a, b)
    side = "element" if not axes or axes[0][0] == axes[0][1] else "scalar"
    return "broadcast", {"run": size // run, side: size}


def _reduction(op: Operator, isa: Isa) -> tuple[str, Counts]:
    """The reference kernel works out two offsets from scratch for every element."""
    rank, axes, size = len(op.data.shape), op.inputs[1].size, op.data.size
    return "", {
        "element": size,
        "element.axis": size * rank,
        "element.axis.reduced": size * rank * axes,
        "element.reduced": size * axes,
        "carry": sum(math.prod(op.data.shape[:n]) for n in range(1, rank)),
        "output": op.output.size,
    }


def _rows(op: Operator, isa: Isa) -> tuple[str, Counts]:
    rows = {"row": op.data.size // op.data.depth}
    steps = _unrolled("element", op.data.depth, *((16, 4) if isa == "helium" else ()))
    return "", _nest(rows, ONCE | steps)


def _elements(op: Operator, isa: Isa) -> tuple[str, Counts]:
    return "", {"element": op.output.size}


def _sum_of_many(op: Operator, isa: Isa) -> tuple[str, Counts]:
    return "", _nest({"element": op.output.size}, {"": 1, "input": len(op.inputs)})


def _mirror_pad(op: Operator, isa: Isa) -> tuple[str, Counts]:
    return "", _nest({"element": op.output.size}, {"": 1, "axis": len(op.output.shape)})


def _gather(op: Operator, isa: Isa) -> tuple[str, Counts]:
    """One copy of all that follows the axis. If several axes suit the shapes, the slowest."""
    shape, picks = op.data.shape, op.inputs[1].shape
    tails = [
        math.prod(shape[axis + 1 :])
        for axis in range(len(shape))
        if shape[:axis] + picks + shape[axis + 1 :] == op.output.shape
    ]
    copies = max(op.output.size // min(tails, default=1), 1)
    return "", _memcpy(copies, op.output.bytes // copies)


def _walk(op: Operator, isa: Isa) -> tuple[str, Counts]:
    """Nested loops over every axis."""
    cmsis_transpose = op.name == "TRANSPOSE" and op.data.dtype == "int8"
    shape = op.data.shape if cmsis_transpose or op.name == "SPACE_TO_DEPTH" else op.output.shape
    levels = ("element", "row", "plane", "block")
    counts = {name: math.prod(shape[: max(len(shape) - n, 0)]) for n, name in enumerate(levels)}
    if cmsis_transpose and len(shape) == 2:
        columns = _nest({"column": shape[1]}, ONCE | _vectors("row", shape[0], isa, 8))
        return "matrix", {"row": shape[0]} | columns
    if op.name == "STRIDED_SLICE":
        rows, width = counts.pop("row"), op.output.bytes // counts.pop("element")
        counts |= _memcpy(rows, width * op.output.depth, width * op.data.depth)
    return "", counts


def _pad(op: Operator, isa: Isa) -> tuple[str, Counts]:
    rows = op.data.size // math.prod(op.data.shape[-2:])
    pixels = op.data.size // op.data.depth
    return "", {
        "unaligned" if op.output.depth % 4 or op.data.depth % 4 else "aligned": op.data.size,
        "filled": max(op.output.size - op.data.size, 0),
        "row": rows,
        "pixel": op.output.size // op.output.depth,
        "padded_pixel": pixels * (op.output.depth != op.data.depth),
    }


def _pieces(op: Operator, isa: Isa) -> tuple[str, Counts]:
    """Joining or splitting: one copy for each piece and each index before the axis."""
    whole, pieces = (
        (op.output, op.inputs) if op.name in ("CONCATENATION", "PACK") else (op.data, op.outputs)
    )
    pairs = zip(whole.shape, pieces[0].shape, strict=False)
    last = len(pieces[0].shape) if len(pieces) > 1 else 0
    copies = math.prod(whole.shape[: next((n for n, (a, b) in enumerate(pairs) if a != b), last)])
    counts = Counter(piece=len(pieces))
    for piece in pieces:
        counts.update(_memcpy(copies, piece.bytes // copies, whole.bytes // copies))
    return "", counts


def _pixels(op: Operator, isa: Isa) -> tuple[str, Counts]:
    """One copy for each pixel."""
    pixels = op.output.size // op.output.depth
    return "", _memcpy(pixels, op.output.bytes // pixels)


_KERNELS: dict[str, Callable[[Operator, Isa], tuple[str, Counts]]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed_convolution,
    "ADD_N": _sum_of_many,
    "MIRROR_PAD": _mirror_pad,
    "GATHER": _gather,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    LSTM: _lstm,
    "SVDF": _svdf,
    **dict.fromkeys(_VARIABLES, _variable),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), _pool),
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "ARG_MAX", "ARG_MIN"), _rows),
    **dict.fromkeys(("TRANSPOSE", "SLICE", "STRIDED_SLICE"), _walk),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _walk),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(("CONCATENATION", "PACK", "SPLIT", "SPLIT_V", "UNPACK"), _pieces),
    **dict.fromkeys(("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"), _pixels),
    **dict.fromkeys(("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), _pixels),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "SHAPE"), _elements),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "ABS", "RSQRT", "LOGISTIC", "TANH"), _elements),
    **dict.fromkeys(("SQUARE", "SQRT", "NEG", "CAST", "ELU"), _elements),
    **dict.fromkeys(("RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH"), _elements),
}
