"""A valid model of any one builtin operator, in whatever types and number of axes are asked for."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.cortexm.tflm.support import FIXED_OUTPUTS
from tests.tflite.sketch import LSTM, SCALES, Sketch

TWO_INPUTS = """
    ADD ADD_N DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND
    LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL PRELU SQUARED_DIFFERENCE SUB
""".split()  # noqa: SIM905
_STRIDES = {"padding": 0, "strideH": 1, "strideW": 1}
_WINDOW = _STRIDES | {"filterHeight": 1, "filterWidth": 1}


def form(name, rank=4):
    """Inputs, the output's shape, and options. An input is its values, or a shape for a state."""
    shape = (1,) * (rank - 2) + (2, 4)
    x, one, bias, matrix = np.ones(shape), np.ones(()), np.ones(4), np.ones((4, 4))
    zeros, widths, kernel = [0] * rank, [[0, 0]] * rank, np.ones((4, 1, 1, 4))
    blocks = [[1] * (rank - 2), [[0, 0]] * (rank - 2)]
    lstm = [np.ones((1, 2, 4)), *[matrix] * 8, *[None] * 3, *[bias] * 4, None, None]
    forms = {
        **dict.fromkeys(TWO_INPUTS, ([x, x], shape)),
        **{n: ([x, x], shape, n.title()) for n in ("ADD", "SUB", "MUL", "DIV")},
        **dict.fromkeys(("ARG_MAX", "ARG_MIN"), ([x, rank - 1], shape[:-1])),
        **dict.fromkeys(
            ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"),
            ([x, [rank - 1]], shape[:-1], "Reducer"),
        ),
        **dict.fromkeys(
            ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), ([x], shape, "Pool2D", _WINDOW)
        ),
        **dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND"), ([x, *blocks], shape)),
        "ASSIGN_VARIABLE": ([None, x], None),
        "BATCH_MATMUL": ([x, matrix], shape, "BatchMatMul"),
        "BROADCAST_ARGS": ([[1, 2], [2, 1]], (2,)),
        "BROADCAST_TO": ([x, list(shape)], shape),
        "CONCATENATION": ([x, x], (2, *shape[1:]), "Concatenation"),
        "CONV_2D": ([x, kernel, bias], shape, "Conv2D", _STRIDES),
        "CUMSUM": ([x, 0], shape, "Cumsum"),
        "DEPTHWISE_CONV_2D": (
            *([x, kernel[:1], bias], shape, "DepthwiseConv2D"),
            _STRIDES | {"depthMultiplier": 1},
        ),
        "DEPTH_TO_SPACE": ([x], shape, "DepthToSpace", {"blockSize": 1}),
        "DYNAMIC_UPDATE_SLICE": ([x, x, zeros], shape),
        "EMBEDDING_LOOKUP": ([[0], x], shape),
        "EXPAND_DIMS": ([x[0], [0]], shape),
        "FILL": ([list(shape), one], shape),
        "FULLY_CONNECTED": ([x, matrix, bias], (2, 4), "FullyConnected"),
        "GATHER": ([x, [0]], shape, "Gather"),
        "GATHER_ND": ([x, [[0]]], shape),
        "L2_NORMALIZATION": ([x], shape, "L2Norm"),
        "LEAKY_RELU": ([x], shape, "LeakyRelu", {"alpha": 0.5}),
        "MIRROR_PAD": ([x, widths], shape, "MirrorPad"),
        "PACK": ([x[0]], shape, "Pack", {"valuesCount": 1}),
        "PAD": ([x, widths], shape),
        "PADV2": ([x, widths, one], shape),
        "READ_VARIABLE": ([None], shape),
        "RESHAPE": ([x, list(shape)], shape),
        "RESIZE_BILINEAR": ([x, [1, 2]], shape, "ResizeBilinear"),
        "RESIZE_NEAREST_NEIGHBOR": ([x, [1, 2]], shape, "ResizeNearestNeighbor"),
        "REVERSE_V2": ([x, [0]], shape),
        "SELECT_V2": ([x, x, x], shape),
        "SHAPE": ([x], (rank,), "Shape"),
        "SLICE": ([x, zeros, list(shape)], shape),
        "SOFTMAX": ([x], shape, "Softmax", {"beta": 1.0}),
        "SPACE_TO_DEPTH": ([x], shape, "SpaceToDepth", {"blockSize": 1}),
        "SPLIT": ([0, x], shape, "Split", {"numSplits": 1}),
        "SPLIT_V": ([x, [1], 0], shape, "SplitV", {"numSplits": 1}),
        "SQUEEZE": ([x], (2, 4), "Squeeze"),
        "STRIDED_SLICE": ([x, zeros, list(shape), [1] * rank], shape, "StridedSlice"),
        "SVDF": ([matrix, matrix, matrix, bias, (4, 16)], (4, 4), "SVDF", {"rank": 1}),
        "TRANSPOSE": ([x, list(range(rank))], shape),
        "TRANSPOSE_CONV": ([list(shape), kernel, x, bias], shape, "TransposeConv", _STRIDES),
        LSTM: (
            *([*lstm, (1, 4), (1, 4), *[None] * 4], (1, 2, 4), "UnidirectionalSequenceLSTM"),
            {"fusedActivationFunction": 4},
        ),
        "UNPACK": ([x], shape[1:], "Unpack", {"num": 1}),
    }
    inputs, output, kind, options = (*forms.get(name, ([x], shape)), None, None)[:4]
    return inputs, output, kind, options or {}


def alone(name, types, made, rank=4):
    """`types` has one for each input. Inputs are constants, since the wheel can feed few types."""
    sketch = Sketch()
    inputs, shape, kind, options = form(name, rank)

    def tensor(values, dtype):
        if values is None:
            return -1
        if isinstance(values, tuple):
            return sketch.state(values, dtype, zero=0)
        index = sketch.tensor(np.shape(values), dtype.replace("int4", "int8"), zero=0, data=values)
        sketch.tensors[index].type = getattr(schema.TensorType, dtype.upper())
        return index

    tensors = list(map(tensor, inputs, types))
    if (place := {"FULLY_CONNECTED": 2, "SVDF": 3}.get(name)) and types[0] != "float32":
        factors = (types[2],) * 2 if name == "SVDF" else (types[0], "int8")
        scale = np.prod([SCALES.get(dtype, 1) for dtype in factors])
        tensors[place] = sketch.tensor([4], types[place], scale, 0, inputs[place])
    if name in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
        tensors[0] = sketch.handle("state")
    if name == "READ_VARIABLE":
        sketch.add("ASSIGN_VARIABLE", [tensors[0], tensor(np.ones(shape), made)], [])
    scale, zero = FIXED_OUTPUTS.get((name, types[0], made), (None, 0))
    scale = scale or (1.0 if name == "QUANTIZE" else None)
    outputs = [] if shape is None else [sketch.tensor(shape, made, scale, zero)]
    sketch.add(name, tensors, outputs, kind, **options)
    return sketch
