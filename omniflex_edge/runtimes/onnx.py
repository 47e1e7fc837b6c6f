"""onnxruntime, on the CPU or on CUDA."""

import functools
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.models.weights import Floats
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.support import native
from omniflex_edge.support.errors import InputError, UnavailableError

native.configure()
try:
    import onnxruntime as ort
    from onnxruntime.datasets import get_example
except ImportError as error:
    raise UnavailableError(f"onnxruntime did not load ({error}): pip install onnxruntime") from None

_CUDA = "CUDAExecutionProvider"
_DTYPES = {"float": "float32", "double": "float64"}


class OnnxSession(Session):
    """With `io_binding`, inputs and outputs stay on the device, so no copy is timed."""

    def __init__(
        self, path: Path, device: str = "cpu", threads: int = 1, io_binding: bool = False
    ) -> None:
        try:
            self._session = _open(str(path), device, threads)
        except UnavailableError:
            raise
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(f"onnxruntime cannot run {path} on {device}: {error}") from None
        self._io_binding = io_binding
        self._inputs = self._session.get_inputs()
        if not self._inputs:
            raise InputError(f"{path} has no inputs")
        for item in self._inputs:
            if not item.type.startswith("tensor(") or "string" in item.type:
                raise InputError(f"the input {item.name!r} of {path} is a {item.type}")
            if not all(isinstance(size, int) for size in item.shape[1:]):
                raise InputError(
                    f"the input {item.name!r} of {path} has the shape {item.shape}; to be timed, "
                    "all sizes but the batch must be fixed"
                )
        first = self._inputs[0].shape or [1]
        self.input_shape = tuple(first[1:])
        self.fixed_batch = first[0] if isinstance(first[0], int) else None
        self.info = RuntimeInfo(
            name="onnxruntime",
            version=ort.__version__,
            device=device,
            provider=self._session.get_providers()[0] + (", IO binding" if io_binding else ""),
            threads=threads,
        )

    def prepare(self, images: Floats) -> Callable[[], Any]:
        feed = {}
        for index, item in enumerate(self._inputs):
            kind = item.type.removeprefix("tensor(").removesuffix(")")
            shape = [size if isinstance(size, int) else len(images) for size in item.shape]
            values = np.zeros(shape) if index else images.reshape(shape)
            feed[item.name] = np.array(values, _DTYPES.get(kind, kind), order="C")
        if not self._io_binding:
            return functools.partial(self._session.run, None, feed)
        binding, device = self._session.io_binding(), self.info.device
        resident = {name: ort.OrtValue.ortvalue_from_numpy(x, device) for name, x in feed.items()}
        for name, value in resident.items():
            binding.bind_ortvalue_input(name, value)
        for output in self._session.get_outputs():
            binding.bind_output(output.name, device)

        def run_bound(keep_alive: object = resident) -> Any:
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            return binding

        return run_bound

    def run(self, images: Floats) -> Floats:
        result = self.prepare(images)()
        return (result.copy_outputs_to_cpu() if self._io_binding else result)[0]


def cuda_problem() -> str | None:
    """Why CUDA cannot be used, or None. Only a session that really runs there counts as proof."""
    try:
        session = _open(get_example("sigmoid.onnx"), "cuda", 1)
        session.run(None, {"x": np.ones((3, 4, 5), np.float32)})
    except Exception as error:
        if _CUDA in ort.get_available_providers() and gpu_name() is None:
            return "no NVIDIA GPU or driver was found"
        return str(error).strip().splitlines()[0][:400]
    return None


def gpu_name() -> str | None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        lines = subprocess.run(
            query, capture_output=True, text=True, check=True
        ).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return None
    return "; ".join(dict.fromkeys(lines)) or None


def _open(model: str, device: str, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # An idle session's threads would otherwise spin while another model is being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device == "cpu":
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
    if _CUDA not in ort.get_available_providers():
        raise UnavailableError("this build of onnxruntime has no CUDA: install onnxruntime-gpu")
    ort.preload_dlls()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = ort.InferenceSession(model, options, [(_CUDA, {"use_tf32": "0"})], enable_fallback=0)
    if session.get_providers()[0] != _CUDA:
        raise UnavailableError("onnxruntime could not load CUDA and cuDNN: install the cuda extra")
    return session
