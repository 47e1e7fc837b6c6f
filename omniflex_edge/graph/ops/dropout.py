"""Dropout, which does nothing outside training."""

from typing import Annotated, Literal

from pydantic import Field

from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.ops.base import Arrays, Elementwise


class Dropout(Elementwise):
    kind: Literal["dropout"] = "dropout"
    rate: Annotated[float, Field(ge=0, lt=1)]

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0]
