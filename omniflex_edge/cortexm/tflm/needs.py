"""The arena memory that each kernel asks for, beyond its tensors."""

import math
from dataclasses import dataclass
from typing import Literal

from omniflex_edge.cortexm.cores import Isa
from omniflex_edge.cortexm.tflm import windows
from omniflex_edge.cortexm.tflm.loops import runs_as_convolution
from omniflex_edge.cortexm.tflm.signatures import SIGNATURES
from omniflex_edge.tflite.read import LSTM, REDUCTIONS, Operator

Build = Isa | Literal["host"]
"""CMSIS-NN for an instruction set, or the reference kernels on a 64-bit desktop."""

# An operator's parsed options and its kernel's state, in bytes: on Cortex-M, and on the host.
_STATE = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), (92, 108)),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), (88, 72)),
    "FULLY_CONNECTED": (88, 112),
    "BATCH_MATMUL": (84, 68),
    "SOFTMAX": (68, 84),
    **dict.fromkeys(("ADD", "SUB"), (68, 72)),
    "MUL": (52, 52),
    "SQUARED_DIFFERENCE": (112, 112),
    **dict.fromkeys(REDUCTIONS, (52, 52)),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "ABS", "RSQRT"), (32, 32)),
    **dict.fromkeys(("RELU", "PRELU", "HARD_SWISH"), (32, 32)),
    **dict.fromkeys(("RELU6", "LOGISTIC", "TANH"), (16, 16)),
    **dict.fromkeys(("LEAKY_RELU", "RESHAPE", "SQUEEZE"), (36, 36)),
    **dict.fromkeys(("PAD", "PADV2"), (64, 64)),
    "STRIDED_SLICE": (120, 120),
    "CONCATENATION": (40, 88),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "PACK", "UNPACK", "SHAPE", "ARG_MAX", "ARG_MIN"), (8, 8)),
    **dict.fromkeys(("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"), (4, 4)),
    **dict.fromkeys(("MAXIMUM", "MINIMUM", "TRANSPOSE", "SLICE", "EXPAND_DIMS"), (0, 0)),
    **dict.fromkeys(("SQUARE", "SQRT", "NEG", "CAST"), (0, 0)),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "GATHER"), (48, 48)),
    **dict.fromkeys(("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "MIRROR_PAD"), (48, 48)),
    **dict.fromkeys(("L2_NORMALIZATION", "LOG_SOFTMAX", "ADD_N"), (64, 64)),
    "TRANSPOSE_CONV": (112, 128),
    LSTM: (952, 712),
    "SVDF": (64, 64),
    "VAR_HANDLE": (24, 32),
    **dict.fromkeys(("READ_VARIABLE", "ASSIGN_VARIABLE"), (0, 0)),
    **dict.fromkeys(("CALL_ONCE", "IF", "WHILE"), (24, 24)),
}
# Enough for any other kernel whose state has a fixed size. ELU keeps a table.
_OTHER_STATE = 320


@dataclass(frozen=True)
class Needs:
    state: int
    """Taken for good before any operator is prepared."""
    tables: int
    """Taken for good when this one is prepared."""
    scratch: tuple[int, ...]
    """Buffers that are planned with the tensors, and live only while the operator runs."""


def align(size: int, step: int = 16) -> int:
    return -(-size // step) * step


def is_modelled(op: Operator) -> bool:
    return op.name in SIGNATURES and all(tensor.dtype != "int4" for tensor in op.inputs)


def needs(op: Operator, build: Build) -> Needs:
    state = _STATE[op.name][build == "host"] if op.name in _STATE else _OTHER_STATE
    if not is_modelled(op) or not op.inputs or not op.outputs:
        return Needs(state, 0, ())
    tables = sum(map(align, _tables(op, build)))
    return Needs(state, tables, tuple(filter(None, _scratch(op, build))))


def _tables(op: Operator, build: Build) -> list[int]:
    per_channel = 4 * op.output.depth
    match op.name:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" if op.data.dtype != "float32" or build == "host":
            return [per_channel] * 2  # Multipliers and shifts.
        case "TRANSPOSE_CONV":
            return [per_channel] * 2
        case "FULLY_CONNECTED":
            sums = _sums_weights(op, build) and op.inputs[1].constant
            return [per_channel] * (2 * (len(op.inputs[1].scales) > 1) + sums)
        case "BATCH_MATMUL":
            # Each side that must be transposed keeps its copy for good, with a header and a shape.
            left, right = op.inputs[:2]
            copies = [left] * op.options.adj_x + [right] * (not op.options.adj_y)
            header = 24 if build == "host" else 12
            sizes = [size for t in copies for size in (header, 4 + 4 * len(t.shape), t.bytes)]
            return [*sizes, 4 + 4 * len(op.output.shape)]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if op.data.dtype != "float32" and build != "host":
            # Each gate's two biases, with the zero points taken out.
            return [per_channel * (2 if op.data.dtype == "int16" else 1)] * 8
        case "SVDF" if op.data.dtype == "int8" and build == "helium":
            return [4 * op.inputs[1].shape[0]]  # The sum of each filter's weights.
        case "SOFTMAX" if op.data.dtype == "int16":
            return [2 * 513] * 2  # Look-up tables for exp(x) and 1 / (1 + x).
    return []


def _sums_weights(op: Operator, build: Build) -> bool:
    return build == "helium" and op.data.dtype == "int8" and not runs_as_convolution(op)


def _scratch(op: Operator, build: Build) -> list[int]:
    dtype, per_channel = op.data.dtype, 4 * op.output.depth
    quantized = dtype in ("int8", "int16")
    if op.name in REDUCTIONS:
        sums = 4 * op.output.size * (quantized and op.name in ("MEAN", "SUM"))
        return [sums, 4 * len(op.data.shape), 4 * op.inputs[1].size]
    match op.name:
        case "ADD_N":
            return [(8 if build == "host" else 4) * len(op.inputs)]
        case "MIRROR_PAD":
            return [4 * len(op.data.shape)] * 2
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            cells = op.data.shape[op.options.time_major] * op.output.depth
            return [cells * (2 if quantized else 4)] * (3 if quantized and build != "host" else 4)
        case "SVDF":
            return [4 * op.data.shape[0] * op.inputs[1].shape[0], 4 * op.output.size * quantized]
        case "TRANSPOSE_CONV" if dtype == "int16":
            # Every sum has 64 bits, and so must the bias.
            widened = [2 * per_channel for bias in op.inputs[3:] if bias.dtype == "int16"]
            return [*widened, 8 * op.output.size]
        case "TRANSPOSE_CONV" if dtype == "int8":
            return [4 * op.output.size] if build == "host" else _transposed_convolution(op, build)
    if build == "host" or not quantized:
        return []
    match op.name:
        case "CONV_2D":
            return [_convolution(op, build)]
        case "DEPTHWISE_CONV_2D" if dtype == "int8":
            return [_depthwise(op, build)]
        case "FULLY_CONNECTED" if runs_as_convolution(op) and len(op.inputs[1].scales) <= 1:
            return [2 * per_channel]
        case "FULLY_CONNECTED" if _sums_weights(op, build) and not op.inputs[1].constant:
            return [per_channel]
        case "BATCH_MATMUL" if build == "helium" and dtype == "int8":
            return [per_channel]
        case "AVERAGE_POOL_2D" if build == "dsp":
            return [per_channel]
    return []


def _convolution(op: Operator, isa: Isa) -> int:
    """The windows that are unrolled at once: four with Helium, or else two, widened to int16."""
    channels = op.data.depth
    depth = math.prod(op.options.window) * channels
    if op.data.dtype == "int16":
        return 8 * align(depth, 8) if isa == "helium" else 4 * depth
    match windows.convolution_route(op, isa):
        case "pointwise":
            return 0
        case "row":
            left = windows.padding(op, 1)
            right = windows.padded_outputs(op)[1] if windows.overhang(op, 1) % 2 else left
            return depth + channels * max(left, right - 1)
    return _unrolled_windows(op, isa)


def _unrolled_windows(op: Operator, isa: Isa) -> int:
    return 4 * align(math.prod(op.options.window) * op.data.depth, 16 if isa == "helium" else 4)


def _transposed_convolution(op: Operator, isa: Isa) -> list[int]:
    if windows.runs_reversed(op):
        return [_unrolled_windows(op, isa), op.inputs[1].size]
    # A few rows of 32-bit sums. The second buffer is requested even when it is empty.
    (height, width), (down, across) = op.options.window, op.options.stride
    row = (op.data.shape[2] - 1) * across + max(width, down)
    return [4 * row * max(height, down) * op.output.depth, 1]


def _depthwise(op: Operator, isa: Isa) -> int:
    taps = math.prod(op.options.window)
    match windows.depthwise_route(op, isa):
        case "convolution":
            return _convolution(op, isa) + op.inputs[1].size
        case "im2col":
            # Helium unrolls four windows of a fixed 124 channels.
            return taps * (4 * 124 if isa == "helium" else 2 * op.data.depth)
    return 0
