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

    def _bind(self, samples: Samples) -> Callable[[], Integers]:
        graph = self.program.graph
        outputs = np.empty((len(samples), sum(graph.output_sizes)), graph.output_type)
        spare = np.empty(self.library.layouts["portable"].workspace_bytes + 16, np.uint8)
        workspace = spare[-spare.ctypes.data % 16 :]
        # Each of these pointers keeps its array alive.
        calls = [
            [array.ctypes.data_as(ctypes.c_void_p) for array in (sample, workspace, row)]
            for sample, row in zip(np.ascontiguousarray(samples), outputs, strict=True)
        ]

        def call() -> Integers:
            for arguments in calls:
                self._predict(*arguments)
            return outputs

        return call


def _holds(path: Path, text: str) -> bool:
    found = read_bytes(path, max(8 * len(text), 2**22))
    return found.replace(b"\r\n", b"\n") == text.encode()
