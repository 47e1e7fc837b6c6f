"""Importing an int8 `.tflite` file, and proving each layer of the result against LiteRT."""

import struct
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.graph import IMAGE, Floats
from omniflex_edge.models.importers import pixels
from omniflex_edge.models.importers.pixels import PixelRange
from omniflex_edge.models.importing import Imported
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.support.errors import InputError
from omniflex_edge.tflite import foreign, lift, pixel_input, read
from omniflex_edge.tflite.ends import Ends

TOLERANCE_STEPS = 1
_QUANTIZED_DIMENSION_SLOT = 16


def import_tflite(path: Path, pixel_range: PixelRange | None = None) -> Imported:
    """Without a range, an input byte is the file's int8 input plus 128."""
    content = load(path)
    subgraph = read.read(content, str(path))
    lifted = lift.lift(subgraph, str(path))
    grid = lifted.input
    try:
        if pixel_range and not pixel_input.is_plain(grid, pixel_range):
            content = pixel_input.with_pixel_input(content, pixel_range)
            subgraph = read.read(content, str(path))
            lifted = lift.lift(subgraph, str(path))
        network = lifted.network
        spec = ModelSpec.imported(network.graph, foreign.printable(path.name), foreign.origin(path))
        _prove(lifted, _LayerProbe(content, subgraph))
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{path} cannot be imported: {foreign.reason(error)}") from None
    return Imported(
        Weights(spec, network.arrays, network.quantization),
        taken=pixel_range or pixel_input.span(grid),
        stated=pixels.range_around(grid, spec.input_shape),
        proof="each layer matches LiteRT's to one step",
        grid=grid,
        tflite=content,
    )


def load(path: Path) -> bytes:
    """The file's bytes, with one fault of old converters mended so that LiteRT accepts them.

    Those gave a depthwise layer's bias the quantized axis of its kernel, which a bias lacks.
    """
    content = bytearray(read.content_of(path))
    for tensor in read.read(bytes(content), str(path)).tensors:
        if len(tensor.shape) == 1 and len(tensor.scales) and tensor.quantized_axis:
            stored = schema.Model.GetRootAs(content).Subgraphs(0).Tensors(tensor.index)
            table = stored.Quantization()._tab
            struct.pack_into("<i", content, table.Pos + table.Offset(_QUANTIZED_DIMENSION_SLOT), 0)
    return bytes(content)


class _LayerProbe(TfliteSession):
    def __init__(self, content: bytes, subgraph: read.Subgraph) -> None:
        super().__init__(content, keep_activations=True)
        self._ends, self._tensors = Ends.of(self._interpreter), subgraph.tensors

    def show(self, image: Floats) -> None:
        self._interpreter.set_tensor(self._ends.input.index, self._ends.feed(image))
        self._interpreter.invoke()

    def integers(self, index: int) -> np.ndarray:
        """A tensor for the image last shown, as int8 would hold it."""
        stored = self._interpreter.get_tensor(index).astype(np.int64)
        return stored - 128 * (self._tensors[index].dtype == "uint8")


def _prove(lifted: lift.Lifted, probe: _LayerProbe) -> None:
    """Each layer reads LiteRT's own values, so that rounding cannot build up and hide a fault."""
    network = lifted.network
    assert network.quantization
    for image in pixels.probes(network.graph.input_shape):
        values = {IMAGE: np.round(image[None].astype(np.float64) * 255) / 255}
        probe.show(values[IMAGE])
        for node in network.graph.nodes:
            grid = network.quantization.grids[node.name]
            inputs = (values[name] for name in node.inputs)
            ours = theirs = grid.round(node.op.forward(network.weights_of(node), *inputs))
            if node.name in lifted.tensors:
                theirs = probe.integers(lifted.tensors[node.name]).reshape(ours.shape)
            if (steps := np.abs(ours - theirs).max()) > TOLERANCE_STEPS:
                raise InputError(
                    f"its tensor {lifted.tensors[node.name]}, as it was read, differs from "
                    f"LiteRT's by {steps} steps of int8"
                )
            values[node.name] = (theirs.astype(np.float64) - grid.zero_point) * grid.scale
