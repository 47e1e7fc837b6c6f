"""A bundle's C library on this machine: compiled, or as its integer reference in NumPy."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import numpy as np

from omniflex_edge import __version__
from omniflex_edge.backends.c.arithmetic import Integers
from omniflex_edge.backends.c.program import Samples
from omniflex_edge.cortexm.toolchain import host_library, zig_description
from omniflex_edge.firmware.library import Library
from omniflex_edge.graph import Floats
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.support.files import read_bytes
from omniflex_edge.support.progress import log

_PACKED = """
int run_on_the_host(const uint8_t *input, void *workspace, {call.type} *outputs)
{{ return {call.packed}(input, workspace, outputs); }}
"""


class ReferenceSession(Session):
    """The same outputs as the C library, with no compiler."""

    fixed_batch = 1

    def __init__(self, folder: Path) -> None:
        self.library = Library.load(folder)
        self.program = self.library.program
        first, *others = self.program.graph.inputs.values()
        self.input_shape = (self.program.graph.input_bytes,) if others else first
        provider = f"NumPy {np.__version__}"
        self.info = RuntimeInfo(
            name="c-reference", version=__version__, device="cpu", provider=provider, threads=1
        )

    def outputs(self, samples: Samples) -> Integers:
        """For any number of samples, as a board would give them."""
        self.program.check_samples(samples)
        return self._bind(samples)()

    def prepare(self, images: Floats) -> Callable[[], Integers]:
        return self._bind(self.program.encode(images))

    def run(self, images: Floats) -> Floats:
        return self.library.info.task.finish(self.program.decode(self.prepare(images)()))

    def _bind(self, samples: Samples) -> Callable[[], Integers]:
        return lambda: self.program.run(samples)


class CSession(ReferenceSession):
    """The library's portable path, compiled for this machine.

    A bundle may come from anyone, so its C is never run here. What is compiled is generated anew
    from the bundle's data. If that is another text, as after an upgrade, `info` says so.
    """

    def __init__(self, folder: Path, warn: bool = True) -> None:
        super().__init__(folder)
        files, provider = self.library.sources(), zig_description()
        if not all(_holds(folder / name, text) for name, text in files.items()):
            provider += ", on this release's kernels and not the bundle's"
            if warn:
                log.warning(f"Warning: {folder} has other C than this release generates.")
        self.info = self.info.model_copy(update={"name": "c", "provider": provider})
        name = self.library.info.name
        files[f"{name}.c"] += _PACKED.format(call=self.library.call)
        self._predict = ctypes.CDLL(str(host_library(files)))["run_on_the_host"]
        self._predict.argtypes = [ctypes.c_void_p] * 3

    def results(self, samples: Samples) -> tuple[Integers, Integers]:
        """What the task's `CALL.packed` returns, and what it writes."""
        shaped = self.library.info.task.results(self.program, samples[:1])[1]
        outputs, workspace = shaped.repeat(len(samples), 0) * 0, self._workspace()
        pairs = zip(np.ascontiguousarray(samples), outputs, strict=True)
        return np.array([self._predict(*_pointers(x, workspace, y)) for x, y in pairs]), outputs

    def _bind(self, samples: Samples) -> Callable[[], Integers]:
        graph, workspace = self.program.graph, self._workspace()
        outputs = np.empty((len(samples), sum(graph.output_sizes)), graph.output_type)
        reserved, checksums = self.library.info.task.reserved_bytes, np.empty(2, np.int32)
        calls = [
            (_pointers(sample, workspace, checksums if reserved else row), row)
            for sample, row in zip(np.ascontiguousarray(samples), outputs, strict=True)
        ]
        kept = workspace[len(workspace) - reserved :][: graph.output_bytes].view(outputs.dtype)

        def call() -> Integers:
            for arguments, row in calls:
                self._predict(*arguments)
                if reserved:
                    row[:] = kept
            return outputs

        return call

    def _workspace(self) -> np.ndarray:
        size = self.library.workspace_bytes("portable")
        spare = np.empty(size + 16, np.uint8)
        return spare[-spare.ctypes.data % 16 :][:size]


def _pointers(*arrays: np.ndarray) -> list[ctypes.c_void_p]:
    """Each keeps its array alive."""
    return [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]


def _holds(path: Path, text: str) -> bool:
    found = read_bytes(path, max(8 * len(text), 2**22))
    return found.replace(b"\r\n", b"\n") == text.encode()
