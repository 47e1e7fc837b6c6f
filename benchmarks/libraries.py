"""What the benchmarks of the C back end share."""

from pathlib import Path

import numpy as np

from omniflex_edge.backends.c.program import Interface
from omniflex_edge.backends.c.quantizer import quantize
from omniflex_edge.datasets import Preprocessing
from omniflex_edge.firmware.generate import write_library
from omniflex_edge.firmware.library import Library, LibraryInfo
from omniflex_edge.graph import Network
from omniflex_edge.graph.signature import Signature, TensorSpec
from omniflex_edge.quantize.calibration import calibrate_on_pictures
from omniflex_edge.tasks import Classify, Raw


def write_classifier(folded: Network, folder: Path, images: np.ndarray | None = None) -> np.ndarray:
    """Returns an image of noise. Without `images`, a float network is calibrated on noise too."""
    shape = folded.graph.input_shape
    noise = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)
    images = noise / 255 if images is None else images
    program = quantize(folded if folded.quantization else calibrate_on_pictures(folded, images))
    names = tuple(map(str, range(*program.graph.output_sizes)))
    task = Classify(class_names=names, preprocessing=Preprocessing.for_shape(shape))
    write_library(Library(program, LibraryInfo(name="model", task=task)), folder, noise[:1])
    return noise[:1]


def write_detector_network(folded: Network, folder: Path) -> np.ndarray:
    """The same for a detector's maps, without the code that turns them into objects."""
    graph = folded.graph
    noise = np.random.default_rng(0).integers(0, 256, (4, *graph.input_shape), np.uint8)
    program = quantize(calibrate_on_pictures(folded, noise / 255), Interface("int8", "int8"))
    inputs, outputs = (
        [TensorSpec(name=name, shape=(1, *graph.shapes[name])) for name in names]
        for names in (graph.inputs, graph.outputs)
    )
    task = Raw(
        ends=Signature(inputs=inputs, outputs=outputs), input_ranges=((0, 1),), preprocessing=None
    )
    write_library(Library(program, LibraryInfo(name="model", task=task)), folder, noise[:1])
    return noise[:1]
