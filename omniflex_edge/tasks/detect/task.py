"""The task of a network that gives a map of logits and a map of boxes."""

import math
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from omniflex_edge.backends.c.arithmetic import Integers
from omniflex_edge.backends.c.program import Interface, Program
from omniflex_edge.backends.c.text import templates
from omniflex_edge.datasets import Preprocessing, Split
from omniflex_edge.graph import Floats, Graph, Network
from omniflex_edge.graph.arrays import split
from omniflex_edge.graph.signature import Signature, TensorSpec
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.quantize import pictures
from omniflex_edge.quantize.calibration import Calibration, calibrate_on_pictures
from omniflex_edge.support.errors import InputError
from omniflex_edge.tasks.base import Call, Samples, Task
from omniflex_edge.tasks.detect import cells
from omniflex_edge.tasks.detect.cells import Objects
from omniflex_edge.tasks.detect.matching import Matches, match

CHECKED_OBJECTS = 32
"""How many the self-test and the emulator ask for. Their RAM and time are in every budget."""
_CHECKSUM_FACTOR = 33
_LESS_SURE = 0.1


class Detect(Task):
    INTERFACE = Interface("uint8", "int8")
    CALL = Call(
        "{name}_detect",
        "{name}_detect_checksums",
        "int32_t",
        "{NAME}_CHECKSUMS",
        "{name}_detect_above",
    )

    kind: Literal["detect"] = "detect"
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    grid: tuple[PositiveInt, PositiveInt]
    """The rows and columns of cells."""
    stride: PositiveInt
    """A cell's side, in input pixels."""
    threshold: float = Field(default=0.5, ge=0, le=1)
    """The least probability of an object that `model_detect` gives."""
    validation_images: int = 0
    """How many pictures chose it."""

    @classmethod
    def of(cls, spec: ModelSpec, names: tuple[str, ...], **calibration: float) -> "Detect":
        return cls(
            class_names=names,
            preprocessing=Preprocessing.for_shape(spec.input_shape),
            grid=spec.feature_shape[:2],
            stride=spec.stride,
            **calibration,
        )

    @property
    def ends(self) -> Signature:
        return Signature(
            inputs=[TensorSpec(name="image", shape=(1, *self.preprocessing.shape))],
            outputs=[
                TensorSpec(name="logits", shape=(1, *self.grid, len(self.class_names))),
                TensorSpec(name="boxes", shape=(1, *self.grid, 4)),
            ],
        )

    def served_ends(self, graph: Graph) -> Signature:
        return self.ends

    def objects(self, outputs: Floats) -> list[Objects]:
        """All the peaks of each picture, from its two maps end to end."""
        maps = split(outputs, [end.sample for end in self.ends.outputs])
        size = self.preprocessing.shape
        return [cells.decode(a, b, self.stride, size) for a, b in zip(*maps, strict=True)]

    def matches(self, outputs: Floats, pictures: Split) -> Matches:
        assert pictures.boxes is not None
        size, classes = self.preprocessing.shape, len(self.class_names)
        return Matches.of(self.objects(outputs), list(pictures.boxes), size, classes)

    def agreement(self, first: Floats, second: Floats) -> float:
        """The per cent of either's objects that the other has too, if a little less surely."""
        size, same = self.preprocessing.shape, []
        for pair in zip(self.objects(first), self.objects(second), strict=True):
            for ours, theirs in (pair, pair[::-1]):
                near = cells.above(theirs, self.threshold - _LESS_SURE)
                boxes = np.column_stack([near[:, cells.LABEL], cells.edges(near, size)])
                same += list(match(cells.above(ours, self.threshold), boxes, size) >= 0)
        return 100 * float(np.mean(same or [True]))

    def declarations(self, name: str) -> str:
        """The part of the header that TFLite Micro's shares."""
        template = templates(__package__).get_template("objects.h.j2")
        return template.render(task=self, name=name, NAME=name.upper())

    def calibrate(self, network: Network, inputs: Floats) -> Calibration:
        return calibrate_on_pictures(network, inputs)

    def made_up(self, network: Network, count: int) -> Samples:
        return pictures.exercising(network, count)

    @property
    def reserved_bytes(self) -> int:
        return -(-sum(end.size for end in self.ends.outputs) // 16) * 16

    def results(self, program: Program, inputs: np.ndarray) -> tuple[Integers, Integers]:
        maps = program.run(inputs)
        found = [each[:CHECKED_OBJECTS] for each in self.objects(program.decode(maps))]
        sums = [(_checksum(a), _checksum(b.ravel())) for a, b in zip(maps, found, strict=True)]
        return np.array(list(map(len, found))), np.array(sums, np.uint32).view(np.int32)

    def template_values(self, program: Program) -> dict[str, object]:
        sizes = [end.size for end in self.ends.outputs]
        if program.graph.output_sizes != sizes or program.graph.output_type != "int8":
            raise InputError("the library's outputs are not the maps that it describes")
        logits, boxes = (held.real(np.arange(-128, 128)) for held in program.outputs)
        return {
            "task": self,
            "shape": self.preprocessing.shape,
            "cells": math.prod(self.grid),
            "checked": CHECKED_OBJECTS,
            "factor": _CHECKSUM_FACTOR,
            "percents": cells.percent(logits),
            "shifts": cells.shift(boxes, self.stride),
            "sides": cells.side(boxes, self.stride),
        }


def _checksum(values: Integers) -> int:
    powers = np.cumprod(np.full(len(values), _CHECKSUM_FACTOR, np.uint32), dtype=np.uint32)
    return int((values[::-1].astype(np.uint32) * powers).sum(dtype=np.uint32))
