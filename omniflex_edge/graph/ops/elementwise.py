"""Operators that add, join or pass on values, with no products."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from omniflex_edge.graph.ops.base import Activated, Arrays, Floats, Op, Shape, WeightShapes
from omniflex_edge.graph.ops.window import Padding, Window


class Add(Activated):
    INPUTS: ClassVar[range] = range(2, 3)

    kind: Literal["add"] = "add"

    def output_shape(self, *shapes: Shape) -> Shape:
        if shapes[0] != shapes[1]:
            raise ValueError(f"it adds values of the shapes {shapes[0]} and {shapes[1]}")
        return shapes[0]

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0] + inputs[1]


class Concat(Op):
    """Joins vectors end to end. The fold makes one, of the means that the classifier reads."""

    INPUTS: ClassVar[range] = range(2, 65)

    kind: Literal["concat"] = "concat"

    def output_shape(self, *shapes: Shape) -> Shape:
        if any(shape[:2] != (1, 1) for shape in shapes):
            raise ValueError("it joins whole maps, and only vectors can be joined")
        return 1, 1, sum(shape[2] for shape in shapes)

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return np.concatenate(inputs, -1)


class PositionBias(Activated):
    """Adds a learned value to each position and channel. The paper's models have none."""

    kind: Literal["position_bias"] = "position_bias"

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return {"bias": shapes[0]}

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0] + w["bias"]


class Activate(Activated):
    """An activation that stands alone."""

    kind: Literal["activate"] = "activate"

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0]


class Dropout(Op):
    """Does nothing outside training."""

    kind: Literal["dropout"] = "dropout"
    rate: Annotated[float, Field(ge=0, lt=1)]

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return inputs[0]


class Pad(Op):
    """Surrounds a map with zeros."""

    kind: Literal["pad"] = "pad"
    padding: Padding

    @property
    def window(self) -> Window:
        return Window(padding=self.padding)

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.window.output_shape(shapes[0], shapes[0][2])

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        return next(self.window.shifted(inputs[0]))
