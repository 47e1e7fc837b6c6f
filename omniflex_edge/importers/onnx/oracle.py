"""Running an ONNX file in onnxruntime, on real values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from omniflex_edge.graph import Floats, Shape
from omniflex_edge.support import native

with native.importing("onnxruntime", "pip install onnxruntime"):
    import onnxruntime


class Stored(NamedTuple):
    """How a file's tensor holds real values."""

    dtype: np.dtype
    scale: float = 1.0
    zero_point: int = 0


@dataclass(frozen=True)
class OnnxRuntime:
    content: bytes
    inputs: Mapping[str, Shape]
    """At a batch of 1."""
    outputs: Sequence[str]
    stored: Mapping[str, Stored]
    """Of the inputs, and of every tensor of integers."""
    batch: int = 1
    """The one that the file is fixed at."""
    name: str = "onnxruntime"

    def __call__(self, *inputs: Floats) -> list[Floats]:
        session, count = self.open(), len(inputs[0])
        groups = np.resize(np.arange(count), (-(-count // self.batch), self.batch))
        found = [self.run(session, self.outputs, [x[group] for x in inputs]) for group in groups]
        return [np.concatenate(each)[:count] for each in zip(*found, strict=True)]

    def open(self, also: Sequence[str] = ()) -> Any:
        """`also` names inner tensors that are to be outputs."""
        model = onnx.load_model_from_string(self.content)
        model.graph.output.extend(
            onnx.ValueInfoProto(name=x) for x in also if x not in self.outputs
        )
        _unsign_weights(model, self.stored)
        options = onnxruntime.SessionOptions()
        # Its fused int8 kernels can overflow on x86, where the file's own operators cannot.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        try:
            return onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise ValueError(f"onnxruntime cannot load it: {error}") from None

    def run(self, session: Any, names: Sequence[str], inputs: Sequence[Floats]) -> list[Floats]:
        """For one batch. Each result has a row for each sample."""
        feed = {}
        for (name, shape), x in zip(self.inputs.items(), inputs, strict=True):
            dtype, scale, zero_point = self.stored[name]
            if dtype.kind in "iu":
                x = np.clip(
                    np.round(x / scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max
                )
            feed[name] = x.astype(dtype).reshape(
                (self.batch, *shape[1:]) if self.batch > 1 else shape
            )
        try:
            found = session.run(list(names), feed)
        except Exception as error:
            raise ValueError(f"onnxruntime cannot run it: {error}") from None
        kinds = (self.stored.get(name, Stored(np.dtype(float))) for name in names)
        return [
            (x.reshape(self.batch, -1).astype(np.float64) - kind.zero_point) * kind.scale
            for x, kind in zip(found, kinds, strict=True)
        ]


def _unsign_weights(model: onnx.ModelProto, stored: Mapping[str, Stored]) -> None:
    """Sums of uint8 values times int8 weights saturate on most x86 processors. These do not."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        is_product = node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")
        if is_product and stored[node.input[0]].dtype == np.uint8:
            for place in (3, 5):  # the weights, and their zero points
                tensor, name = constants.get(node.input[place]), f"{node.output[0]}/unsigned{place}"
                if tensor and tensor.data_type == onnx.TensorProto.INT8:
                    unsigned = numpy_helper.to_array(tensor).view(np.uint8) ^ np.uint8(128)
                    model.graph.initializer.append(
                        numpy_helper.from_array(np.asarray(unsigned), name)
                    )
                    node.input[place] = name
