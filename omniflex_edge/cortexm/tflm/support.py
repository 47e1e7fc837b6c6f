"""What TFLite Micro can run, and what is wrong with a graph that it cannot."""

from collections.abc import Iterator

from omniflex_edge.cortexm.budget import Kind, Problem
from omniflex_edge.tflite.read import Operator, Subgraph

BUILTINS = frozenset(
    """
    ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND
    BROADCAST_ARGS BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM DEPTH_TO_SPACE
    DEPTHWISE_CONV_2D DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS
    FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH
    IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOG_SOFTMAX LOGICAL_AND
    LOGICAL_NOT LOGICAL_OR LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL
    PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
    VAR_HANDLE WHILE ZEROS_LIKE
    """.split()  # noqa: SIM905
)
_FLOAT_ONLY = ("CEIL", "COS", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "SIN", "SQRT", "SQUARE")
_NO_INT16 = (
    *("ADD_N", "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "ELU", "GATHER", "L2_NORMALIZATION"),
    *("LOG_SOFTMAX", "MIRROR_PAD", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH"),
)
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
MAX_CONCATENATION_INPUTS = 10
SOFTMAX_FAULT_ROW = 512


def problems(graph: Subgraph) -> list[Problem]:
    """Each fault once, with the operators that have it."""
    found: dict[tuple[Kind, str], list[int]] = {}
    for place, operator in enumerate(graph.operators):
        for fault in _faults(operator):
            found.setdefault(fault, []).append(place)
    if not has_fixed_shapes(graph):
        text = "some tensors have dynamic shapes, which TFLite Micro cannot resize: fix the shapes"
        found["dynamic", text] = []
    elif any(tensor.dynamic_axes for tensor in graph.tensors):
        found["dynamic", "the batch size is dynamic: this budget is for a batch of 1"] = []
    return [
        Problem(kind=kind, message=message, operators=tuple(places))
        for (kind, message), places in found.items()
    ]


def has_fixed_shapes(graph: Subgraph) -> bool:
    """Whether the stored shapes are the real ones. A dynamic batch is stored as 1."""
    return all(tensor.dynamic_axes in ((), (0,)) for tensor in graph.tensors)


def _faults(op: Operator) -> Iterator[tuple[Kind, str]]:
    name = op.name
    if name.startswith("CUSTOM:Flex"):
        yield (
            "unsupported",
            f"TFLite Micro lacks the TensorFlow operator {name.removeprefix('CUSTOM:')}",
        )
    elif name.startswith("CUSTOM:"):
        yield (
            "custom",
            f"{name.removeprefix('CUSTOM:')} is a custom operator and needs its own kernel",
        )
    elif name not in BUILTINS:
        yield "unsupported", f"TFLite Micro lacks the operator {name}"
    elif reason := _refusal(op):
        yield "unsupported", f"TFLite Micro cannot run {name} {reason}"
    if any("float" in tensor.dtype for tensor in op.inputs + op.outputs):
        yield "float", "the model has float tensors, which CMSIS-NN does not speed up"
    if name == "SOFTMAX" and op.output.dtype == "int8" and op.output.depth >= SOFTMAX_FAULT_ROW:
        yield (
            "wrong-output",
            f"int8 SOFTMAX over rows of {op.output.depth:,}: from {SOFTMAX_FAULT_ROW} on, the "
            "stock kernel gives wrong values for a flat row, and weights under 1/512 round to zero",
        )
    if name == "FULLY_CONNECTED" and _types(op) == ("int16", "int8", "int32"):
        yield "wrong-output", "CMSIS-NN reads an int16 FULLY_CONNECTED's int32 bias as int64"


def _types(op: Operator) -> tuple[str, ...]:
    return tuple(tensor.dtype for tensor in op.inputs)


def _refusal(op: Operator) -> str | None:
    """Why a kernel that exists would turn this operator down."""
    types = _types(op)
    if op.name in _FLOAT_ONLY and types[0] != "float32":
        return f"on {types[0]}: the kernel is float only"
    if op.name in _NO_INT16 and types[0] == "int16":
        return "on int16"
    if op.name in _WEIGHTED and types[:2] not in (
        ("float32", "float32"),
        ("int8", "int8"),
        ("int8", "int4"),
        ("int16", "int8"),
    ):
        return f"with {types[0]} activations and {types[1]} weights"
    if op.name == "FULLY_CONNECTED" and types[0] == "int16" and len(op.inputs[1].scales) > 1:
        return "in int16 with a scale per channel, which CMSIS-NN refuses"
    if op.name == "BATCH_MATMUL" and (types[0] != types[1] or len(op.output.shape) > 4):
        return "on mixed types or more than 4 axes"
    if op.name == "DEQUANTIZE" and types[0] == "float16":
        return "on float16 weights"
    if op.name == "CONCATENATION" and len(types) > MAX_CONCATENATION_INPUTS:
        return f"with more than {MAX_CONCATENATION_INPUTS} inputs"
    if op.name == "RESHAPE" and op.data.size != op.output.size:
        return "between stored shapes of different sizes"
    return None
