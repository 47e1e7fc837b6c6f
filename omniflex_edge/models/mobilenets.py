"""Keras's MobileNet and MobileNetV2: their layers, which need no TensorFlow, and their files."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from omniflex_edge.graph import Floats, Graph, Shape, Window, ops
from omniflex_edge.graph.builder import Builder
from omniflex_edge.importers.keras.file import KerasFile

SITE = "https://storage.googleapis.com/tensorflow/keras-applications"

# Of each block at full width: its output channels, and its stride.
_V1 = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
_V1 += [(1024, 2), (1024, 1)]
_V2 = [(16, 1), (24, 2), (24, 1), (32, 2), (32, 1), (32, 1), (64, 2), *[(64, 1)] * 3]
_V2 += [*[(96, 1)] * 3, (160, 2), (160, 1), (160, 1), (320, 1)]


@dataclass(frozen=True)
class MobileNet:
    version: int
    width: float

    def __str__(self) -> str:
        return f"mobilenet-v{self.version}-{self.width}"

    @property
    def file_name(self) -> str:
        """Keras's name for the weights that were trained on the smallest pictures."""
        if self.version == 1:
            return f"mobilenet_{str(self.width * 10).replace('.', '_')}_128_tf_no_top.h5"
        return f"mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{self.width}_96_no_top.h5"

    @property
    def url(self) -> str:
        return f"{SITE}/{'mobilenet' if self.version == 1 else 'mobilenet_v2'}/{self.file_name}"

    def layers(self, input_shape: Shape) -> tuple[Graph, dict[int, str]]:
        """The graph, and the node that ends each block. Blocks have Keras's numbers."""
        builder, ends = Builder(input_shape), {}
        builder.add("pixels", ops.Scale(gain=(2.0,), offset=(-1.0,)))
        _layer(builder, "entry", self._channels(32), 3, 2)
        if self.version == 1:
            for block, (channels, stride) in enumerate(_V1, 1):
                _layer(builder, f"block{block}_depthwise", None, 3, stride)
                ends[block] = _layer(builder, f"block{block}_pointwise", self._channels(channels))
            return builder.graph(), ends
        for block, (channels, stride) in enumerate(_V2):
            source, shape, name = builder.last, builder.shape, f"block{block}"
            if block:
                _layer(builder, f"{name}_expand", 6 * shape[2])
            _layer(builder, f"{name}_depthwise", None, 3, stride)
            _layer(builder, f"{name}_project", self._channels(channels), activation="linear")
            if stride == 1 and builder.shape == shape:
                builder.add(f"{name}_add", ops.Add(), source, builder.last)
            ends[block] = builder.last
        ends[17] = _layer(builder, "block17_pointwise", 1280)
        return builder.graph(), ends

    def suits(self, file: KerasFile) -> bool:
        """Whether a file of weights has this network's shapes."""
        graph, _ = self.layers((96, 96, 3))
        shapes = [array.shape for array in file.arrays.values()]
        return sorted(shapes) == sorted(graph.weight_shapes.values())

    def load(self, file: KerasFile) -> dict[str, Floats]:
        """The weights as `keras.applications` reads them, for colour pictures."""
        from omniflex_edge.backends.tensorflow.framework import keras

        build = (
            keras.applications.MobileNet if self.version == 1 else keras.applications.MobileNetV2
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "stored.h5" if file.listed else "stored.weights.h5")
            path.write_bytes(file.hdf5)
            model = build((96, 96, 3), self.width, include_top=False, weights=str(path))
        graph, _ = self.layers((96, 96, 3))
        found = [array for layer in model.layers for array in layer.get_weights()]
        return dict(zip(graph.weight_shapes, found, strict=True))

    def _channels(self, full: int) -> int:
        wanted = int(full * self.width)
        if self.version == 1:
            return wanted
        # The nearest multiple of 8, unless that would lose more than a tenth.
        nearest = max((wanted + 4) // 8 * 8, 8)
        return nearest + 8 * (nearest < 0.9 * wanted)


def _layer(
    builder: Builder,
    name: str,
    channels: int | None,
    size: int = 1,
    stride: int = 1,
    activation: ops.Activation = "relu6",
) -> str:
    """A convolution, depthwise if it has no `channels`, with its batch normalization."""
    window = Window.same(builder.shape, (size, size), (stride, stride))
    if channels:
        builder.add(name, ops.Conv(channels=channels, window=window, bias=False))
    else:
        builder.add(name, ops.DepthwiseConv(window=window, bias=False))
    return builder.add(f"{name}_bn", ops.BatchNorm(activation=activation))
