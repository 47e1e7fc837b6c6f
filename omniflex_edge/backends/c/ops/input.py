"""A model's input as a map, for a reader that cannot take it where it lies."""

from typing import TYPE_CHECKING

from omniflex_edge.backends.c.arithmetic import Numbers
from omniflex_edge.backends.c.ops.base import Fields, IntegerOp, Step

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants


class Load(Step):
    KERNEL, STAGE, CALL = "image", "stem", "stage_stem_image(INPUT, work, index, at->y++)"

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        return super().fields(numbers, constants) | self.layout.input_fields(self.result)


class Input(IntegerOp):
    """No graph holds one. The layout adds it."""

    STEPS, FILES = (Load,), ("input",)
