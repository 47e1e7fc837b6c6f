"""Every builtin operator of TFLite Micro, with the tensor types that its kernel takes."""

from dataclasses import dataclass

from omniflex_edge.tflite.read import LSTM, Operator

TYPES = (
    *("float32", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bool", "float16", "bfloat16", "float64", "complex64", "complex128", "int4", "resource"),
)
"""The allocator refuses a model that has a tensor of any other type, used or not."""


@dataclass(frozen=True)
class Signature:
    inputs: tuple[tuple[str, ...], ...]
    """The types that each input may have. The last stands for any further inputs too."""
    outputs: tuple[str, ...]

    def matches(self, op: Operator) -> bool:
        last = len(self.inputs) - 1
        return all(tensor.dtype in self.outputs for tensor in op.outputs) and all(
            tensor is None or tensor.dtype in self.inputs[min(place, last)]
            for place, tensor in enumerate(op.slots)
        )


_BASIC = "float32 int8"
_QUANTIZED = "float32 int8 int16"
_ARITHMETIC = "float32 int8 int16 int32"
_ANY = " ".join(TYPES)
_INDEX = "int32|int64"


def _lstm(weights: str, bias: str, cell: str) -> str:
    return " ".join(["T", *[weights] * 11, *[bias] * 6, "T", cell, "-> T"])


# Operators, "inputs -> outputs", and the types that T may be.
_ROWS = (
    ("CEIL COS EXP FLOOR LOG NEG ROUND SIN SQRT SQUARE", "T -> T", "float32"),
    ("FLOOR_DIV FLOOR_MOD L2_POOL_2D", "T -> T", "float32"),
    ("ADD_N DEPTH_TO_SPACE SPACE_TO_DEPTH ELU HARD_SWISH", "T -> T", _BASIC),
    ("L2_NORMALIZATION LOG_SOFTMAX", "T -> T", _BASIC),
    ("ABS RSQRT RELU RELU6 LEAKY_RELU LOGISTIC TANH SOFTMAX", "T -> T", _QUANTIZED),
    ("AVERAGE_POOL_2D MAX_POOL_2D BATCH_MATMUL", "T -> T", _QUANTIZED),
    ("SOFTMAX", "T -> int16", "int8"),
    ("PRELU", "T T -> T", _BASIC),
    ("PRELU", "T int8 -> T", "int16"),
    ("ADD SUB MUL SQUARED_DIFFERENCE UNPACK", "T -> T", _ARITHMETIC),
    ("DIV", "T -> T", "float32 int8 int32"),
    ("MAXIMUM MINIMUM PACK", "T -> T", f"{_ARITHMETIC} int64"),
    ("CONCATENATION", "T -> T", f"{_ARITHMETIC} int64 bool"),
    ("ZEROS_LIKE", "T -> T", "float32 int8 int32 int64"),
    # Weights and biases.
    ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED SVDF " + LSTM, "T -> T", "float32"),
    ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", "T int8|int4 int32 -> T", "int8"),
    ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED", "T int8 int64|int32 -> T", "int16"),
    ("TRANSPOSE_CONV", "int32 T -> T", "float32"),
    ("TRANSPOSE_CONV", "int32 int8 T int32 -> T", "int8"),
    ("TRANSPOSE_CONV", "int32 int8 T int64|int16 -> T", "int16"),
    ("SVDF", "int8 int8 T int32 T -> int8", "int8 int16"),
    (LSTM, _lstm("int8", "int32", "int16"), "int8"),
    (LSTM, _lstm("int8", "int64", "int16"), "int16"),
    ("EMBEDDING_LOOKUP", "int32 T -> T|float32", _BASIC),
    # Changes of type.
    ("CAST", "T -> float32|int8|int16|int32|uint32", f"{_ARITHMETIC} uint32 bool"),
    ("DEQUANTIZE", "T -> float32", "int8 int16 uint8"),
    ("QUANTIZE", "T -> int8|int16", "float32 int32"),
    ("QUANTIZE", "T -> int8|int16|int32", "int16"),
    ("QUANTIZE", "T -> int8|int16|int32|uint8", "int8"),
    ("QUANTIZE", "T -> int8", "uint8"),
    # Comparisons and logic.
    ("EQUAL NOT_EQUAL", "T -> bool", "float32 int8 int32 int64 bool"),
    ("GREATER", "T -> bool", f"{_ARITHMETIC} int64"),
    ("GREATER_EQUAL LESS LESS_EQUAL", "T -> bool", "float32 int8 int32 int64"),
    ("LOGICAL_AND LOGICAL_NOT LOGICAL_OR", "T -> T", "bool"),
    ("SELECT_V2", "bool T -> T", _QUANTIZED),
    # Axes, sizes and indices.
    ("ARG_MAX ARG_MIN", "T int32 -> int32", _BASIC),
    ("REDUCE_ALL", "T int32 -> T", "bool"),
    ("REDUCE_MAX REDUCE_MIN CUMSUM GATHER GATHER_ND RESIZE_BILINEAR", "T int32 -> T", _BASIC),
    ("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", "T int32 -> T", _BASIC),
    ("MEAN SUM EXPAND_DIMS RESIZE_NEAREST_NEIGHBOR TRANSPOSE", "T int32 -> T", _QUANTIZED),
    ("MIRROR_PAD", f"T {_INDEX} -> T", _BASIC),
    ("PAD PADV2", "T int32 T -> T", _ARITHMETIC),
    ("SPLIT", "int32 T -> T", _ARITHMETIC),
    ("SPLIT_V", f"T {_INDEX} int32 -> T", _ARITHMETIC),
    ("SLICE", f"T {_INDEX} -> T", f"{_ARITHMETIC} bool"),
    ("STRIDED_SLICE", "T int32 -> T", f"{_ARITHMETIC} bool"),
    ("REVERSE_V2", "T int32 -> T", f"{_ARITHMETIC} int64 uint8 bool"),
    ("DYNAMIC_UPDATE_SLICE", f"T T {_INDEX} -> T", _ARITHMETIC),
    ("FILL", f"{_INDEX}|int8|int16 T -> T", "float32 int8 int32"),
    ("BROADCAST_ARGS", "T -> T", "int32 int64"),
    # These only copy bytes.
    ("RESHAPE SQUEEZE BROADCAST_TO", f"T {_INDEX} -> T", _ANY),
    ("SHAPE", "T -> int32", _ANY),
    ("VAR_HANDLE CALL_ONCE", "T -> T", "resource"),
    ("READ_VARIABLE", "resource -> T", _ANY),
    ("ASSIGN_VARIABLE", "resource T -> T", _ANY),
    ("IF", "bool T -> T", "|".join(TYPES)),
    ("WHILE", "T -> T", "|".join(TYPES)),
)


def _signatures() -> dict[str, list[Signature]]:
    table: dict[str, list[Signature]] = {}
    for names, pattern, types in _ROWS:
        for dtype in types.split():
            *inputs, _, outputs = (tuple(w.split("|")) for w in pattern.replace("T", dtype).split())
            for name in names.split():
                table.setdefault(name, []).append(Signature(tuple(inputs), outputs))
    return table


SIGNATURES = _signatures()


def accepts(op: Operator) -> bool:
    return any(signature.matches(op) for signature in SIGNATURES.get(op.name, ()))
