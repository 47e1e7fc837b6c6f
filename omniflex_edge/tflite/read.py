"""The one .tflite reader: a file as plain records, for budgets, MAC counts and import."""

import math
import re
import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import read_bytes
from omniflex_edge.tflite import c_array

MAX_FILE_BYTES = 256 * 2**20
MAX_SUBGRAPHS = 256
MAX_OPERATORS = 10_000
MAX_TENSORS = 30_000
MAX_OPERANDS = 200_000
MAX_RANK = 8
MAX_ELEMENTS = 2**40


def _names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_OPERATORS = _names(schema.BuiltinOperator)
_TYPES = {code: name.lower() for code, name in _names(schema.TensorType).items()}
_BITS = {name: int((re.findall(r"\d+", name) or [8])[0]) for name in _TYPES.values()}
_BITS["resource"] = 32
_NUMPY_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
_OPTIONS = _names(schema.BuiltinOptions)
_ACTIVATIONS = _names(schema.ActivationFunctionType)
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_WEIGHTED = (*_CONVOLUTIONS, "FULLY_CONNECTED", "SVDF", LSTM)
# Operators that multiply, or may, in ways that are not counted here. The second are prefixes.
_UNCOUNTED = ("IF", "WHILE", "CALL", "DELEGATE", "LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
_UNCOUNTED_FAMILIES = ("CUSTOM", "BUILTIN", "STABLEHLO", "BIDIRECTIONAL", "CONV_3D", "LSH")
MASKS = "Begin", "End", "ShrinkAxis", "Ellipsis", "NewAxis"
BINARY = ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM", "PRELU")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL")

