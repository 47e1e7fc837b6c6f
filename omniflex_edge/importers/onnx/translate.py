"""An ONNX graph's nodes, one at a time, as the graph's operators.

Whatever follows from constants and shapes is worked out here, and leaves no operator.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from omniflex_edge.graph import Shape, ops
from omniflex_edge.importers import refusals
from omniflex_edge.importers.onnx import layers
from omniflex_edge.importers.onnx.layers import Settings
from omniflex_edge.importers.onnx.oracle import Stored
from omniflex_edge.importers.translation import Tensor, Translation, check_size
from omniflex_edge.support.errors import InputError

_FUNCTIONS = {"HardSwish": "hard_swish", "Identity": "linear", "Dropout": "linear"} | {
    name: name.lower()
    for name in (
        "Relu",
        "Sigmoid",
        "Tanh",
        "Softplus",
        "Softsign",
        "Mish",
        "Abs",
        "Exp",
        "Log",
        "Sqrt",
        "Erf",
        "Sin",
        "Cos",
        "Reciprocal",
        "Selu",
        "Swish",
    )
}
_WITH_SETTINGS = {
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Elu": ("elu", {"alpha": 1.0}),
    "Celu": ("celu", {"alpha": 1.0}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "ThresholdedRelu": ("threshold", {"alpha": 1.0}),
}
_BINARY: dict[str, ops.AnyOp] = {
    "Add": ops.Add(),
    "Sum": ops.Add(),
    "Sub": ops.Subtract(),
    "Mul": ops.Multiply(),
}
_REDUCTIONS = {f"Reduce{name}": name.lower() for name in ("Mean", "Max", "Min", "Sum")}
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "Equal": np.equal, "Less": np.less, "Greater": np.greater, "Not": np.logical_not,
    "And": np.logical_and, "Or": np.logical_or, "Where": np.where, "Floor": np.floor,
    "Ceil": np.ceil, "Round": np.round, "Mod": np.mod, "Pow": np.power, "Neg": np.negative,
    "Max": np.maximum, "Min": np.minimum,
}  # fmt: skip
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "edge", "wrap": "wrap"}
_SEVERAL_OUTPUTS = ("Split", "TopK")


@dataclass(frozen=True)
class _Top:
    """The places of the highest ranks. Only a product with their one-hot form can use them."""

    ranks: Tensor
    count: int
    is_one_hot: bool = False


class OnnxTranslation(Translation):
    """The text of a `ValueError` here can follow the operator's name."""

    def __init__(self, inputs: Mapping[str, Shape], opset: int, batch: int) -> None:
        super().__init__(inputs)
        self.opset, self.batch = opset, batch
        self.stored: dict[str, Stored] = {}
        self.values: dict[str, Tensor | None] = {"": None}
        """None for an input that is left out, and for what follows a refused node."""

    def run(self, graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto]) -> list[Tensor]:
        """Raises an `InputError` that names every node that cannot be translated."""
        refused, values = refusals.Refusals(), self.values
        values |= {tensor.name: _array(tensor) for tensor in graph.initializer}
        for end, name in zip(inputs, list(self.draft.inputs), strict=True):
            dtype = helper.tensor_dtype_to_np_dtype(end.type.tensor_type.elem_type)
            values[end.name], self.stored[end.name] = self.enter(name), Stored(dtype)
            if dtype.kind != "f" and dtype.itemsize > 1:
                refused.add(f"an input of {dtype.name} values", repr(refusals.printable(end.name)))
        read = {name for node in graph.node for name in node.input} | {
            end.name for end in graph.output
        }
        for place, node in enumerate(graph.node):
            self.label = f"node {refusals.printable(node.name or place)}"
            if unknown := [name for name in node.input if name not in values]:
                raise InputError(
                    f"its {self.label} reads {refusals.printable(unknown[0])!r}, which nothing "
                    "before it gives: the graph has a cycle, or is out of order"
                )
            found: list[Tensor | None] = []
            try:
                if not self.knows(node):
                    raise ValueError("")
                if node.op_type not in _SEVERAL_OUTPUTS and read.intersection(
                    filter(None, node.output[1:])
                ):
                    raise ValueError("whose further outputs are used")
                if all(values[name] is not None for name in node.input if name):
                    settings = {each.name: _setting(each) for each in node.attribute}
                    found += self.node(node, [values[name] for name in node.input], settings)
            except (ValueError, IndexError, KeyError, TypeError, AttributeError) as error:
                cause = (
                    refusals.reason(error)
                    if isinstance(error, ValueError)
                    else "with faulty inputs or settings"
                )
                refused.add(f"{refusals.printable(node.op_type)} {cause}".strip(), self.label)
            values |= {
                name: (*found, *[None] * len(node.output))[n]
                for n, name in enumerate(node.output)
                if name
            }
        refused.check()
        outputs = [values.get(end.name) for end in graph.output]
        if not all(isinstance(each, str) for each in outputs):
            raise InputError("one of its outputs is a constant, or a result of TopK")
        return outputs  # type: ignore[return-value]

    def knows(self, node: onnx.NodeProto) -> bool:
        tables = _FUNCTIONS, _WITH_SETTINGS, _BINARY, _REDUCTIONS, _ON_CONSTANTS, layers.LAYERS
        is_known = any(node.op_type in table for table in tables) or hasattr(
            self, f"_{node.op_type}"
        )
        return is_known and node.domain in ("", "ai.onnx") and node.op_type[0].isupper()

    def node(self, node: onnx.NodeProto, inputs: list[Any], s: Settings) -> list[Tensor]:
        s = s | {"outputs": len(node.output)}
        found = self.operator(node.op_type, inputs, s)
        listed = found if isinstance(found, list) else [found]
        return [np.asarray(x) if isinstance(x, np.generic) else x for x in listed]

    def operator(self, kind: str, inputs: list[Any], s: Settings) -> Tensor | list[Tensor]:
        if any(isinstance(x, _Top) for x in inputs):
            return self._use_top(kind, *inputs)
        if kind in _ON_CONSTANTS and all(isinstance(x, np.ndarray) for x in inputs):
            check_size(np.broadcast_shapes(*map(np.shape, inputs)))
            return np.asarray(_ON_CONSTANTS[kind](*inputs))
        if kind in _FUNCTIONS:
            return self.activate(inputs[0], _FUNCTIONS[kind])
        if kind in _WITH_SETTINGS:
            function, defaults = _WITH_SETTINGS[kind]
            return self.activate(
                inputs[0], function, **{key: s.get(key, usual) for key, usual in defaults.items()}
            )
        if kind in _BINARY:
            return reduce(partial(self.combine, _BINARY[kind]), inputs)
        if kind in _REDUCTIONS:
            axes = self._list(s, "axes", inputs, 1) or range(len(self.shape(inputs[0])))
            return self.reduce(inputs[0], _REDUCTIONS[kind], list(axes), bool(s.get("keepdims", 1)))
        if kind in layers.LAYERS:
            return layers.LAYERS[kind](self, s | {"kind": kind, "opset": self.opset}, *inputs)
        if not hasattr(self, f"_{kind}"):
            raise ValueError("of computed values")
        return getattr(self, f"_{kind}")(s, *inputs)

    def _list(self, s: Settings, name: str, inputs: Any, place: int) -> Any:
        """What older opsets give as a setting, and newer ones as an input. None if left out."""
        given = inputs[place] if len(inputs) > place else None
        return s.get(name) if given is None else self.constant(given).tolist()

    def _Constant(self, s: Settings) -> Tensor:
        return np.asarray(next(value for name, value in s.items() if name.startswith("value")))

    def _ConstantOfShape(self, s: Settings, shape: Tensor) -> Tensor:
        return self._Expand(s, np.reshape(s.get("value", 0.0), ()), shape)

    def _Range(self, s: Settings, *ends: Tensor) -> Tensor:
        start, stop, step = (self.constant(end).item() for end in ends)
        check_size([math.ceil((stop - start) / step)])
        return np.arange(start, stop, step)

    def _Shape(self, s: Settings, x: Tensor) -> Tensor:
        return np.array(self.shape(x)[s.get("start", 0) : s.get("end")], np.int64)

    def _OneHot(self, s: Settings, *inputs: Tensor) -> Tensor:
        raise ValueError("other than of TopK's places")

    def _Size(self, s: Settings, x: Tensor) -> Tensor:
        return np.array(math.prod(self.shape(x)))

    def _ReduceProd(self, s: Settings, x: Tensor, *axes: Tensor) -> Tensor:
        chosen = self._list(s, "axes", axes, 0)
        return np.asarray(
            self.constant(x).prod(chosen and tuple(chosen), keepdims=bool(s.get("keepdims", 1)))
        )

    def _Cast(self, s: Settings, x: Tensor) -> Tensor:
        dtype = helper.tensor_dtype_to_np_dtype(s["to"])
        if isinstance(x, np.ndarray):
            return x.astype(dtype)
        if dtype.kind != "f":
            raise ValueError(f"to {dtype.name}")
        return x

    def _CastLike(self, s: Settings, x: Tensor, like: Tensor) -> Tensor:
        return x.astype(getattr(like, "dtype", np.float32)) if isinstance(x, np.ndarray) else x

    def _Div(self, s: Settings, x: Tensor, by: Tensor) -> Tensor:
        quotient = self.divide(x, by)
        is_whole = all(isinstance(each, np.ndarray) and each.dtype.kind == "i" for each in (x, by))
        return (
            np.asarray(np.trunc(self.constant(x) / by)).astype(np.int64) if is_whole else quotient
        )

    def _Neg(self, s: Settings, x: Tensor) -> Tensor:
        return self.affine(x, -1)

    def _Pow(self, s: Settings, x: Tensor, power: Tensor) -> Tensor:
        return self.activate(x, "power", alpha=self.constant(power).item())

    def _Max(self, s: Settings, *inputs: Tensor) -> Tensor:
        return reduce(partial(self.extreme, "maximum"), inputs)

    def _Min(self, s: Settings, *inputs: Tensor) -> Tensor:
        return reduce(partial(self.extreme, "minimum"), inputs)

    def _Mean(self, s: Settings, *inputs: Tensor) -> Tensor:
        return self.affine(reduce(partial(self.combine, ops.Add()), inputs), 1 / len(inputs))

    def _Clip(self, s: Settings, x: Tensor, *ends: Tensor) -> Tensor:
        low, high = (self._list(s, name, ends, place) for place, name in enumerate(("min", "max")))
        return self.clip(
            x,
            -np.inf if low is None else np.ravel(low)[0],
            np.inf if high is None else np.ravel(high)[0],
        )

    def _PRelu(self, s: Settings, x: Tensor, alpha: Tensor) -> Tensor:
        return self.prelu(x, alpha)

    def _Gelu(self, s: Settings, x: Tensor) -> Tensor:
        return self.activate(x, "gelu_tanh" if s.get("approximate") == "tanh" else "gelu")

    def _Softmax(self, s: Settings, x: Tensor, function: str = "softmax") -> Tensor:
        if self.opset >= 13:
            return self.activate(x, function, s.get("axis", -1))
        rows = self.reshape(x, (*self.shape(x)[: s.get("axis", 1)], -1))
        return self.reshape(self.activate(rows, function), self.shape(x))

    def _LogSoftmax(self, s: Settings, x: Tensor) -> Tensor:
        return self._Softmax(s, x, "log_softmax")

    def _MatMul(self, s: Settings, a: Tensor, b: Tensor) -> Tensor:
        return self.matmul(a, b)

    def _TopK(self, s: Settings, x: Tensor, count: Tensor) -> list[Any]:
        if len(self.shape(x)) != 2 or s.get("axis", 1) == 0 or not s.get("largest", 1):
            raise ValueError("other than of the highest in a vector")
        return [_Top(x, 0), _Top(x, self.constant(count).item())]

    def _use_top(self, kind: str, top: Any, *others: Any) -> Any:
        """As our own files keep their best tokens."""
        if isinstance(top, _Top) and top.count and kind in ("Cast", "OneHot"):
            return replace(top, is_one_hot=top.is_one_hot or kind == "OneHot")
        if not (isinstance(top, _Top) and top.is_one_hot and kind == "MatMul"):
            raise ValueError("on the results of TopK")
        tokens = self.shape(top.ranks)[1]
        maps = (self.reshape(x, (1, tokens, 1, -1)) for x in (others[0], top.ranks))
        return self.reshape(self.top_tokens(next(maps), next(maps), top.count), (1, top.count, -1))

    def _Einsum(self, s: Settings, a: Tensor, b: Tensor) -> Tensor:
        return self.einsum(s["equation"], a, b)

    def _Reshape(self, s: Settings, x: Tensor, shape: Tensor) -> Tensor:
        lengths, own = self.constant(shape).tolist(), self.shape(x)
        lengths = [
            own[axis] if n == 0 and not s.get("allowzero") else n for axis, n in enumerate(lengths)
        ]
        if isinstance(x, str) and self.batch > 1:
            lengths = self._for_one_sample(lengths, own)
        return self.reshape(x, lengths)

    def _for_one_sample(self, lengths: list[int], own: Shape) -> list[int]:
        """A fixed batch is written into the file's shapes, alone or as a factor of a length."""
        holding = [axis for axis, n in enumerate(lengths) if n > 0 and n % self.batch == 0]
        before = math.prod(own[: own.index(1)]) if 1 in own else 1
        holding.sort(key=lambda axis: math.prod(lengths[:axis]) != before)
        size = math.prod(own)
        has_batch = lengths[0] == self.batch if -1 in lengths else math.prod(lengths) != size
        axis = lengths.index(self.batch) if self.batch in lengths else (*holding, -1)[0]
        return [n // self.batch if a == axis and has_batch else n for a, n in enumerate(lengths)]

    def _Flatten(self, s: Settings, x: Tensor) -> Tensor:
        return self.reshape(x, (math.prod(self.shape(x)[: s.get("axis", 1)]), -1))

    def _Squeeze(self, s: Settings, x: Tensor, *axes: Tensor) -> Tensor:
        chosen = self._list(s, "axes", axes, 0)
        return self.reshape(
            x, np.broadcast_to(0, self.shape(x)).squeeze(chosen and tuple(chosen)).shape
        )

    def _Unsqueeze(self, s: Settings, x: Tensor, *axes: Tensor) -> Tensor:
        return self.reshape(
            x,
            np.expand_dims(np.broadcast_to(0, self.shape(x)), self._list(s, "axes", axes, 0)).shape,
        )

    def _Transpose(self, s: Settings, x: Tensor) -> Tensor:
        return self.transpose(x, s.get("perm") or range(len(self.shape(x)))[::-1])

    def _Concat(self, s: Settings, *parts: Tensor) -> Tensor:
        return self.concat(parts, s["axis"])

    def _Split(self, s: Settings, x: Tensor, *sizes: Tensor) -> list[Tensor]:
        return self.split(x, self._list(s, "split", sizes, 0) or s["outputs"], s.get("axis", 0))

    def _Gather(self, s: Settings, x: Tensor, index: Tensor) -> Tensor:
        return self.take(x, self.constant(index), s.get("axis", 0))

    def _Slice(self, s: Settings, x: Tensor, *given: Tensor) -> Tensor:
        starts, ends, axes, steps = (
            self._list(s, name, given, n)
            for n, name in enumerate(("starts", "ends", "axes", "steps"))
        )
        items = [slice(None)] * len(self.shape(x))
        for n, axis in enumerate(axes or range(len(starts))):
            items[axis] = slice(starts[n], ends[n], steps[n] if steps else 1)
        return self.index(x, items)

    def _Expand(self, s: Settings, x: Tensor, shape: Tensor) -> Tensor:
        lengths = self.constant(shape).tolist()
        lengths[:1] = (
            [1] if self.batch > 1 and lengths[1:] and lengths[0] == self.batch else lengths[:1]
        )
        check_size(wanted := np.broadcast_shapes(self.shape(x), tuple(lengths)))
        if isinstance(x, np.ndarray):
            return np.broadcast_to(x, wanted)
        x = self.reshape(x, (1,) * (len(wanted) - len(self.shape(x))) + self.shape(x))
        return self._Tile(s, x, np.floor_divide(wanted, self.shape(x)))

    def _Tile(self, s: Settings, x: Tensor, counts: Tensor) -> Tensor:
        for axis, times in enumerate(self.constant(counts).tolist()):
            x = self.repeat(x, times, axis, tile=True)
        return x

    def _Pad(self, s: Settings, x: Tensor, *given: Tensor) -> Tensor:
        pads, value, axes = (
            self._list(s, name, given, n) for n, name in enumerate(("pads", "value", "axes"))
        )
        widths = np.zeros((len(self.shape(x)), 2), int)
        widths[axes or slice(None)] = np.reshape(pads, (2, -1)).T
        return self.pad(x, widths, np.ravel(value or 0)[0], _PAD_MODES[s.get("mode", "constant")])


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    check_size(tensor.dims)
    array = numpy_helper.to_array(tensor)
    return array.astype(np.int8) if "int4" in array.dtype.name else array


def _setting(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
