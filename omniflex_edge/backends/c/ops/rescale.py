"""Pooled features as int8 activations, or as a model's 32-bit outputs."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import AFFINE_SHIFT, ROOM, ZERO, Integers, Numbers, int32
from omniflex_edge.backends.c.ops.base import Arrays, Fields, Values
from omniflex_edge.backends.c.ops.features import FeatureReader, PartStep
from omniflex_edge.backends.c.ops.pool import reciprocals
from omniflex_edge.backends.c.ops.scaled import Scaled
from omniflex_edge.graph import Floats

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants
    from omniflex_edge.backends.c.program import IntegerGraph
    from omniflex_edge.backends.c.quantizer import Quantizer


class RescaleStep(PartStep):
    KERNEL, STAGE, CALL = "rescale", "pool", "stage_pool_rescale(work, index, (int32_t *)OUTPUT)"

    def arrays(self, numbers: Numbers) -> Arrays:
        return {"scales": np.stack([numbers["multiplier"], numbers["bias"]], axis=1)[self.share]}

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | self.node.scaling | {"channels": self.depth}

    def loops(self, turns: int) -> dict[str, int]:
        return {"outputs": self.depth}


class Rescale(FeatureReader, Scaled):
    STEPS, FILES = (RescaleStep,), ("rescale",)

    kind: Literal["rescale"] = "rescale"

    def check(self, graph: "IntegerGraph") -> None:
        super().check(graph)
        if self.width != self.channels:
            raise ValueError

    def check_bounds(self, graph: "IntegerGraph", numbers: Numbers) -> None:
        self.check_sums(graph, numbers, self.bounds(graph))

    def compute(self, graph: "IntegerGraph", numbers: Numbers, values: Values) -> Integers:
        return self.requantize(graph, numbers, self.features(values))

    def quantize(self, q: "Quantizer") -> None:
        (scale, zero), is_output = self.scales(q), self.name in q.graph.outputs
        reach = (self.bounds(q.graph) + np.abs(zero)) * scale
        if is_output:
            scales = q.wide(self, reach.max() / ROOM if q.calibration else scale[0])
            multiplier, offset = (
                np.floor(scale / scales[0]) if q.calibration else 1 + 0 * zero,
                0 * zero,
            )
        elif q.calibration is None:
            self._adopt(q, scale, zero)
            return
        else:
            coarsest, own_zero = q.covering(self, reach * 2**AFFINE_SHIFT / ROOM)
            multiplier = np.maximum(np.floor(scale / coarsest * 2**AFFINE_SHIFT), 1)
            scales = scale / multiplier * 2**AFFINE_SHIFT, own_zero
            offset = (own_zero + 0.5) * 2**AFFINE_SHIFT
        q.add(
            self,
            {"multiplier": int32(multiplier), "bias": int32(offset - zero * multiplier)},
            scales,
        )

    def _adopt(self, q: "Quantizer", scale: Floats, zero: Floats) -> None:
        """A file's mean, or its vectors end to end."""
        held, sums = q.network.quantization[self.name], [q.graph.by_name[x] for x in self.sources]
        if all(q.network.quantization[each.inputs[0]] == held for each in sums):
            counts = np.repeat(
                [q.graph.positions(each) for each in sums], [p.size for p in self.parts]
            )
            self.add_long(q, {}, reciprocals(counts) / 2**30, ZERO * counts, 0)  # as a pool rounds
        else:
            self.add_long(q, {}, scale / held.scale, -zero, held.zero_point)
