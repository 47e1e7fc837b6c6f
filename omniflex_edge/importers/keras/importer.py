"""A Keras file as a network, once it has given the same outputs as Keras."""

from pathlib import Path

import numpy as np

from omniflex_edge.graph import IMAGE, Shape, passes
from omniflex_edge.importers import refusals
from omniflex_edge.importers.keras import file, layers
from omniflex_edge.importers.keras.layers import KerasModel, LayerCall
from omniflex_edge.importers.keras.translate import KerasTranslation
from omniflex_edge.importers.pixels import PixelRange
from omniflex_edge.importers.source import Source, ends_of, input_names, probes, prove
from omniflex_edge.support.errors import InputError

_OUR_MODELS = ("omnivig", "flexivit", "hybrid", "imported")
_ARITHMETIC = {"Add": np.add, "Subtract": np.subtract, "Multiply": np.multiply}
_ARITHMETIC["TrueDivide"] = np.divide


def read(path: Path) -> Source:
    stored = file.read(path)
    with refusals.refusing(path):
        model = layers.parse(stored)
        shapes, pinned = _input_shapes(model)
        names = input_names(len(shapes))
        translation = KerasTranslation(dict(zip(names, shapes, strict=True)))
        values = translation.run(
            model.calls,
            [translation.pin(x, pinned) if pinned else translation.enter(x) for x in names],
        )
        outputs = [values[call] for call in model.outputs]
        network = passes.simplify(translation.network(outputs))

        from omniflex_edge.importers.keras import oracle

        stated = stated_range(model) if len(names) == 1 else None
        inputs = [probes(shape[1:], stated or (0, 1), seed) for seed, shape in enumerate(shapes)]
        if stored.version >= (3,):
            theirs = oracle.load_and_run(stored, inputs)
        else:
            replayed = oracle.replay(model.calls, inputs)
            theirs = [replayed[call] for call in model.outputs]
        output_names = (call.layer.name for call in model.outputs)
        return Source(
            "keras",
            network,
            ends_of(
                zip(model.inputs, shapes, strict=True),
                zip(output_names, map(translation.shape, outputs), strict=True),
            ),
            proof=prove(passes.fold(network), inputs, theirs, "Keras"),
            pixel_range=stated,
            dropout=max(call.layer.settings.get("rate", 0) for call in model.calls),
        )


def stated_range(model: KerasModel) -> PixelRange | None:
    """What the file's first layers show that it takes, if they show it."""
    line = np.array([0.0, 1.0])  # about what those layers make of 0 and 1
    for call in model.preprocessing:
        kind, settings, weights = call.layer.kind, call.layer.settings, call.layer.weights
        constants = [np.mean(a) for a in call.arguments if not isinstance(a, LayerCall)]
        if kind == "Rescaling":
            line = line * np.mean(settings["scale"]) + np.mean(settings["offset"])
        elif kind == "Normalization":
            mean, variance = weights[:2] or (settings["mean"], settings["variance"])
            line = (line - np.mean(mean)) / np.sqrt(np.mean(variance))
        elif kind in _ARITHMETIC and constants:
            line = _ARITHMETIC[kind](line, constants[0])
    gain, entry = abs(line[1] - line[0]), model.root.children[0].entry["config"]
    if gain <= 1 / 16 or entry.get("dtype") == "uint8":
        return 0, 255
    centres = gain > 1.5 and 0.1 < -line[0] / gain < 0.9
    is_ours = model.root.name in _OUR_MODELS and entry.get("name") == IMAGE
    return (0, 1) if centres or is_ours else None


def _input_shapes(model: KerasModel) -> tuple[list[Shape], Shape | None]:
    """What the model is given, and the picture that a first Reshape makes of a lone input."""
    given = list(model.inputs.values())
    leading = [call.layer for call in model.preprocessing] if len(given) == 1 else []
    for layer in leading:
        if layer.kind == "Resizing" and len(given[0]) == 3:
            height, width = layer.settings["height"], layer.settings["width"]
            rows, columns = given[0][0] or height, given[0][1] or width
            if layer.settings.get("crop_to_aspect_ratio") and rows * width != columns * height:
                raise InputError(f"its RandomCrop cuts the edges off a {rows}x{columns} picture")
            given = [(height, width, given[0][2])]
    if unfixed := [shape for shape in given if None in shape]:
        raise InputError(f"its input has the shape {unfixed[0]}: save it with a fixed size")
    shapes = [(1, *(int(length or 0) for length in shape)) for shape in given]
    for layer in leading if len(given[0]) < 3 else ():
        if len(target := layer.settings.get("target_shape", ())) == 3:
            return shapes, np.broadcast_to(0, shapes[0]).reshape(target).shape
    return shapes, None
