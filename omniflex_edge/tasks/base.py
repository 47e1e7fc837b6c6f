"""What every task states."""

from abc import abstractmethod

import numpy as np

from omniflex_edge.backends.c.program import Program
from omniflex_edge.backends.c.text import templates
from omniflex_edge.graph import Floats, Network
from omniflex_edge.quantize.calibration import Calibration
from omniflex_edge.support.documents import Record

Samples = np.ndarray
"""A model's inputs as a bundle stores them: pixels, or real values end to end."""


def real(samples: np.ndarray) -> Floats:
    return samples / np.float32(255) if samples.dtype == np.uint8 else samples


class Task(Record):
    """Its folder's `templates/` hold its part of the C library: `header.h` and `function.c`."""

    @abstractmethod
    def calibrate(self, network: Network, inputs: Floats) -> Calibration: ...

    @abstractmethod
    def made_up(self, network: Network, count: int) -> Samples:
        """Inputs that give away nothing of the user's, the most telling first."""

    def finish(self, outputs: Floats) -> Floats:
        """What `served` makes of the network's outputs."""
        return outputs

    def served(self, network: Network) -> Network:
        """What the float formats compute."""
        return network

    @abstractmethod
    def template_values(self, program: Program) -> dict[str, object]: ...

    def render(self, template: str, program: Program, name: str) -> str:
        folder = templates(type(self).__module__.rpartition(".")[0])
        values = self.template_values(program)
        return folder.get_template(f"{template}.j2").render(values, name=name, NAME=name.upper())
