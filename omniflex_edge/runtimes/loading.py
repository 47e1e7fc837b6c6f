"""Opening an artifact in the runtime for its format."""

import importlib.util
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from omniflex_edge.runtimes.base import Session
from omniflex_edge.runtimes.flat import FlatSession
from omniflex_edge.runtimes.shapes import Shapes
from omniflex_edge.store.bundle import Bundle
from omniflex_edge.tasks import AnyTask

Runtime = Literal["onnxruntime", "tflite", "c", "keras"]
RUNTIMES: tuple[Runtime, ...] = get_args(Runtime)
RUNTIME_OF: dict[str, Runtime] = {
    "onnx": "onnxruntime",
    "tflite": "tflite",
    "tflite-float32": "tflite",
    "c": "c",
    "keras": "keras",
}
_PACKAGES = {
    "onnxruntime": ("onnxruntime",),
    "tflite": ("ai_edge_litert", "tflite_runtime"),
    "c": ("ziglang",),
    "keras": ("tensorflow",),
}


def is_installed(runtime: Runtime) -> bool:
    return any(importlib.util.find_spec(package) for package in _PACKAGES[runtime])


@dataclass(frozen=True)
class Loadable:
    """All that another process needs to open a session. For Keras, `path` is a bundle."""

    runtime: Runtime
    path: Path
    device: str = "cpu"
    threads: int = 1
    io_binding: bool = False
    shapes: Shapes = field(default_factory=dict)

    def open(self) -> Session:
        match self.runtime:
            case "onnxruntime":
                from omniflex_edge.runtimes.onnx import OnnxSession

                return OnnxSession(
                    self.path, self.device, self.threads, self.io_binding, self.shapes
                )
            case "tflite":
                from omniflex_edge.runtimes.tflite import TfliteSession

                return TfliteSession(self.path, self.threads, shapes=self.shapes)
            case "c":
                from omniflex_edge.runtimes.c import CSession

                return CSession(self.path)
            case "keras":
                from omniflex_edge.runtimes.keras import KerasSession

                model = Bundle.open(self.path).model()
                return (
                    FlatSession(KerasSession(model.served, self.device, model.ends), model.ends)
                    if model.task.kind != "classify"
                    else KerasSession(model.served, self.device)
                )


def open_tflite(file: Path | bytes, task: AnyTask, reference: bool = False) -> Session:
    """A session that gives what the task's float formats give."""
    from omniflex_edge.runtimes.tflite import TfliteSession
    from omniflex_edge.runtimes.tflite_classifier import TfliteClassifier

    if task.kind == "classify":
        return TfliteClassifier(file, reference)
    return FlatSession(TfliteSession(file, reference=reference), task.ends)
