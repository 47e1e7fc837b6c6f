"""What works on this machine, found by trying it, and the command that mends the rest."""

import importlib.metadata
import importlib.util
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from omniflex_edge.jobs import isolation
from omniflex_edge.runtimes import remedies
from omniflex_edge.support.documents import Document, Record
from omniflex_edge.support.errors import OmniflexError, OutOfMemoryError, UnavailableError

_MORE_MEMORY = "free some memory, or raise this process's limit (ulimit -v, or the container's)"
_ONNX_PACKAGES = ("onnxruntime", "onnxruntime-gpu")


class Finding(Record):
    name: str
    works: bool
    detail: str
    needed_for: str
    remedy: str | None
    """None if it works."""


class Diagnosis(Document):
    KIND = "diagnosis"

    rows: tuple[Finding, ...]


def diagnose() -> Diagnosis:
    return Diagnosis(rows=(*_in_child(_tensorflow), *_in_child(_runtimes), *_tools()))


def _in_child(probes: Callable[[], list[Finding]]) -> list[Finding]:
    """A library that aborts as it loads must not take the report with it."""
    name = probes.__name__.lstrip("_")
    try:
        return isolation.call(f"Loading {name}", probes)
    except UnavailableError as error:
        remedy = "install omniflex-edge again, in a new virtual environment"
        remedy = _MORE_MEMORY if isinstance(error, OutOfMemoryError) else remedy
        return [Finding(name=name, works=False, detail=str(error), needed_for="", remedy=remedy)]


def _try(name: str, needed_for: str, remedy: str, probe: Callable[[], str]) -> Finding:
    try:
        return Finding(name=name, works=True, detail=probe(), needed_for=needed_for, remedy=None)
    except (OmniflexError, ImportError, OSError) as error:
        detail = str(error).splitlines()[0].partition(": pip install")[0]
        remedy = _MORE_MEMORY if isinstance(error, OutOfMemoryError) else remedy
        return Finding(name=name, works=False, detail=detail, needed_for=needed_for, remedy=remedy)


def _tensorflow() -> list[Finding]:
    def loads() -> str:
        from omniflex_edge.backends.tensorflow.framework import keras, tf

        return f"{tf.__version__}, with Keras {keras.__version__} and tf2onnx {_version('tf2onnx')}"

    def gpu() -> str:
        from omniflex_edge.training.trainer import device_name

        if (device := device_name()) == "cpu":
            raise UnavailableError("TensorFlow sees no GPU, and trains on the CPU")
        return device

    found = _try("TensorFlow", "train, export", "pip install tensorflow tf2onnx", loads)
    if not found.works:
        return [found]
    return [found, _try("GPU for TensorFlow", "faster training", remedies.tensorflow_gpu(), gpu)]


def _runtimes() -> list[Finding]:
    old, new = map(importlib.util.find_spec, ("tflite_runtime", "ai_edge_litert"))
    remedy = "pip install 'numpy<2'" if old and not new else "pip install ai-edge-litert"
    return [*_onnxruntime(), _try("TFLite", "profile, predict", remedy, _tflite)]


def _onnxruntime() -> Iterator[Finding]:
    present = [name for name in _ONNX_PACKAGES if any(importlib.metadata.distributions(name=name))]

    def loads() -> str:
        if len(present) > 1:
            raise UnavailableError(f"{' and '.join(present)} are installed over each other")
        from omniflex_edge.runtimes.onnx import ort

        return f"{''.join(present)} {ort.__version__}"

    def gpu() -> str:
        from omniflex_edge.runtimes import onnx

        if problem := onnx.cuda_problem():
            raise UnavailableError(problem)
        return onnx.gpu_name() or "CUDA"

    removal = f"pip uninstall -y {' '.join(present)} && " if present else ""
    remedy = f"{removal}pip install {present[-1] if present else _ONNX_PACKAGES[0]}"
    found = _try("onnxruntime", "ONNX", remedy, loads)
    yield found
    if found.works:
        yield _try("GPU for onnxruntime", "profile --device cuda", remedies.onnx_gpu(), gpu)


def _tflite() -> str:
    from omniflex_edge.runtimes.tflite import package_name

    name = package_name()
    importlib.import_module(f"{name}.interpreter")
    return f"{name.replace('_', '-')} {_version(name)}"


def _tools() -> Iterator[Finding]:
    yield _try("ziglang", "--format c", "pip install ziglang", partial(_compiler, None))
    for name, package in (("arm-none-eabi-gcc", "gcc-arm-none-eabi"), ("clang", "clang")):
        yield _try(name, "--cc", remedies.program(name, package), partial(_compiler, name))
    yield _try("Unicorn", "C budgets", "pip install unicorn pyelftools capstone", _unicorn)
    remedy = remedies.program("qemu-system-arm", "qemu-system-arm")
    yield _try("QEMU", "C latency on M55 and M85", remedy, _qemu)
    yield _try(
        "Dask", "--scheduler", 'pip install "dask[distributed]"', lambda: _version("distributed")
    )


def _compiler(cc: str | None) -> str:
    from omniflex_edge.cortexm.toolchain import find_compiler

    compiler = find_compiler(cc)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <stdint.h>\nint32_t twice(int32_t x) { return 2 * x; }\n")
        compiler.compile(source, source.with_suffix(".o"), "cortex-m4")
    return compiler.description


def _unicorn() -> str:
    importlib.import_module("omniflex_edge.cortexm.emulation.with_unicorn")
    return _version("unicorn")


def _qemu() -> str:
    from omniflex_edge.cortexm.toolchain import run

    if (path := shutil.which("qemu-system-arm")) is None:
        raise UnavailableError("qemu-system-arm was not found")
    version = run([path, "--version"], "tell its version").splitlines()[0]
    if "mps3-an547" not in run([path, "-M", "help"], "list its machines"):
        raise UnavailableError(f"{version} has no Cortex-M55 board; version 7 has")
    return version


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise UnavailableError(f"{package} is not installed") from None