# The least and greatest rank of the leading inputs. Later stages index shapes on this promise.
_IMAGE, _MATRIX, _ANY = (4, 4), (2, MAX_RANK), (0, MAX_RANK)
_RANKS: dict[str, tuple[tuple[int, int], ...]] = {
    "CONV_2D": (_IMAGE, _IMAGE),
    "DEPTHWISE_CONV_2D": (_IMAGE, _IMAGE),
    "TRANSPOSE_CONV": (_ANY, _IMAGE, _IMAGE),
    "FULLY_CONNECTED": ((1, MAX_RANK), _MATRIX),
    "BATCH_MATMUL": (_MATRIX, _MATRIX),
    "SVDF": ((2, 2),) * 3,
    LSTM: ((3, 3), (2, 2)),
    "ASSIGN_VARIABLE": (_ANY, _ANY),
    **dict.fromkeys(_POOLS, (_IMAGE,)),
    **dict.fromkeys((*BINARY, *REDUCTIONS, "SPLIT", "TRANSPOSE", "GATHER"), (_ANY, _ANY)),
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A real value is `scale * (stored - zero_point)`. Each tensor of a file is one object."""

    index: int
    dtype: str
    shape: tuple[int, ...]
    constant: bool = False
    variable: bool = False
    scales: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    """None at all, one, or one for each index along `quantized_axis`."""
    zero_points: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    quantized_axis: int = 0
    dynamic_axes: tuple[int, ...] = ()
    sparse: bool = False
    appended: bool = False
    """Whether its values follow the flatbuffer, rather than lie in it."""
    stored: memoryview = field(default=memoryview(b""), repr=False)

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if len(self.zero_points) else 0

    @property
    def values(self) -> NDArray[Any]:
        """A constant as it is stored, in its own type and shape. The array is read-only."""
        if self.sparse or self.dtype not in _NUMPY_TYPES:
            form = "sparse" if self.sparse else self.dtype
            raise InputError(f"tensor {self.index} is {form}, so its values cannot be read")
        if len(self.stored) != self.bytes:
            raise InputError(
                f"tensor {self.index} holds {len(self.stored):,} bytes of values, "
                f"where its shape needs {self.bytes:,}"
            )
        return np.frombuffer(self.stored, self.dtype).reshape(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def depth(self) -> int:
        """The length of the last axis."""
        return self.shape[-1] if self.shape else 1

    @property
    def bytes(self) -> int:
        return -(-self.size * _BITS[self.dtype] // 8)


@dataclass(frozen=True)
class OperatorOptions:
    """An operator has the default for each option that it lacks. Pairs are (height, width)."""

    window: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    adj_x: bool = False
    adj_y: bool = False
    padding: Literal["same", "valid"] = "valid"
    activation: str = "NONE"
    """The fused one: NONE, RELU, RELU6, RELU_N1_TO_1, TANH or SIGN_BIT."""
    depth_multiplier: int = 1
    beta: float = 1.0
    axis: int = 0
    keep_dims: bool = False
    shuffled: bool = False
    """Whether a FULLY_CONNECTED's weights are stored in another order than their shape says."""
    time_major: bool = False
    align_corners: bool = False
    half_pixel_centers: bool = False
    masks: tuple[int, ...] = (0,) * 5
    """A STRIDED_SLICE's, in the order of `MASKS`."""
    alpha: float = 0.0
    approximate: bool = False
    block_size: int = 1
    symmetric: bool = False
    """Whether a MIRROR_PAD repeats the edge."""
    calls: tuple[int, ...] = ()
    """The subgraphs that a CALL_ONCE, IF or WHILE runs, by their number in the file."""
    variable: tuple[bytes, bytes] = (b"", b"")
    """The container and the name that a VAR_HANDLE stands for."""

    @property
    def expands(self) -> bool:
        """Whether a STRIDED_SLICE has an ellipsis or a new axis."""
        return any(self.masks[3:])


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    """The builtin's name, such as CONV_2D, or `CUSTOM:` and the custom code."""
    inputs: tuple[Tensor, ...]
    """Without the optional inputs that were left out."""
    outputs: tuple[Tensor, ...]
    options: OperatorOptions = OperatorOptions()
    omitted: tuple[int, ...] = ()
    """The places of the optional inputs that were left out."""
    intermediates: tuple[Tensor, ...] = ()

    @property
    def slots(self) -> tuple[Tensor | None, ...]:
        """The inputs in the places that the operator defines, with None for one left out."""
        given, omitted = iter(self.inputs), set(self.omitted)
        places = range(len(self.inputs) + len(omitted))
        return tuple(None if place in omitted else next(given) for place in places)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def data(self) -> Tensor:
        """The input that holds the activations."""
        return self.inputs[{"SPLIT": 1, "TRANSPOSE_CONV": 2}.get(self.name, 0)]

    @property
    def macs(self) -> int | None:
        """Multiply-accumulates in convolutions and matrix products, padded taps included.

        None if they are not counted.
        """
        match self.name:
            case "CONV_2D":
                return self.output.size * math.prod(self.inputs[1].shape[1:])
            case "DEPTHWISE_CONV_2D":
                return self.output.size * math.prod(self.options.window)
            case "TRANSPOSE_CONV":
                return self.data.size * math.prod(self.inputs[1].shape[:3])
            case "FULLY_CONNECTED":
                return self.output.size * self.inputs[1].depth
            case "BATCH_MATMUL":
                return self.output.size * self.data.shape[-2 if self.options.adj_x else -1]
            case "SVDF":
                return self.data.shape[0] * (self.inputs[1].size + self.inputs[2].size)
            case "UNIDIRECTIONAL_SEQUENCE_LSTM":
                # The gates' weights for the input and for the state, and the projection's.
                matrices = filter(None, self.slots[1:9] + self.slots[16:17])
                return math.prod(self.data.shape[:2]) * sum(matrix.size for matrix in matrices)
        return None if self.name in _UNCOUNTED or self.name.startswith(_UNCOUNTED_FAMILIES) else 0

    @property
    def weights(self) -> tuple[Tensor, ...]:
        """The constant inputs, without the integers that only give a shape or an axis."""
        return tuple(
            tensor
            for place, tensor in enumerate(self.inputs)
            if tensor.constant
            and (tensor.dtype not in ("int32", "int64") or (self.name in _WEIGHTED and place > 0))
        )

    @property
    def parameters(self) -> int:
        return sum(tensor.size for tensor in self.weights)


@dataclass(frozen=True)
class Subgraph:
    """Operators in the order they run. A file's main subgraph stands for the whole file."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    file_bytes: int
    others: tuple["Subgraph", ...] = ()
    """The file's further subgraphs, which are numbered from 1."""
    planned_offline: bool = False

    @property
    def subgraphs(self) -> int:
        return 1 + len(self.others)

    @cached_property
    def all_operators(self) -> tuple[Operator, ...]:
        """Those of every subgraph, with this one's first."""
        return tuple(op for graph in (self, *self.others) for op in graph.operators)

    @cached_property
    def all_tensors(self) -> tuple[Tensor, ...]:
        return tuple(tensor for graph in (self, *self.others) for tensor in graph.tensors)

    @cached_property
    def macs(self) -> int | None:
        """In one inference. None unless every operator's are counted."""
        counts = [operator.macs for operator in self.operators]
        return None if None in counts else sum(filter(None, counts))

    @cached_property
    def parameters(self) -> int:
        """Weights that several operators share count once. A variable's first value is none."""
        operators = (op for op in self.all_operators if op.name != "ASSIGN_VARIABLE")
        return sum(tensor.size for tensor in {t for op in operators for t in op.weights})


def load(path: Path) -> Subgraph:
    return read(content_of(path), str(path))


def content_of(path: Path) -> bytes:
    """Of a .tflite file, or of C source that holds one as an array."""
    content = read_bytes(path, MAX_FILE_BYTES)
    if path.suffix.lower() in c_array.SUFFIXES and content[4:8] != b"TFL3":
        return c_array.model_bytes(content, str(path))
    return content


def read(content: bytes, name: str = "the model") -> Subgraph:
    """Parse a flatbuffer. `name` stands for it in error messages."""
    if content[4:8] != b"TFL3":
        raise InputError(f"{name} is not a .tflite file: it lacks the TFL3 identifier")
    try:
        return _Parser(content).main()
    except InputError as error:
        raise InputError(f"{name} cannot be read: {error}") from None
    except (struct.error, TypeError, ValueError, IndexError):
        # The flatbuffer accessors check nothing, so a bad offset surfaces as one of these.
        raise InputError(f"{name} is damaged or cut short: it points outside itself") from None


class _Parser:
    """The limits hold for the whole file, since its subgraphs may all point to the same tables."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.model = model = schema.Model.GetRootAs(content)
        count = _within(model.OperatorCodesLength(), MAX_OPERATORS, "operator codes")
        self.names = [_operator_name(model.OperatorCodes(i)) for i in range(count)]
        self.totals: Counter[str] = Counter()

    def main(self) -> Subgraph:
        model = self.model
        count = _within(model.SubgraphsLength(), MAX_SUBGRAPHS, "subgraphs")
        if not count:
            raise InputError("it has no graph")
        main, *others = (self._subgraph(model.Subgraphs(i)) for i in range(count))
        if not main.operators:
            raise InputError("it has no operators")
        main = replace(main, others=tuple(others))
        if not all(0 <= n < count for op in main.all_operators for n in op.options.calls):
            raise InputError("it calls a subgraph that it does not hold")
        count = _within(model.MetadataLength(), 1000, "metadata entries")
        offline = any(model.Metadata(i).Name() == b"OfflineMemoryAllocation" for i in range(count))
        return replace(main, planned_offline=offline)

    def _counted(self, count: int, limit: int, what: str) -> range:
        self.totals[what] = _within(self.totals[what] + count, limit, what)
        return range(count)

    def _subgraph(self, graph: Any) -> Subgraph:
        tensors = tuple(
            _tensor(self.model, graph.Tensors(i), i, self.content)
            for i in self._counted(graph.TensorsLength(), MAX_TENSORS, "tensors")
        )

        def pick(length: int, vector: Callable[[], Any]) -> tuple[Tensor, ...]:
            indices = vector().tolist() if self._counted(length, MAX_OPERANDS, "operands") else []
            if not all(-1 <= index < len(tensors) for index in indices):
                raise InputError("it uses a tensor that it does not hold")
            return tuple(tensors[index] for index in indices if index >= 0)

        def ends(table: Any) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
            return (
                pick(table.InputsLength(), table.InputsAsNumpy),
                pick(table.OutputsLength(), table.OutputsAsNumpy),
            )

        operators = []
        for place in self._counted(graph.OperatorsLength(), MAX_OPERATORS, "operators"):
            table = graph.Operators(place)
            if table.OpcodeIndex() >= len(self.names):
                raise InputError(f"operator {place} has no operator code")
            name, (inputs, outputs) = self.names[table.OpcodeIndex()], ends(table)
            if not _well_formed(name, inputs, outputs):
                raise InputError(
                    f"operator {place} ({name}) has the wrong number or rank of tensors"
                )
            omitted: tuple[int, ...] = ()
            if len(inputs) < table.InputsLength():
                omitted = tuple(np.flatnonzero(table.InputsAsNumpy() < 0).tolist())
            options = _options(table, name, inputs)
            between = pick(table.IntermediatesLength(), table.IntermediatesAsNumpy)
            operators.append(Operator(name, inputs, outputs, options, omitted, between))
        return Subgraph(tensors, tuple(operators), *ends(graph), len(self.content))


def _within(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise InputError(f"it has {count:,} {what}; the limit is {limit:,}")
    return count


def _tensor(model: Any, table: Any, index: int, content: bytes) -> Tensor:
    rank = _within(table.ShapeLength(), MAX_RANK, "axes in one tensor")
    shape = tuple(table.ShapeAsNumpy().tolist()) if rank else ()
    dtype = _TYPES.get(table.Type())
    if dtype is None or min(shape, default=0) < 0 or table.Buffer() >= model.BuffersLength():
        raise InputError(f"tensor {index} has an invalid type, shape or buffer")
    _within(math.prod(filter(None, shape)), MAX_ELEMENTS, "elements in one tensor")
    signature = table.ShapeSignatureAsNumpy()[:rank] if table.ShapeSignatureLength() else ()
    buffer = model.Buffers(table.Buffer())
    stored = memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")
    if appended := not stored and buffer.Offset() > 1:
        stored = memoryview(content)[buffer.Offset() :][: buffer.Size()]
        if len(stored) < buffer.Size():
            raise IndexError
    tensor = Tensor(
        index,
        dtype,
        shape,
        constant=len(stored) > 0,
        variable=table.IsVariable(),
        dynamic_axes=tuple(axis for axis, length in enumerate(signature) if length < 0),
        sparse=table.Sparsity() is not None,
        appended=appended,
        stored=stored,
    )
    quantization = table.Quantization()
    if not (quantization and quantization.ScaleLength() and quantization.ZeroPointLength()):
        return tensor
    return replace(
        tensor,
        scales=quantization.ScaleAsNumpy(),
        zero_points=quantization.ZeroPointAsNumpy(),
        quantized_axis=quantization.QuantizedDimension(),
    )


def _operator_name(table: Any) -> str:
    code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
    if code != schema.BuiltinOperator.CUSTOM:
        return _OPERATORS.get(code, f"BUILTIN_{code}")
    custom = (table.CustomCode() or b"")[:80].decode(errors="replace")
    return "CUSTOM:" + "".join(filter(str.isprintable, custom))


def _well_formed(name: str, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> bool:
    if name.startswith(("CUSTOM", "BUILTIN")) or name in ("CALL_ONCE", "VAR_HANDLE"):
        return True
    ranks = _RANKS.get(name, (_ANY,))
    return (
        len(inputs) >= len(ranks)
        and all(low <= len(t.shape) <= high for t, (low, high) in zip(inputs, ranks, strict=False))
        and (len(outputs) > 0 or name in ("ASSIGN_VARIABLE", "IF"))
        and (_IMAGE not in ranks or len(outputs[0].shape) == 4)
    )


# The operators that cannot do without their options, and the table that holds those.
_REQUIRED_OPTIONS = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    **dict.fromkeys(_POOLS, "Pool2DOptions"),
}
_CALLS = tuple(f"{role}SubgraphIndex" for role in ("Init", "Then", "Else", "Cond", "Body"))


def _options(table: Any, name: str, inputs: tuple[Tensor, ...]) -> OperatorOptions:
    stored = table.BuiltinOptions()
    kind = _OPTIONS.get(table.BuiltinOptionsType(), "NONE") if stored else "NONE"
    if kind != _REQUIRED_OPTIONS.get(name, kind):
        raise InputError(f"a {name} operator lacks its options")
    if kind == "NONE":
        return OperatorOptions()
    values = getattr(schema, kind)()
    values.Init(stored.Bytes, stored.Pos)

    def get(accessor: str, default: Any) -> Any:
        """The schema gives an option the same name in every table that has it."""
        return getattr(values, accessor)() if hasattr(values, accessor) else default

    window = (get("FilterHeight", 1), get("FilterWidth", 1))
    if name in _CONVOLUTIONS:
        window = (inputs[1].shape[1], inputs[1].shape[2])
    stride = (get("StrideH", 1), get("StrideW", 1))
    dilation = (get("DilationHFactor", 1), get("DilationWFactor", 1))
    if not all(0 < length < 2**16 for length in window + stride + dilation):
        raise InputError(f"a {name} operator has an impossible window, stride or dilation")
    return OperatorOptions(
        window,
        stride,
        dilation,
        adj_x=get("AdjX", False),
        adj_y=get("AdjY", False),
        padding="same" if get("Padding", None) == schema.Padding.SAME else "valid",
        activation=_ACTIVATIONS.get(get("FusedActivationFunction", 0), "UNKNOWN"),
        depth_multiplier=get("DepthMultiplier", 1),
        beta=get("Beta", 1.0),
        axis=get("Axis", 0),
        keep_dims=get("KeepDims", False) or get("KeepNumDims", False),
        shuffled=get("WeightsFormat", 0) != 0,
        time_major=get("TimeMajor", False),
        align_corners=get("AlignCorners", False),
        half_pixel_centers=get("HalfPixelCenters", False),
        masks=tuple(get(f"{name}Mask", 0) for name in MASKS),
        alpha=get("Alpha", 0.0),
        approximate=get("Approximate", False),
        block_size=get("BlockSize", 1),
        symmetric=get("Mode", 0) == schema.MirrorPadMode.SYMMETRIC,
        calls=tuple(get(accessor, None) for accessor in _CALLS if hasattr(values, accessor)),
        variable=(get("Container", None) or b"", get("SharedName", None) or b""),
    )
