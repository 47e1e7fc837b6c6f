"""A ReLU that stands alone."""

from typing import ClassVar, Literal

from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.ops.base import Activated, Arrays, Elementwise, Op


class Activate(Elementwise, Activated):
    KEEPS_SCALE: ClassVar[bool] = True

    kind: Literal["activate"] = "activate"

    @classmethod
    def named(cls, function: str, **settings: float) -> Op | None:
        return cls(activation=function) if function in ("linear", "relu", "relu6") else None

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0]
