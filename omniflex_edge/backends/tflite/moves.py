"""Gathers and transposes, in the plainest builtin operators that can do them."""

import numpy as np

from omniflex_edge.backends.tflite.operators import Operators
from omniflex_edge.backends.tflite.write import TensorHandle
from omniflex_edge.graph import ops


def transpose(add: Operators, op: ops.Transpose, x: TensorHandle) -> TensorHandle:
    shape = [op.split[axis] for axis in op.order]
    return add.apply("TRANSPOSE", [add.view(x, op.split), op.order], shape, x.quant)


def gather(add: Operators, op: ops.Gather, x: TensorHandle) -> TensorHandle:
    lines = [np.array(index or range(n)) for index, n in zip(op.indices, x.shape[1:], strict=True)]
    size = len(lines[0]), len(lines[1])
    nearest = (np.arange(new) * old // new for new, old in zip(size, x.shape[1:], strict=False))
    if size[0] > x.shape[1] and all(map(np.array_equal, lines, nearest)):
        x = add.apply("RESIZE_NEAREST_NEIGHBOR", [x, size], (1, *size, x.shape[3]), x.quant)
        lines[:2] = map(np.arange, size)
    for axis, line in enumerate(lines, 1):
        shape = (*x.shape[:axis], len(line), *x.shape[axis + 1 :])
        step = int(line[1] - line[0]) if len(line) > 1 else 1
        if np.array_equal(line, range(x.shape[axis])):
            continue
        if step > 0 and (np.diff(line) == step).all():
            begin, end, strides = [0] * 4, list(x.shape), [1] * 4
            begin[axis], end[axis], strides[axis] = int(line[0]), int(line[-1]) + 1, step
            x = add.apply("STRIDED_SLICE", [x, *map(tuple, (begin, end, strides))], shape, x.quant)
        elif x.quant.bits == 8:
            x = add.apply("GATHER", [x, tuple(line.tolist())], shape, x.quant, axis=axis)
        else:  # TFLite Micro gathers only bytes.
            runs = np.split(line, np.flatnonzero(np.diff(line) != 1) + 1)
            parts = [[run.tolist() if a == axis else None for a in (1, 2, 3)] for run in runs]
            x = add.concatenate([gather(add, ops.Gather(indices=p), x) for p in parts], axis=axis)
    return x
