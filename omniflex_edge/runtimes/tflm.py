"""Runs a .tflite file on TFLite Micro's reference kernels, from the tflite-micro wheel."""

from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.cortexm.tflm import arena, needs
from omniflex_edge.models.weights import Floats
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.support.files import read_bytes
from omniflex_edge.tflite import read

MAX_ARENA_BYTES = 2**30
_ESTIMATE_SLACK = 256


class TflmSession(Session):
    """`arena_bytes` defaults to what the model is estimated to need on this machine."""

    fixed_batch = 1

    def __init__(self, path: Path, arena_bytes: int | None = None) -> None:
        try:
            from tflite_micro.python.tflite_micro import runtime
        except ImportError:
            raise UnavailableError(
                "TFLite Micro is not installed: pip install tflite-micro (x86-64 Linux only)"
            ) from None
        content = read_bytes(path, read.MAX_FILE_BYTES)
        model = read.read(content, str(path))
        if len(model.inputs) != 1 or len(model.outputs) != 1:
            raise InputError(f"{path} must have one input and one output")
        needed = arena.arena_bytes(model, "host")
        if arena_bytes is None:
            modelled = all(map(needs.is_modelled, model.all_operators))
            arena_bytes = needed if modelled and not arena.unmodelled(model) else 4 * needed
        # The wheel can crash, rather than fail, in an arena that is far too small.
        if not needed - _ESTIMATE_SLACK <= arena_bytes <= MAX_ARENA_BYTES:
            raise InputError(
                f"an arena of {arena_bytes:,} bytes cannot be used: {path} needs about {needed:,}, "
                f"and the limit is {MAX_ARENA_BYTES:,}"
            )
        try:
            self._interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
        except RuntimeError as error:
            raise InputError(
                f"TFLite Micro cannot load {path} in an arena of {arena_bytes:,} bytes: {error}"
            ) from None
        self._input = self._interpreter.get_input_details(0)
        self._output = self._interpreter.get_output_details(0)
        self.info = RuntimeInfo(
            name="tflite-micro",
            version=metadata.version("tflite-micro"),
            device="cpu",
            provider="reference kernels",
            threads=1,
        )

    def prepare(self, images: Floats) -> Callable[[], object]:
        shape, dtype = tuple(self._input["shape"].tolist()), self._input["dtype"]
        if images.shape != shape:
            raise InputError(f"the model takes images of shape {shape}, not {images.shape}")
        if np.issubdtype(dtype, np.integer):
            scale, zero = _quantization(self._input)
            images = np.clip(
                np.rint(images / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max
            )
        values = np.ascontiguousarray(images, dtype)

        def invoke() -> None:
            # A run reuses the input's memory, so the input is set every time.
            self._interpreter.set_input(values, 0)
            self._interpreter.invoke()

        return invoke

    def run(self, images: Floats) -> Floats:
        self.prepare(images)()
        values = self._interpreter.get_output(0)
        scale, zero = _quantization(self._output) if values.dtype.kind in "iu" else (1.0, 0)
        return (values.astype(np.float32) - zero) * scale


def _quantization(details: dict[str, Any]) -> tuple[float, int]:
    parameters = details["quantization_parameters"]
    return float(parameters["scales"][0]), int(parameters["zero_points"][0])
