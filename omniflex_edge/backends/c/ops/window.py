"""What the steps share that slide a window down a map."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from omniflex_edge.backends.c.arithmetic import Numbers
from omniflex_edge.backends.c.ops.base import Fields, Step
from omniflex_edge.backends.c.schedule import LANES, Task

if TYPE_CHECKING:
    from omniflex_edge.backends.c.constants import Constants


class WindowStep(Step):
    def task(self) -> Task:
        window = self.node.window
        return replace(super().task(), window=(window.span[0], window.stride[0], window.padding[0]))

    def fields(self, numbers: Numbers, constants: "Constants") -> Fields:
        window, columns = self.node.window, self.layout.graph.input_of(self.node)[1]
        fields, spare = (
            super().fields(numbers, constants),
            columns + window.padding[2] - window.span[1],
        )
        names = "window_rows", "window_columns", "stride_y", "stride_x", "pad_top", "pad_left"
        fields |= zip(names, (*window.size, *window.stride, *window.padding[::2]), strict=True)
        if self.layout.graph.has_dilation:
            fields |= zip(("dilation_y", "dilation_x"), window.dilation, strict=True)
        return fields | {"clear_end": max(spare // window.stride[1] + 1, 0)}

    def positions(self, turns: int) -> int:
        """Last rows that a stride skips are never made."""
        rows, columns, _ = self.extent
        return (rows if columns < LANES else turns) * columns

    @property
    def clear(self) -> tuple[int, ...]:
        """How many of the window's steps touch no padding, down and along."""
        window, shape = self.node.window, self.layout.graph.input_of(self.node)
        axes = zip(shape, window.span, window.stride, window.padding[::2], strict=False)
        return tuple(
            max((side + before - size) // stride + 1 + before // -stride, 0)
            for side, size, stride, before in axes
        )


class TapStep(WindowStep):
    """It lists a window's taps in its scratch, and works on each channel alone."""

    def task(self) -> Task:
        return replace(super().task(), scratch_bytes=4 * self.depth)

    def loops(self, turns: int, channels: int = 0) -> dict[str, int]:
        (down, along), positions = self.clear, self.positions(turns)
        lists = math.prod(self.extent[:2]) - down * max(along - 1, 0)
        outputs = positions * (channels or self.pitch)
        found = {"lists": lists, "listed_taps": lists * self.depth, "positions": positions}
        return found | {"outputs": outputs, "taps": outputs * self.depth}
