"""Convolutions, plain and depthwise."""

import math
from typing import Literal

import numpy as np
from pydantic import FiniteFloat, PositiveInt

from omniflex_edge.graph.arrays import Floats, Shape
from omniflex_edge.graph.ops.base import Activated, Arrays, KernelInputs, Observation, WeightShapes
from omniflex_edge.graph.window import Window


class Convolution(Activated):
    """What the two kinds share."""

    window: Window = Window()
    bias: bool = True
    fill: tuple[FiniteFloat, ...] = ()
    """What the padding holds in each input channel, if not zero. It lets input centring fold."""

    @property
    def positionwise(self) -> bool:
        return self.window == Window()

    def macs(self, *shapes: Shape) -> int:
        rows, columns, _ = self.output_shape(*shapes)
        return rows * columns * math.prod(self.weight_shapes(*shapes)["kernel"])

    def _output_shape(self, shape: Shape, channels: int) -> Shape:
        if len(self.fill) not in (0, shape[2]):
            raise ValueError(f"it fills {len(self.fill)} channels' padding, but reads {shape[2]}")
        return self.window.output_shape(shape, channels)

    def _weight_shapes(self, shape: Shape, last: int) -> WeightShapes:
        kernel = {"kernel": (*self.window.size, shape[2], last)}
        return kernel | ({"bias": self.output_shape(shape)[2:]} if self.bias else {})


class Conv(Convolution):
    kind: Literal["conv"] = "conv"
    channels: PositiveInt

    def output_shape(self, *shapes: Shape) -> Shape:
        return self._output_shape(shapes[0], self.channels)

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return self._weight_shapes(shapes[0], self.channels)

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        seen = KernelInputs(self.window.views(inputs[0], self.fill or 0))
        return Observation(self.forward(w, *inputs), kernels={"": seen})

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        views = self.window.views(inputs[0], self.fill or 0)
        kernel = w["kernel"].reshape(-1, self.channels)
        sums = views.reshape(-1, len(kernel)) @ kernel
        return (sums + w.get("bias", 0)).reshape(*views.shape[:3], -1)


class DepthwiseConv(Convolution):
    """Output channel `c * multiplier + m` reads input channel `c` alone."""

    kind: Literal["depthwise"] = "depthwise"
    multiplier: PositiveInt = 1

    def output_shape(self, *shapes: Shape) -> Shape:
        return self._output_shape(shapes[0], shapes[0][2] * self.multiplier)

    def weight_shapes(self, *shapes: Shape) -> WeightShapes:
        return self._weight_shapes(shapes[0], self.multiplier)

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        views = self.window.views(inputs[0], self.fill or 0)
        sums = np.einsum("nhwijc,ijcm->nhwcm", views, w["kernel"])
        return sums.reshape(*sums.shape[:3], -1) + w.get("bias", 0)

    def observe(self, w: Arrays, *inputs: Floats) -> Observation:
        taps = np.moveaxis(self.window.views(inputs[0], self.fill or 0), 5, 3)
        seen = KernelInputs(taps, groups=taps.shape[3])
        return Observation(self.forward(w, *inputs), kernels={"": seen})
