"""What TFLite Micro can run, and what is wrong with a graph that it cannot."""

from collections.abc import Iterator

from omniflex_edge.cortexm.budget import Kind, Problem
from omniflex_edge.cortexm.tflm import signatures
from omniflex_edge.tflite.read import LSTM, Operator, Subgraph, Tensor

MAX_CONCATENATION_INPUTS = 10
SOFTMAX_FAULT_ROW = 512

# The inputs that must be known when the model is prepared.
CONSTANT_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("FILL", "SPLIT"), (0,)),
    **dict.fromkeys(("BROADCAST_TO", "EXPAND_DIMS", "PAD", "PADV2", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
    "SPLIT_V": (2,),
    "STRIDED_SLICE": (1, 2, 3),
    LSTM: (*range(1, 9), *range(12, 16)),
}
# An LSTM's peepholes, projection and layer normalization.
_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)

_MAX_AXES = 6  # A RuntimeShape has no room for more.
_FEWER_AXES = {
    **dict.fromkeys(("BATCH_MATMUL", "L2_NORMALIZATION", "STRIDED_SLICE", "PRELU"), 4),
    **dict.fromkeys(("BROADCAST_TO", "PAD", "PADV2", "SLICE", "TRANSPOSE"), 5),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND", "MAXIMUM", "MINIMUM"), 4),
}
# CMSIS-NN's kernels for these describe every tensor by four lengths.
_FOUR_AXES_IN_INT8 = ("PAD", "PADV2", "TRANSPOSE")

_SYMMETRIC_IN_INT16 = (
    *("ABS", "ADD", "BATCH_MATMUL", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "LOGISTIC"),
    *("FULLY_CONNECTED", "MUL", "RELU", "RSQRT", "SOFTMAX", "SQUARED_DIFFERENCE", "TANH"),
)
# By operator, input type and output type: the only output scale, if any, and zero point.
FIXED_OUTPUTS: dict[tuple[str, str, str], tuple[float | None, int]] = {
    ("SOFTMAX", "int8", "int8"): (2**-8, -128),
    ("SOFTMAX", "int8", "int16"): (2**-16, -32768),
    ("LOG_SOFTMAX", "int8", "int8"): (2**-4, 127),
    ("LOGISTIC", "int8", "int8"): (None, -128),
    **{(name, "int16", "int16"): (2**-15, 0) for name in ("SOFTMAX", "LOGISTIC", "TANH")},
}


def problems(graph: Subgraph) -> list[Problem]:
    """Each fault once, with the main subgraph's operators that have it."""
    found: dict[tuple[Kind, str], list[int]] = {}
    for place, operator in enumerate(graph.all_operators):
        for fault in _faults(operator):
            places = found.setdefault(fault, [])
            if place < len(graph.operators):
                places.append(place)
    for form in filter(None, map(_unreadable, graph.all_tensors)):
        found["unsupported", f"TFLite Micro cannot read {form}"] = []
    if not has_fixed_shapes(graph):
        text = "some tensors have dynamic shapes, which TFLite Micro cannot resize: fix the shapes"
        found["dynamic", text] = []
    elif any(tensor.dynamic_axes for tensor in graph.all_tensors):
        found["dynamic", "the batch size is dynamic: this budget is for a batch of 1"] = []
    return [
        Problem(kind=kind, message=message, operators=tuple(places))
        for (kind, message), places in found.items()
    ]


def has_fixed_shapes(graph: Subgraph) -> bool:
    """Whether the stored shapes are the real ones. A dynamic batch is stored as 1."""
    return all(tensor.dynamic_axes in ((), (0,)) for tensor in graph.all_tensors)


def _unreadable(tensor: Tensor) -> str | None:
    if tensor.dtype not in signatures.TYPES:
        return f"{tensor.dtype} tensors"
    if tensor.sparse:
        return "sparse weights"
    return "weights that are stored after the flatbuffer" if tensor.appended else None


def _faults(op: Operator) -> Iterator[tuple[Kind, str]]:
    name, custom = op.name, op.name.removeprefix("CUSTOM:")
    if name.startswith("CUSTOM:Flex"):
        yield "unsupported", f"TFLite Micro lacks the TensorFlow operator {custom}"
    elif name.startswith("CUSTOM:"):
        yield "custom", f"{custom} is a custom operator and needs its own kernel"
    elif name not in signatures.SIGNATURES:
        yield "unsupported", f"TFLite Micro lacks the operator {name}"
    elif reason := _type_refusal(op) or _form_refusal(op) or _quantization_refusal(op):
        yield "unsupported", f"TFLite Micro cannot run {name} {reason}"
    if any("float" in tensor.dtype for tensor in op.inputs + op.outputs):
        yield "float", "the model has float tensors, which CMSIS-NN does not speed up"
    if name == "SOFTMAX" and op.output.dtype == "int8" and op.output.depth >= SOFTMAX_FAULT_ROW:
        yield (
            "wrong-output",
            f"int8 SOFTMAX over rows of {op.output.depth:,}: from {SOFTMAX_FAULT_ROW} on, the "
            "stock kernel gives wrong values for a flat row, and weights under 1/512 round to zero",
        )
    types = [tensor.dtype for tensor in op.inputs]
    if name in ("FULLY_CONNECTED", "DEPTHWISE_CONV_2D") and types == ["int16", "int8", "int32"]:
        yield "wrong-output", f"CMSIS-NN reads an int16 {name}'s int32 bias as int64"
    if name == LSTM and types[0] != "float32" and op.data.shape[not op.options.time_major] == 1:
        yield (
            "wrong-output",
            "CMSIS-NN's LSTM starts every Invoke() from an empty state, so an LSTM that is fed "
            "one step at a time remembers nothing",
        )


