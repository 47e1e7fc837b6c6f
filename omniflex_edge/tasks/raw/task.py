"""The task of a network whose ends are given no meaning."""

from typing import Literal

import numpy as np

from omniflex_edge.backends.c.arithmetic import int32
from omniflex_edge.backends.c.program import Interface, Program
from omniflex_edge.graph import Floats, Graph, Network, Quantization
from omniflex_edge.graph.arrays import split
from omniflex_edge.graph.signature import Signature
from omniflex_edge.importers import pixels
from omniflex_edge.quantize import pictures
from omniflex_edge.quantize.calibration import (
    Calibration,
    calibrate,
    sample_count,
    unusual_pictures,
)
from omniflex_edge.support.errors import InputError
from omniflex_edge.tasks.base import Call, PixelMap, Samples, Task

Level = float | tuple[float, ...]


class Raw(Task):
    INTERFACE = Interface("int8", None)
    CALL = Call("{name}_run", "{name}_run_packed", "{name}_output", "{NAME}_OUTPUT_VALUES")

    kind: Literal["raw"] = "raw"
    ends: Signature
    input_ranges: tuple[tuple[float, float], ...]
    """What each input's integers cover."""
    pixel_range: tuple[Level, Level] | None = None
    """What it takes for black and for white, if its one input is a picture."""

    def served_ends(self, graph: Graph) -> Signature:
        return self.ends

    def from_pictures(self, images: Floats) -> Floats:
        assert self.pixel_range
        return pixels.to_values(images, self.pixel_range, self.ends.inputs[0])

    def calibrate(self, network: Network, inputs: Floats) -> Calibration:
        graph, inputs, unusual = network.graph, inputs[: sample_count(network.graph)], []
        if self.pixel_range and self.preprocessing:
            images = pixels.to_images(
                inputs, self.pixel_range, self.ends.inputs[0], self.preprocessing.shape
            )
            unusual = [self.from_pictures(unusual_pictures(images.clip(0, 1)))]
        held = {
            name: Quantization.covering(*ends)
            for name, ends in zip(graph.inputs, self.input_ranges, strict=True)
        }
        return calibrate(network, held, split(inputs, graph.inputs.values()), unusual)

    def made_up(self, network: Network, count: int) -> Samples:
        if self.pixel_range and self.preprocessing:
            return self.from_pictures(pictures.made_up(self.preprocessing.shape, count) / 255)
        parts = []
        for number, (shape, (low, high)) in enumerate(
            zip(network.graph.inputs.values(), self.input_ranges, strict=True)
        ):
            shares = np.roll(pictures.made_up(shape, count).reshape(count, -1) / 255, number, 0)
            parts.append(low + (high - low) * shares)
        return np.hstack(parts).astype(np.float32)

    def pixel_map(self, program: Program) -> PixelMap | None:
        if not (self.pixel_range and self.preprocessing):
            return None
        (held,), channels = program.inputs, self.preprocessing.shape[2]
        black, white = (np.broadcast_to(end, channels) / held.scale for end in self.pixel_range)
        gain, offset = (white - black) / 255, black + held.zero_point + 0.5
        if np.abs(255 * gain).max() + np.abs(offset).max() >= 2**14:
            raise InputError("that pixel range is far wider than what the model's input can hold")
        return PixelMap(
            int32(gain * 2**16), int32(offset * 2**16), self.ends.inputs[0].layout == "chw"
        )

    def template_values(self, program: Program) -> dict[str, object]:
        graph, ends = program.graph, self.ends
        sizes = [[end.size for end in each] for each in (ends.inputs, ends.outputs)]
        if sizes != [[np.prod(shape) for shape in graph.inputs.values()], graph.output_sizes]:
            raise InputError("the library's inputs and outputs are not those that it describes")
        sides = {
            "INPUT": zip(ends.inputs, program.inputs, strict=True),
            "OUTPUT": zip(ends.outputs, program.outputs, strict=True),
        }
        return {
            "sides": {side: list(pairs) for side, pairs in sides.items()},
            "input_sizes": sizes[0],
            "output_sizes": sizes[1],
            "output_type": graph.output_type,
            "preprocessing": self.preprocessing,
            "pixel_range": self.pixel_range and pixels.text(self.pixel_range),
        }
