"""How each kernel path lays a model out in flash and in the workspace.

The opening comment of each file in `templates/kernels/` describes the same layouts from C's side.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from omniflex_edge.ccode.model import Integers
from omniflex_edge.models.spec import Conv, ModelSpec, Shape

KernelPath = Literal["portable", "dsp", "helium"]
PATHS: tuple[KernelPath, ...] = get_args(KernelPath)

LANES = 4
_POOLING = Conv(channels=1, kernel=3, stride=1)


class Layer(NamedTuple):
    """The numbers in C's `layer_t`, in its order."""

    depth: int
    ring_offset: int
    ring_inverse: int
    ring_rows: int
    rows: int
    columns: int
    pitch: int
    kernel: int
    stride: int
    pad_top: int
    pad_left: int

    @property
    def ring_end(self) -> int:
        return self.ring_offset + self.ring_rows * self.columns * self.pitch


@dataclass(frozen=True)
class Layout:
    spec: ModelSpec
    path: KernelPath

    def padded(self, count: int) -> int:
        return round_up(count, 16 if self.path == "helium" else 4)

    def walked(self, depth: int) -> int:
        """The terms that a product of this depth takes, padding included."""
        if self.path == "dsp":  # in pairs, in the order 0 2 1 3
            return depth // 4 * 4 + 2 * min(depth % 4, 2)
        return self.padded(depth)

    def blends(self, depth: int) -> bool:
        """`BLENDED` in dsp.c."""
        return self.path == "dsp" and 16 < depth <= 512

    @property
    def pitch(self) -> int:
        return self.padded(self.spec.width)

    @property
    def token_slots(self) -> int:
        return self.padded(self.spec.tokens)

    @cached_property
    def layers(self) -> list[Layer]:
        spec, shapes = self.spec, self.spec.shapes
        layers: list[Layer] = []
        for index, conv in enumerate(spec.stem):
            (height, width, inputs), shape = shapes[index : index + 2]
            if index + 1 < len(spec.stem):
                ring_rows = _ring_rows(shape, spec.stem[index + 1], LANES)
            else:
                ring_rows = _ring_rows(shape, _POOLING, shape[1])
            layers.append(
                Layer(
                    depth=conv.kernel**2 * (self.padded(inputs) if index else inputs),
                    ring_offset=layers[-1].ring_end if index else 0,
                    ring_inverse=-(-(2**16) // ring_rows),
                    ring_rows=ring_rows,
                    rows=shape[0],
                    columns=shape[1],
                    pitch=self.padded(conv.channels),
                    kernel=conv.kernel,
                    stride=conv.stride,
                    pad_top=conv.padding(height)[0],
                    pad_left=conv.padding(width)[0],
                )
            )
        return layers

    @property
    def constants(self) -> dict[str, int]:
        """The sizes from which C declares `workspace_t`."""
        return {
            "TOKEN_PITCH": self.pitch,
            "TOKEN_SLOTS": self.token_slots,
            "WIDEST_PITCH": max(layer.pitch for layer in self.layers),
            "DEEPEST": self.padded(max(layer.depth for layer in self.layers)),
            "PATCH_BYTES": self.padded(self.layers[0].depth),
            "RING_BYTES": self.layers[-1].ring_end,
            "STORE_BYTES": self.token_slots * self.pitch * (2 if self.path == "helium" else 1),
        }

    @property
    def workspace_bytes(self) -> int:
        """`sizeof(workspace_t)`. The library does not compile if the two differ."""
        spec, sizes = self.spec, self.constants
        narrow, wide = {"portable": (16, 16), "dsp": (8, 8), "helium": (4, 8)}[self.path]
        parts = 2 * spec.has_graph + spec.has_attention
        lasting = 16 * sizes["WIDEST_PITCH"] + 4 * parts * self.pitch
        stem = narrow * sizes["DEEPEST"] + sizes["PATCH_BYTES"] + sizes["RING_BYTES"]
        if not spec.has_attention:
            return lasting + stem
        attention = 16 * self.token_slots + (spec.heads * wide + 2 * LANES) * self.pitch
        return lasting + max(stem, attention) + sizes["STORE_BYTES"]

    def pad(self, array: Integers, *axes: int) -> Integers:
        """`array` with zeros added to these axes, up to this path's multiple."""
        widths = [(0, 0)] * array.ndim
        for axis in axes:
            widths[axis] = (0, self.padded(array.shape[axis]) - array.shape[axis])
        return np.pad(array, widths)

    def pack(self, weights: Integers, *, wide: bool = False) -> Integers:
        """An int8 (depth, rows) matrix as the bytes that `multiply` or `multiply_wide` reads."""
        matrix = self.pad(weights.T, 0, 1).astype(np.int16)
        rows = len(matrix)
        if self.path == "portable":
            packed = matrix + 128
        elif self.path == "dsp":
            if self.blends(len(weights)) and not wide:
                matrix[1::2] -= matrix[::2] < 0  # the even row borrows, as an int16's low byte
            pairs = self.walked(len(weights)) // 2
            tiles = matrix.reshape(rows // 2, 2, -1, 2, 2).transpose(0, 2, 4, 3, 1)
            packed = tiles.reshape(rows // 2, -1, 4)[:, :pairs]
        else:
            packed = matrix.reshape(rows // 2, 2, -1, 8 if wide else 16).transpose(0, 2, 1, 3)
        return packed.astype(np.uint8).ravel()


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _ring_rows(shape: Shape, reader: Conv, at_once: int) -> int:
    """Rows of a map to keep for a reader that takes `at_once` positions at a time."""
    height, width, _ = shape
    rows, columns, _ = reader.output_shape(shape)
    first = np.arange(0, rows * columns, at_once)
    last = np.minimum(first + at_once, rows * columns) - 1
    pad = reader.padding(height)[0]
    oldest = np.maximum(first // columns * reader.stride - pad, 0)
    needed = np.minimum(last // columns * reader.stride - pad + reader.kernel, height)
    written = -(-needed * width // LANES) * LANES
    kept = -(-int((written - oldest * width).max()) // width)
    # Four positions are written side by side, so they must never straddle the ring's end.
    return round_up(kept, LANES // int(np.gcd(width, LANES)))
