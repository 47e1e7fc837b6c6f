"""A bundle's C library on this machine: compiled, or as its integer reference in NumPy."""

import ctypes
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np

from omniflex_edge import __version__
from omniflex_edge.ccode import emit, reference
from omniflex_edge.ccode.arithmetic import Integers
from omniflex_edge.ccode.generate import sources
from omniflex_edge.ccode.library import Library
from omniflex_edge.ccode.paths import PATHS
from omniflex_edge.cortexm.toolchain import host_library, zig_description
from omniflex_edge.datasets.base import Pixels
from omniflex_edge.graph import Floats, softmax
from omniflex_edge.runtimes.base import RuntimeInfo, Session
from omniflex_edge.support.files import read_bytes
from omniflex_edge.support.progress import log


class _IntegerSession(Session):
    fixed_batch = 1

    def __init__(self, folder: Path, name: str, provider: str) -> None:
        self.library = Library.load(folder)
        self.input_shape = self.library.model.spec.input_shape
        self.info = RuntimeInfo(
            name=name, version=__version__, device="cpu", provider=provider, threads=1
        )

    @abstractmethod
    def _bind(self, pixels: Pixels) -> Callable[[], Integers]:
        """The call that gives these images' logits."""

    def logits(self, pixels: Pixels) -> Integers:
        """The int32 logits of any number of uint8 NHWC images, as a board would give them."""
        reference.check_images(self.library.model.spec, pixels)
        return self._bind(pixels)()

    def prepare(self, images: Floats) -> Callable[[], Integers]:
        pixels = np.round(np.clip(images, 0, 1) * 255).astype(np.uint8)
        reference.check_images(self.library.model.spec, pixels)
        return self._bind(pixels)

    def run(self, images: Floats) -> Floats:
        return softmax(self.prepare(images)() * self.library.model.logit_scale)


class ReferenceSession(_IntegerSession):
    """The same logits as the C library, with no compiler."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "c-reference", f"NumPy {np.__version__}")

    def _bind(self, pixels: Pixels) -> Callable[[], Integers]:
        return lambda: reference.logits(self.library.model, pixels)


class CSession(_IntegerSession):
    """The library's portable path, compiled for this machine.

    A bundle may come from anyone, so its C is never run here. What is compiled is generated anew
    from the bundle's data. If that is another text, as after an upgrade, `info` says so.
    """

    def __init__(self, folder: Path, warn: bool = True) -> None:
        super().__init__(folder, "c", zig_description())
        files = sources(self.library)
        if not all(_holds(folder / name, text) for name, text in files.items()):
            provider = f"{self.info.provider}, on this release's kernels and not the bundle's"
            self.info = self.info.model_copy(update={"provider": provider})
            if warn:
                log.warning(f"Warning: {folder} has other C than this release generates.")
        name = self.library.info.name
        self._predict = ctypes.CDLL(str(host_library(files)))[f"{name}_predict"]
        self._predict.argtypes = [ctypes.c_void_p] * 3
        self._workspace_bytes = emit.layout(self.library.model, PATHS["portable"]).workspace_bytes

    def _bind(self, pixels: Pixels) -> Callable[[], Integers]:
        logits = np.empty((len(pixels), self.library.model.spec.classes), np.int32)
        spare = np.empty(self._workspace_bytes + 16, np.uint8)
        workspace = spare[-spare.ctypes.data % 16 :]
        # Each of these pointers keeps its array alive.
        calls = [
            [array.ctypes.data_as(ctypes.c_void_p) for array in (image, workspace, row)]
            for image, row in zip(np.ascontiguousarray(pixels), logits, strict=True)
        ]

        def call() -> Integers:
            for arguments in calls:
                self._predict(*arguments)
            return logits

        return call


def _holds(path: Path, text: str) -> bool:
    found = read_bytes(path, max(8 * len(text), 2**22))
    return found.replace(b"\r\n", b"\n") == text.encode()
