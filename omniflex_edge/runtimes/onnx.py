"""onnxruntime, on the CPU or on CUDA."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.jobs import tools
from omniflex_edge.runtimes import shapes as input_shapes
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.runtimes.shapes import Shape, Shapes
from omniflex_edge.support import native
from omniflex_edge.support.errors import InputError, UnavailableError, one_line

with native.importing("onnxruntime", "pip install onnxruntime"):
    import onnxruntime as ort
    from onnxruntime.datasets import get_example

CUDA = "CUDAExecutionProvider"
_DTYPES = {"float": "float32", "double": "float64"}


class OnnxSession(Session):
    """With `io_binding`, inputs and outputs stay on the device, so no copy is timed.

    On CUDA, onnxruntime may leave nodes on the CPU. `placement.find` tells which, from the record
    of every node that ran, which onnxruntime keeps in the folder `trace`.
    """

    def __init__(
        self,
        path: Path,
        device: str = "cpu",
        threads: int = 1,
        io_binding: bool = False,
        shapes: Shapes | None = None,
        trace: Path | None = None,
    ) -> None:
        self._open = functools.partial(_open, path, device, threads, trace)
        self._session = self._open()
        self._by_batch: dict[int, ort.InferenceSession] = {}
        self._io_binding = io_binding
        inputs = self._session.get_inputs()
        if not inputs:
            raise InputError("the model has no inputs")
        self._dtypes = {}
        for item in inputs:
            if not item.type.startswith("tensor(") or "string" in item.type:
                raise InputError(f"the input {item.name!r} is a {item.type}, not numbers")
            kind = item.type.removeprefix("tensor(").removesuffix(")")
            self._dtypes[item.name] = _DTYPES.get(kind, kind)
        declared = {item.name: item.shape for item in inputs}
        self._shapes = input_shapes.resolve(declared, shapes or {})
        sizes = (size for shape in declared.values() for size in shape)
        self.shape_names = frozenset({*declared, *(s for s in sizes if isinstance(s, str))})
        first = self._shapes[inputs[0].name]
        # A lone vector of a fixed length is one example, not a batch of numbers.
        self.fixed_batch, *rest = first if len(first) > 1 or None in first else (1, *first)
        self.input_shape = tuple(size or 1 for size in rest)
        self.info = RuntimeInfo(
            name="onnxruntime",
            version=ort.__version__,
            device=device,
            provider=self._session.get_providers()[0] + (", IO binding" if io_binding else ""),
            threads=threads,
        )

    def inputs(self, batch: int) -> dict[str, Shape]:
        return {
            name: tuple(batch if s is None else s for s in shape)
            for name, shape in self._shapes.items()
        }

    def prepare(self, images: Floats) -> Callable[[], Any]:
        feed = {}
        for index, (name, shape) in enumerate(self.inputs(len(images)).items()):
            input_shapes.check_size(name, shape)
            values = np.zeros(shape) if index else np.resize(images, shape)
            feed[name] = np.array(values, self._dtypes[name], order="C")
        session = self._session_for(len(images))
        if not self._io_binding:
            return functools.partial(session.run, None, feed)
        binding, device = session.io_binding(), self.info.device
        resident = {name: ort.OrtValue.ortvalue_from_numpy(x, device) for name, x in feed.items()}
        for name, value in resident.items():
            binding.bind_ortvalue_input(name, value)
        for output in session.get_outputs():
            binding.bind_output(output.name, device)

        def run_bound(keep_alive: object = resident) -> Any:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            return binding

        return run_bound

    def run(self, images: Floats) -> Floats:
        result = self.prepare(images)()
        return (result.copy_outputs_to_cpu() if self._io_binding else result)[0]

    def run_all(self, *inputs: Floats) -> list[Floats]:
        return self._session.run(None, dict(zip(self._shapes, inputs, strict=True)))

    def end_trace(self) -> Path:
        """The file that holds the trace of the first batch size that ran."""
        return Path(self._session.end_profiling())

    def _session_for(self, batch: int) -> ort.InferenceSession:
        """A convolution on CUDA remembers cuDNN's plan only for the last shape that it met."""
        if self.info.device == "cpu":
            return self._session
        if batch not in self._by_batch:
            self._by_batch[batch] = self._open() if self._by_batch else self._session
        return self._by_batch[batch]


def cuda_problem() -> str | None:
    """Why CUDA cannot be used, or None. Only a session that really runs there counts as proof."""
    try:
        OnnxSession(Path(get_example("sigmoid.onnx")), "cuda").run(np.ones((3, 4, 5), np.float32))
    except Exception as error:
        if CUDA in ort.get_available_providers() and gpu_name() is None:
            return "no NVIDIA GPU or driver was found"
        return one_line(error, 400)
    return None


def gpu_name() -> str | None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = tools.run(query, 60)
    except OSError:
        return None
    lines = [] if answer.returncode else answer.stdout.splitlines()
    return "; ".join(dict.fromkeys(lines)) or None


def _open(path: Path, device: str, threads: int, trace: Path | None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # An idle session's threads would otherwise spin while another model is being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if trace:
        options.enable_profiling, options.profile_file_prefix = True, str(trace / "trace")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device == "cuda":
        if CUDA not in ort.get_available_providers():
            raise UnavailableError("this build of onnxruntime has no CUDA")
        ort.preload_dlls()
        providers = [(CUDA, {"use_tf32": "0"})]
    try:
        with native.utf8_name(path) as name:
            session = ort.InferenceSession(name, options, providers, enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise InputError(f"{path}: onnxruntime cannot load it: {one_line(error)}") from None
    if device == "cuda" and session.get_providers()[0] != CUDA:
        raise UnavailableError("onnxruntime could not load the CUDA and cuDNN libraries")
    return session
