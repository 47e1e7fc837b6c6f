"""Nothing, but on a map. An importer pins a value's layout with it."""

from typing import Literal

from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.ops.base import Arrays, Op


class Identity(Op):
    kind: Literal["identity"] = "identity"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0]
