"""The geometry of convolutions and pools, and which CMSIS-NN routine takes each."""

from typing import Literal

import numpy as np

from omniflex_edge.cortexm.cores import Isa
from omniflex_edge.tflite.read import Operator


def overhang(op: Operator, axis: int) -> int:
    """How far the windows reach past both ends of the input, in height (0) or width (1)."""
    options = op.options
    reach = (options.window[axis] - 1) * options.dilation[axis] + 1
    return (op.output.shape[1 + axis] - 1) * options.stride[axis] + reach - op.data.shape[1 + axis]


def padding(op: Operator, axis: int) -> int:
    """Padding before the first row or column."""
    return max(overhang(op, axis), 0) // 2


def taps_inside(op: Operator, axis: int) -> int:
    """Along one axis, the pairs of an output and a tap that fall on the input, not on padding."""
    stride = op.options.stride[axis]
    start = np.arange(op.options.window[axis]) * op.options.dilation[axis] - padding(op, axis)
    first = np.maximum(-(start // stride), 0)
    last = np.minimum(
        (op.data.shape[1 + axis] - 1 - start) // stride, op.output.shape[1 + axis] - 1
    )
    return int(np.maximum(last - first + 1, 0).sum())


def convolution_route(op: Operator, isa: Isa) -> Literal["pointwise", "row", "im2col"]:
    """The choice that arm_convolve_wrapper_s8 makes."""
    options = op.options
    if op.name == "CONV_2D" and op.data.depth != op.inputs[1].depth:
        return "im2col"
    if options.window == options.dilation == (1, 1):
        return "pointwise"
    if (
        isa == "helium"
        and op.data.shape[1] == options.window[0] == options.dilation[1] == 1
        and options.stride[1] * op.data.depth % 4 == 0
        and sum(padded_outputs(op)) <= op.output.shape[2]
    ):
        return "row"
    return "im2col"


def padded_outputs(op: Operator) -> tuple[int, int]:
    """The outputs of a one-row convolution that touch its left and its right padding."""
    left, stride = padding(op, 1), op.options.stride[1]
    right = left + max(overhang(op, 1), 0) % 2
    return -(-left // stride), -(-right // stride)


def runs_reversed(op: Operator) -> bool:
    """Whether a TRANSPOSE_CONV becomes a plain convolution, with its filter reversed."""
    return max(op.options.stride) <= 2 and op.data.depth > 16


def depthwise_route(
    op: Operator, isa: Isa
) -> Literal["convolution", "3x3", "im2col", "by_4", "generic"]:
    """The choice that arm_depthwise_conv_wrapper_s8 makes."""
    channels, outputs = op.data.depth, op.output.depth
    if isa == "helium" and channels == 1 < outputs:
        return "convolution"
    if op.data.shape[0] != 1 or op.options.dilation != (1, 1):
        return "generic"
    if channels != outputs:
        return "by_4" if channels and outputs // channels % 4 == 0 else "generic"
    if isa != "helium" and op.options.window == (3, 3):
        return "3x3"
    return "generic" if isa == "scalar" else "im2col"
