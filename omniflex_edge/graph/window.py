"""The sliding window of convolutions and pooling."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from omniflex_edge.graph.arrays import Shape
from omniflex_edge.support.documents import Record

Padding = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]
"""Top, bottom, left and right."""
Pair = tuple[int, int]


class Window(Record):
    """Pairs are (rows, columns)."""

    size: tuple[PositiveInt, PositiveInt] = (1, 1)
    stride: tuple[PositiveInt, PositiveInt] = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    dilation: tuple[PositiveInt, PositiveInt] = Field((1, 1), exclude_if=lambda d: d == (1, 1))

    @classmethod
    def same(
        cls, shape: Shape, size: Pair, stride: Pair = (1, 1), dilation: Pair = (1, 1)
    ) -> "Window":
        """TensorFlow's `same` padding, whose odd row or column goes after."""
        rows, columns = (
            max(length - 1 - (side - 1) % step, 0)
            for side, length, step in zip(
                shape[:2], cls(size=size, dilation=dilation).span, stride, strict=True
            )
        )
        padding = rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
        return cls(size=size, stride=stride, padding=padding, dilation=dilation)

    def padding_name(self, shape: Shape) -> Literal["valid", "same"] | None:
        """What TensorFlow calls this padding of that shape, if it has a name."""
        if not any(self.padding):
            return "valid"
        return "same" if self == Window.same(shape, self.size, self.stride, self.dilation) else None

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def span(self) -> Pair:
        """From its first tap to its last."""
        rows, columns = ((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True))
        return rows, columns

    @property
    def dilated(self) -> bool:
        return self.span != self.size

    def counts(self, shape: Shape) -> NDArray:
        """How many taps of each output lie inside a map: (1, rows, columns, 1)."""
        return self.views(np.ones((1, *shape[:2], 1), np.int32)).sum((3, 4))

    def covers(self, shape: Shape) -> bool:
        """Whether it is the whole map, once."""
        return self.size == shape[:2] and not (any(self.padding) or self.dilated)

    def output_shape(self, shape: Shape, channels: int) -> Shape:
        top, bottom, left, right = self.padding
        spare = shape[0] + top + bottom - self.span[0], shape[1] + left + right - self.span[1]
        if min(spare) < 0:
            raise ValueError(
                f"its {self.span[0]}x{self.span[1]} window is larger than the "
                f"{shape[0]}x{shape[1]} map"
            )
        return spare[0] // self.stride[0] + 1, spare[1] // self.stride[1] + 1, channels

    def views(self, x: NDArray, fill: ArrayLike = 0) -> NDArray:
        """What each output sees of NHWC `x`: (N, rows, columns, *size, channels).

        `fill` is what the padding holds: one value, or one for each channel.
        """
        if any(self.padding):
            top, bottom, left, right = self.padding
            count, rows, columns, channels = x.shape
            shape = count, top + rows + bottom, left + columns + right, channels
            padded = np.full(shape, fill, x.dtype)
            padded[:, top : top + rows, left : left + columns] = x
            x = padded
        views = sliding_window_view(x, self.span, axis=(1, 2))[
            ..., :: self.dilation[0], :: self.dilation[1]
        ]
        return views[:, :: self.stride[0], :: self.stride[1]].transpose(0, 1, 2, 4, 5, 3)

    def shifted(self, x: NDArray, fill: ArrayLike = 0) -> Iterator[NDArray]:
        """The same as one NHWC array for each tap, row by row."""
        views = self.views(x, fill)
        return (views[:, :, :, row, column] for row, column in np.ndindex(self.size))
