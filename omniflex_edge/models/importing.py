"""Importing the classifier in a Keras file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omniflex_edge.graph import Floats, Grid, Shape, softmax
from omniflex_edge.models.architecture import recognize
from omniflex_edge.models.importers import keras_file, layers, pixels
from omniflex_edge.models.importers.layers import KerasModel
from omniflex_edge.models.importers.pixels import PixelRange
from omniflex_edge.models.importers.translate import Translation
from omniflex_edge.models.spec import MAX_INPUT_CHANNELS, MAX_SIDE, ModelSpec
from omniflex_edge.models.weights import Weights
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.tflite import foreign

TOLERANCE = 1e-3


@dataclass(frozen=True)
class Imported:
    weights: Weights
    taken: PixelRange
    """What the file's own input gets for a black and a white pixel."""
    stated: PixelRange | None
    """The range that the file itself points to."""
    proof: str
    grid: Grid | None = None
    """Of an int8 file's own input."""
    tflite: bytes | None = None


def import_weights(path: Path, pixel_range: PixelRange | None = None) -> Weights:
    return import_keras(path, pixel_range).weights


def import_keras(path: Path, pixel_range: PixelRange | None = None) -> Imported:
    """The classifier in a `.keras` or `.h5` file, once it has given the same outputs as Keras."""
    file = keras_file.read(path)
    with refusing(path):
        model = parse(file)
        shape, view = _input(model)
        stated = pixels.stated_range(model)
        chosen = pixel_range or stated or (0, 1)
        translation = Translation(shape, view, chosen)
        translation.run(model.calls)
        if len(view) == 1 and view[0] == shape[1]:
            raise InputError(f"its input has the shape {view}, which is not that of an image")
        output = translation.values[model.calls[-1]]
        network = translation.network(translation.logits(output))
        spec = ModelSpec.imported(network.graph, foreign.printable(path.name), foreign.origin(path))
        images = pixels.probes(shape)
        dropouts = (call.layer.settings.get("rate", 0) for call in model.calls)
        weights = recognize(network, max(dropouts), images) or Weights(spec, network.arrays)

        from omniflex_edge.models.importers import oracle

        inputs = pixels.in_range(images, chosen).reshape(-1, *view)
        if file.version >= (3,):
            theirs = oracle.load_and_run(file, inputs)
        else:
            theirs = oracle.replay(model.calls, inputs)
        difference = _difference(weights.folded.logits(images), theirs, output.pending)
        check_difference(difference)
    if weights.spec.model != "imported":
        stated = stated or (0, 1)  # as the paper trains its models
    return Imported(weights, chosen, stated, f"its outputs match Keras's to {difference:.0e}")


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Make whatever a file's content causes an `InputError` that names the file."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (UnavailableError, OSError, MemoryError):
        raise
    except InputError as error:
        raise InputError(f"{path} cannot be imported: {error}") from None
    except ValueError as error:
        raise InputError(f"{path} cannot be imported: {foreign.reason(error)}") from error
    except Exception as error:  # JSON of another form than Keras writes fails in many ways.
        cause = f"{type(error).__name__}: {foreign.reason(error)}"
        raise InputError(f"{path} is not a model as Keras saves one ({cause})") from error


def check_difference(difference: float) -> None:
    if not difference <= TOLERANCE:
        raise InputError(f"as it was read, its outputs differ from Keras's by {difference:.2g}")


def parse(file: keras_file.KerasFile) -> KerasModel:
    if file.config is None:
        raise InputError("it holds weights without their layers: save the model with model.save()")
    return layers.parse(file)


def _input(model: KerasModel) -> tuple[Shape, tuple[int, ...]]:
    """The image's shape, and the shape in which the model takes it."""
    view, leading = model.input_shape, [call.layer for call in model.preprocessing]
    for layer in leading:
        if layer.kind == "Resizing" and len(view) == 3:
            height, width = layer.settings["height"], layer.settings["width"]
            rows, columns = view[0] or height, view[1] or width
            if layer.settings.get("crop_to_aspect_ratio") and rows * width != columns * height:
                raise InputError(f"its RandomCrop cuts the edges off a {rows}x{columns} picture")
            view = height, width, view[2]
    if None in view:
        raise InputError(f"its input has the shape {view}: save it with a fixed size of picture")
    lengths = tuple(int(length or 0) for length in view)
    foreign.within(math.prod(lengths), MAX_SIDE**2 * MAX_INPUT_CHANNELS, "values in its input")
    image = np.broadcast_to(0, lengths)
    for layer in leading:
        if image.ndim != 3 and layer.kind == "Reshape":
            image = image.reshape(layer.settings["target_shape"])
    if image.ndim > 3:
        raise InputError(f"its input has the shape {view}, which is not that of an image")
    rows, columns, channels = np.atleast_3d(image).shape
    return (rows, columns, channels), lengths


def _difference(logits: Floats, theirs: Floats, ending: str) -> float:
    """Probabilities are compared as logarithms, since confident ones would hide a difference."""
    theirs = theirs.reshape(len(logits), -1)
    ours = softmax(logits) if ending else logits
    pair = np.array([ours[:, -theirs.shape[1] :], theirs])
    ours, theirs = np.log(np.maximum(pair, 1e-20)) if ending else pair
    # Rounding errors grow with the largest logit, and reach the others through the softmax.
    return float((np.abs(ours - theirs).max(1) / (1 + np.abs(logits).max(1))).max())
