"""What every operator states."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.support.documents import Record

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
    """An operator with its settings. Methods take one shape, or one batch, for each input."""

    INPUTS: ClassVar[range] = range(1, 2)
    NEEDS_MAPS: ClassVar[bool] = True
    """Whether its inputs must have three axes. A back end gets only maps in any case."""
    ELEMENTWISE: ClassVar[bool] = False
    """Whether it treats all elements alike, once its inputs are broadcast to one shape."""
    MOVES: ClassVar[bool] = False
    """Whether it only picks or rearranges its input's elements."""
    KEEPS_SCALE: ClassVar[bool] = False
    """Whether its output can be held in its input's integers."""
    JUMPS: ClassVar[bool] = False
    """Whether the least change in its inputs can make a large one in its output."""
    STATISTICS: ClassVar[tuple[str, ...]] = ()
    """Weights that training measures rather than learns."""
    TRIES_SAMPLES: ClassVar[bool] = False
    """Whether a back end needs samples of its inputs, and not only their statistics."""

    @classmethod
    def named(cls, function: str, **settings: float) -> "Op | None":
        """The activation of that name, if this operator computes it."""
        return None

    @property
    def positionwise(self) -> bool:
        """Whether the positions of its inputs' last axis may come in any arrangement."""
        return False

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


class Elementwise(Op):
    NEEDS_MAPS: ClassVar[bool] = False
    ELEMENTWISE: ClassVar[bool] = True

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(set(map(len, shapes))) > 1:
            raise ValueError(f"its inputs {shapes} differ in their number of axes")
        if any(len(set(lengths) - {1}) > 1 for lengths in zip(*shapes, strict=True)):
            raise ValueError(f"it cannot combine values of the shapes {shapes}")
        return np.broadcast_shapes(*shapes)


class Channelwise(Op):
    """It works along the last axis, at each position alone."""

    NEEDS_MAPS: ClassVar[bool] = False

    @property
    def positionwise(self) -> bool:
        return True


class Move(Op):
    NEEDS_MAPS: ClassVar[bool] = False
    MOVES: ClassVar[bool] = True
    KEEPS_SCALE: ClassVar[bool] = True

    def sources(self, shape: Shape) -> np.ndarray:
        """For each element of the output, its place in the flattened input."""
        return self.compute({}, np.arange(np.prod(shape)).reshape(1, *shape))[0]  # type: ignore[arg-type]
