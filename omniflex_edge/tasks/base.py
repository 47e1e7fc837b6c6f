"""What every task states."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from omniflex_edge.backends.c.arithmetic import Integers
from omniflex_edge.backends.c.program import Interface, Program
from omniflex_edge.backends.c.text import templates
from omniflex_edge.datasets import Preprocessing
from omniflex_edge.graph import Floats, Graph, Network
from omniflex_edge.graph.signature import Signature
from omniflex_edge.quantize.calibration import Calibration
from omniflex_edge.support.documents import Record

Samples = np.ndarray
"""A model's inputs as a bundle stores them: pixels, or real values end to end."""


def real(samples: Samples) -> Floats:
    return samples / np.float32(255) if samples.dtype == np.uint8 else samples


class Call(NamedTuple):
    """How the self-test, the emulator and a runner call a library. `{name}` is its prefix."""

    public: str
    """The function that `model.c` defines."""
    packed: str
    """`int f(const uint8_t *inputs, void *workspace, type *outputs)`, with each end to end."""
    type: str
    length: str
    """The macro for the number of outputs."""
    others: str = ""
    """Other functions that `model.c` defines, with spaces between."""

    def named(self, name: str) -> "Call":
        return Call(*(text.format(name=name, NAME=name.upper()) for text in self))


class PixelMap(NamedTuple):
    """How a picture's bytes become a library's int8 input: `pixel * gain + offset >> 16`."""

    gain: Integers
    offset: Integers
    planar: bool
    """Whether the channels come first."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        values = np.clip(image * self.gain + self.offset >> 16, -128, 127).astype(np.int8)
        return values.transpose(2, 0, 1) if self.planar else values


class Task(Record):
    """Its folder's `templates/` hold its part of the C library: `header.h` and `function.c`."""

    INTERFACE: ClassVar[Interface] = Interface()
    CALL: ClassVar[Call]

    preprocessing: Preprocessing | None
    """None where the input is not one picture."""

    @abstractmethod
    def served_ends(self, graph: Graph) -> Signature:
        """Of the float formats."""

    @abstractmethod
    def calibrate(self, network: Network, inputs: Floats) -> Calibration: ...

    @abstractmethod
    def made_up(self, network: Network, count: int) -> Samples:
        """Inputs that give away nothing of the user's, the most telling first."""

    def served(self, network: Network) -> Network:
        """What the float formats compute."""
        return network

    def finish(self, outputs: Floats) -> Floats:
        """What `served` makes of the network's outputs."""
        return outputs

    def results(self, program: Program, inputs: np.ndarray) -> tuple[Integers, Integers]:
        """What `CALL.packed` must return for these bytes, and what it must write."""
        return np.zeros(len(inputs), int), program.run(inputs)

    @property
    def reserved_bytes(self) -> int:
        """At the workspace's end, for the network's outputs, if the caller does not get them."""
        return 0

    def pixel_map(self, program: Program) -> PixelMap | None:
        """None where the library takes plain pixels."""
        return None

    @abstractmethod
    def template_values(self, program: Program) -> dict[str, object]: ...

    def render(self, template: str, program: Program, name: str) -> str:
        folder = templates(type(self).__module__.rpartition(".")[0])
        values = self.template_values(program)
        return folder.get_template(f"{template}.j2").render(values, name=name, NAME=name.upper())
