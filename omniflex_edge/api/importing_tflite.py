"""Importing an int8 `.tflite` file, and proving each layer of the result against LiteRT."""

import struct
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from omniflex_edge.graph import IMAGE, Floats, Grid
from omniflex_edge.models.importers import pixels
from omniflex_edge.models.importers.pixels import PixelRange
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.runtimes.tflite import TfliteSession
from omniflex_edge.support import files
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.tflite import foreign, lift, read
from omniflex_edge.tflite.ends import Ends

TOLERANCE_STEPS = 1
_RANGE_STEPS = 3
_QUANTIZED_DIMENSION_SLOT = 16


def import_tflite(path: Path, pixel_range: PixelRange | None = None) -> Weights:
    content = load(path)
    subgraph = read.read(content, str(path))
    lifted = lift.lift(subgraph, str(path))
    network = lifted.network
    try:
        spec = ModelSpec.imported(network.graph, foreign.printable(path.name), foreign.origin(path))
        _prove(lifted, _LayerProbe(content, subgraph))
    except (InputError, RuntimeError) as error:
        raise InputError(f"{path} cannot be imported: {foreign.reason(error)}") from None
    _describe_input(path, lifted.input, pixel_range)
    log.info(f"Imported a classifier from {path}; each layer matches LiteRT's to one step.")
    return Weights(spec, network.arrays, network.quantization)


def load(path: Path) -> bytes:
    """The file's bytes, with one fault of old converters mended so that LiteRT accepts them.

    Those gave a depthwise layer's bias the quantized axis of its kernel, which a bias lacks.
    """
    content = bytearray(files.read_bytes(path, read.MAX_FILE_BYTES))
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


def _describe_input(path: Path, grid: Grid, stated: PixelRange | None) -> None:
    """An input byte is always the file's int8 input plus 128, so a range can only be checked."""
    span = (-128 - grid.zero_point) * grid.scale, (127 - grid.zero_point) * grid.scale

    def suits(pixel_range: PixelRange) -> bool:
        return bool(np.abs(np.subtract(pixel_range, span)).max() <= _RANGE_STEPS * grid.scale)

    meaning = f"{path} takes the input bytes 0 and 255 for {span[0]:.4g} and {span[1]:.4g}"
    cure = f"give the byte round(x / {grid.scale:.7g}) + {grid.zero_point + 128} for the value x"
    if stated and not suits(stated):
        raise InputError(
            f"{meaning}, not for {pixels.text(stated)}, and an int8 file's input cannot be "
            f"changed. Leave out --pixel-range, and in firmware {cure}"
        )
    if not stated and not any(map(suits, pixels.USUAL)):
        log.warning(f"Warning: {meaning}. If those are not black and white, {cure}.")
