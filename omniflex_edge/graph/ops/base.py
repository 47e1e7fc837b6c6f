"""What every operator states."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.support.documents import Record

Floats = NDArray[np.floating]
Shape = tuple[int, int, int]
"""Rows, columns and channels. A vector is (1, 1, channels)."""
Arrays = Mapping[str, Floats]
WeightShapes = dict[str, tuple[int, ...]]
Activation = Literal["linear", "relu", "relu6"]


class KernelInputs(NamedTuple):
    """What a kernel multiplies at each position: (N, rows, columns, ...), group by group."""

    values: Floats
    groups: int = 1


class Observation(NamedTuple):
    """What calibration sees of an operator."""

    output: Floats
    inner: Mapping[str, Floats] = {}
    kernels: Mapping[str, KernelInputs] = {}
    """An operator's only kernel has the empty name."""


class Op(Record):
    """An operator with its settings. Methods take one shape, or one NHWC array, for each input."""

    INPUTS: ClassVar[range] = range(1, 2)
    STATISTICS: ClassVar[tuple[str, ...]] = ()
    """Weights that training measures rather than learns."""
    TRIES_SAMPLES: ClassVar[bool] = False
    """Whether a back end needs samples of its inputs, and not only their statistics."""

    def output_shape(self, *shapes: Shape) -> Shape:
        """Raises `ValueError` if the operator cannot take these."""
        return shapes[0]

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        """In the layouts and the order that Keras uses."""
        return {}

    def macs(self, *shapes: Shape) -> int:
        return 0

    @abstractmethod
    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        """The output before any activation."""

    def forward(self, w: Arrays, *inputs: Floats) -> Floats:
        return self.compute(w, *inputs)

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        return Observation(self.forward(w, *inputs))


class Activated(Op):
    """An operator that may end in a ReLU."""

    activation: Activation = "linear"

    def forward(self, w: Arrays, *inputs: Floats) -> Floats:
        return self.activate(self.compute(w, *inputs))

    def activate(self, x: Floats) -> Floats:
        if self.activation == "linear":
            return x
        return np.clip(x, 0, 6 if self.activation == "relu6" else None)
