"""Running a `.tflite` file in LiteRT, on real values."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import interpreter

from omniflex_edge.graph import Floats


@dataclass(frozen=True)
class LiteRt:
    content: bytes
    reference: bool = False
    """Whether it takes the plain kernels."""
    name: str = "LiteRT"

    def __call__(self, *inputs: Floats) -> list[Floats]:
        runtime = self.open()
        found = [run(runtime, sample) for sample in zip(*inputs, strict=True)]
        return [np.stack(each) for each in zip(*found, strict=True)]

    def open(self, keep_tensors: bool = False) -> Any:
        kinds = interpreter.OpResolverType
        for kernels in (
            [kinds.BUILTIN_REF]
            if self.reference
            else [kinds.AUTO, kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES]
        ):
            try:
                with warnings.catch_warnings(action="ignore"):
                    runtime = interpreter.Interpreter(
                        model_content=self.content,
                        experimental_op_resolver_type=kernels,
                        experimental_preserve_all_tensors=keep_tensors,
                    )
                runtime.allocate_tensors()
                return runtime
            except RuntimeError as error:
                cause = error
        raise ValueError(f"LiteRT cannot run it: {cause}")


def run(runtime: Any, sample: tuple[Floats, ...]) -> list[Floats]:
    for end, x in zip(runtime.get_input_details(), sample, strict=True):
        if np.issubdtype(end["dtype"], np.integer):
            (scale, zero), limits = end["quantization"], np.iinfo(end["dtype"])
            x = np.clip(np.round(x / np.float64(scale)) + zero, limits.min, limits.max)
        runtime.set_tensor(end["index"], x.astype(end["dtype"]).reshape(end["shape"]))
    try:
        runtime.invoke()
    except RuntimeError as error:
        raise ValueError(f"LiteRT cannot run it: {error}") from None
    return [
        value(runtime, end["index"], *end["quantization"]) for end in runtime.get_output_details()
    ]


def value(runtime: Any, index: int, scale: float, zero_point: int) -> Floats:
    stored = runtime.get_tensor(index)
    return stored if stored.dtype.kind == "f" else (stored.astype(np.float64) - zero_point) * scale
