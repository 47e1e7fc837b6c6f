"""The sum or difference of two maps, or of a map and constants, with each channel scaled."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import (
    AFFINE_SHIFT,
    ROOM,
    TINY,
    Integers,
    Numbers,
    int8,
    int32,
    magnitude,
    saturate,
)
from omniflex_edge.backends.c.ops.base import (
    Arrays,
    ArrayTypes,
    Fields,
    IntegerOp,
    Shift,
    Step,
    Values,
)
from omniflex_edge.backends.c.ops.gather import Gather
from omniflex_edge.backends.c.paths import Helium, pad
from omniflex_edge.graph import Floats, Node, ops

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.lowering import Lowering
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer, Scales

_FILE_BITS = 20  # of an int8 file's larger multiplier, as in XNNPACK
_MAX_SHIFT = 23  # leaves room for the zero point
_UNCHANGED = Node(name="unchanged", op=ops.Scale(), inputs=("",))


class AddStep(Step):
    KERNEL, STAGE, CALL = "add", "add", "stage_add(work, index, at->y++)"

    def arrays(self, numbers: Numbers) -> Arrays:
        path = self.layout.path
        scales = pad(np.vstack([numbers["multiplier"], numbers["bias"]]).T, 0, path.multiple)
        if isinstance(path, Helium):
            scales = scales.reshape(-1, 4, 3).transpose(0, 2, 1)
        fill = pad(numbers["position"], 2, path.multiple) if self.node.position else None
        return {"scales": scales, "fill": fill}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | {"shift": self.node.shift}


class Add(IntegerOp):
    """An int8 file's scalings and lone ReLUs are a map added to none of itself."""

    LOWERS = ops.Add, ops.Subtract, ops.PositionBias, ops.Scale, ops.Activate
    STEPS, FILES, INPUTS, CHANNELWISE = (AddStep,), ("add",), range(1, 3), True

    kind: Literal["add"] = "add"
    position: bool = False
    """Whether a bias for each position is its second input."""
    shift: Shift = 0

    @classmethod
    def lower(cls, node: Node, to: "Lowering") -> bool:
        position, inputs = isinstance(node.op, ops.PositionBias), Gather.broadcast(node, to)
        to.add(cls, node, inputs=inputs if position else (inputs[0], inputs[-1]), position=position)
        return True

    def check(self, graph: "IntegerGraph") -> None:
        super().check(graph)
        if len(self.inputs) + self.position != 2:
            raise ValueError

    def array_types(self, graph: "IntegerGraph") -> ArrayTypes:
        types: ArrayTypes = {
            "multiplier": ("int32", (2, self.channels)),
            "bias": ("int32", (self.channels,)),
        }
        return types | ({"position": ("int8", graph.shapes[self.name])} if self.position else {})

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.require(
            "sums", 128 * magnitude(numbers["multiplier"]).sum(0) + magnitude(numbers["bias"])
        )

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        other = numbers["position"] if self.position else values[self.inputs[1]]
        first, second = numbers["multiplier"]
        return saturate(
            values[self.inputs[0]] * first + other * second + numbers["bias"] >> self.shift
        )

    def request(self, q: "Quantizer") -> None:
        if self.name not in q.origins and q.has_one_reader(self.inputs[0]):
            q.ranges[self.inputs[0]] = q.ranges[self.name]

    def quantize(self, q: "Quantizer") -> None:
        (origin,), numbers = q.origins.get(self.name, (_UNCHANGED,)), Numbers()
        gains, zeros = np.array([q.read(self), q.scales[self.inputs[-1]]]).swapaxes(0, 1)
        offset: Floats = np.zeros(self.channels)
        if self.position:
            biases = q.network.weights_of(origin)["bias"]
            gains[1], zeros[1] = np.abs(biases).max((0, 1)) / 127 + TINY, 0
            numbers["position"] = int8(biases / gains[1])
        elif len(origin.inputs) == 1 and not isinstance(origin.op, ops.Contrast):
            op = origin.op if isinstance(origin.op, ops.Scale) else ops.Scale()
            gain, offset = op.constants(self.channels)
            gains *= [gain, 0 * gain]
        elif not isinstance(origin.op, ops.Add):
            gains[1] *= -1
        scales, shift, multiplier, bias = scaled_terms(self, q, gains, zeros, offset)
        q.add(
            self,
            numbers | {"multiplier": multiplier, "bias": int32(bias.sum(0))},
            scales,
            shift=shift,
        )

    def changes_nothing(self, graph: "IntegerGraph", numbers: Numbers) -> bool:
        every = np.arange(-128, 128, dtype=np.int8)[:, None].repeat(self.channels, 1)
        alone = self.inputs == self.inputs[:1] * 2
        return alone and np.array_equal(
            self.compute(graph, numbers, {self.inputs[0]: every}), every
        )


def scaled_terms(
    node: IntegerOp, q: "Quantizer", gains: Floats, zeros: Floats, offset: Floats
) -> tuple["Scales", int, Integers, Floats]:
    """The output's scales, a shift, each input's multiplier, and three terms of the bias."""
    if q.calibration:
        reach = 128 * np.abs(gains).sum(0) + np.abs((gains * zeros).sum(0))
        (scale, zero), shift = q.covering(node, reach * 2**AFFINE_SHIFT / ROOM), AFFINE_SHIFT
        ratios = gains / scale
    else:
        scale, zero = q.stated(node.name)
        ratios = (gains.astype(np.float32) / scale.astype(np.float32)).astype(np.float64)
        largest = max(np.abs(ratios).max(), np.abs(offset / scale).max() / 256)
        shift = int(np.clip(_FILE_BITS + 1 - math.frexp(largest)[1], 0, _MAX_SHIFT))
    multiplier = int32(ratios * 2**shift)
    rest = (zero + offset / scale + 0.5) * 2**shift
    return (scale, zero), shift, multiplier, np.vstack([-multiplier * zeros, rest])