def _type_refusal(op: Operator) -> str | None:
    if signatures.accepts(op):
        return None
    given, made = (
        " and ".join(dict.fromkeys(tensor.dtype for tensor in tensors))
        for tensors in (op.inputs, op.outputs)
    )
    taken = {dtype for signature in signatures.SIGNATURES[op.name] for dtype in signature.outputs}
    if op.inputs and op.data.dtype == made and made not in taken:
        return f"on {made}"
    return f"from {given} to {made}"


def _form_refusal(op: Operator) -> str | None:
    """Shapes, operands and options that a kernel turns down."""
    name, options, slots = op.name, op.options, op.slots
    if max((len(t.shape) for t in op.inputs + op.outputs), default=0) > (most := _most_axes(op)):
        return f"on more than {most} axes"
    if name == LSTM and (op.omitted != _LSTM_EXTRAS or len(slots) != 24):
        return "with peepholes, a projection, layer normalization or no input gate"
    for place, tensor in enumerate(slots):
        if place in CONSTANT_INPUTS.get(name, ()) and not (tensor and tensor.constant):
            return f"unless input {place} is a constant: convert the model with fixed shapes"
    if any(tensor.size for tensor in op.intermediates):
        return "with intermediate tensors that take space"
    if name == "CONCATENATION" and len(slots) > MAX_CONCATENATION_INPUTS:
        return f"with more than {MAX_CONCATENATION_INPUTS} inputs"
    if name in ("CONCATENATION", "L2_NORMALIZATION") and options.activation != "NONE":
        return "with a fused activation"
    if name == "RESIZE_BILINEAR" and options.align_corners and options.half_pixel_centers:
        return "with both aligned corners and half-pixel centres"
    if options.expands:
        return "with an ellipsis or a new axis"
    if options.shuffled:
        return "with shuffled weights"
    if name == "DEPTHWISE_CONV_2D" and op.omitted:
        return "with an empty place for its bias"
    if name == "TRANSPOSE_CONV" and op.data.dtype == "int16" and len(op.inputs) < 4:
        return "in int16 without a bias"
    if not _shapes_agree(op):
        return "between the stored shapes: convert the model with a fixed batch size"
    return None


def _shapes_agree(op: Operator) -> bool:
    """A converter stores a dynamic length as 1, even where it is a multiple of the batch size."""
    match op.name:
        case "RESHAPE" | "SQUEEZE":
            return op.data.size == op.output.size
        case "CONV_2D":
            return op.data.shape[0] == op.output.shape[0]
        case "SPACE_TO_BATCH_ND":
            return op.data.size <= op.output.size
        case "BATCH_TO_SPACE_ND":
            return op.data.size >= op.output.size
    return True


def _most_axes(op: Operator) -> int:
    if op.name in _FOUR_AXES_IN_INT8 and op.data.dtype == "int8":
        return 4
    return _FEWER_AXES.get(op.name, _MAX_AXES)


def _quantization_refusal(op: Operator) -> str | None:
    if not op.inputs or not op.outputs:
        return None
    name, dtype, output = op.name, op.data.dtype, op.output
    alike = [tensor for tensor in op.inputs + op.outputs if tensor.dtype == dtype]
    if dtype == "int16" and name in _SYMMETRIC_IN_INT16 and any(t.zero_point for t in alike):
        return "in int16 with a zero point"
    if dtype == "int32" and name in ("ADD", "SUB", "DIV") and any(len(t.scales) for t in alike):
        return "on quantized int32"
    if name == "FULLY_CONNECTED" and dtype != "float32":
        return _dense_refusal(op)
    if name in ("QUANTIZE", "DEQUANTIZE") and max(len(op.data.scales), len(output.scales)) > 1:
        return "with a scale per channel"
    if fixed := FIXED_OUTPUTS.get((name, dtype, output.dtype)):
        scale, zero = fixed
        if output.zero_point != zero or (scale and not abs(_scale(output) / scale - 1) < 1e-3):
            step = f" and scale 1/{1 / scale:.0f}" if scale else ""
            return f"unless its output has zero point {zero}{step}"
    tensors, tolerance = _on_one_grid(op)
    scales = [_scale(tensor) for tensor in tensors] or [0]
    if len({t.zero_point for t in tensors}) > 1 or max(scales) - min(scales) > tolerance:
        return "between different scales or zero points"
    return None


def _dense_refusal(op: Operator) -> str | None:
    data, weights, *biases = op.inputs
    if len(weights.scales) > 1:
        refused = (data.dtype, weights.dtype) != ("int8", "int8")
        return f"on {data.dtype} and {weights.dtype} with a scale per channel" if refused else None
    product = _scale(data) * _scale(weights)
    if any(abs(_scale(bias) - product) > 0.02 * _scale(op.output) for bias in biases):
        return "unless its bias's scale is the input's times the weights'"
    return None


def _on_one_grid(op: Operator) -> tuple[tuple[Tensor, ...], float]:
    """The tensors whose quantization must be the same, and by how much their scales may differ."""
    match op.name, op.data.dtype:
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D", "int8" | "int16":
            return (op.data, op.output), 1e-6
        case "CONCATENATION", "int8":
            return op.inputs + op.outputs, 0
        case "REDUCE_MAX" | "REDUCE_MIN", "int8":
            return (op.data, op.output), 0
        case "PAD" | "PADV2", "int8":
            return op.inputs[2:] + op.outputs, 0
        case "ADD_N", "int8":
            return op.inputs, 0
    return (), 0


def _scale(tensor: Tensor) -> float:
    return float(tensor.scales[0]) if len(tensor.scales) else 0.0
