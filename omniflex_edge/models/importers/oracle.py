"""Running a file's model in Keras, to prove an import. Keras is told only of known layers."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.models import stock
from omniflex_edge.models.framework import keras
from omniflex_edge.models.importers import vocabulary
from omniflex_edge.models.importers.keras_file import KerasFile
from omniflex_edge.models.importers.layers import KerasLayer, LayerCall

_FUNCTIONS = {"Add": np.add, "Subtract": np.subtract, "Multiply": np.multiply}
_FUNCTIONS["TrueDivide"] = np.true_divide


def load_and_run(file: KerasFile, root: KerasLayer, inputs: Floats) -> Floats:
    """For a Keras 3 file. Keras itself wires the layers and finds their weights."""
    model = keras.saving.deserialize_keras_object(_cleaned(root), safe_mode=True)
    if not model.built:
        model.build((None, *inputs.shape[1:]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stored.weights.h5" if file.listed is None else "stored.h5")
        path.write_bytes(file.hdf5)
        model.load_weights(path)
    outputs = keras.tree.flatten(model(inputs, training=False))
    return np.asarray(outputs[0])


def replay(calls: list[LayerCall], inputs: Floats) -> Floats:
    """Keras 3 cannot load many files of Keras 2, so it is given their layers one at a time."""
    values = {calls[0]: inputs}
    for call in calls[1:]:
        kind, weights = call.layer.kind, call.layer.weights
        first, *others = (values[a] if isinstance(a, LayerCall) else a for a in call.arguments)
        if kind in _FUNCTIONS:
            for other in others:
                first = _FUNCTIONS[kind](first, other)
            values[call] = first
            continue
        known = stock.PositionBias if kind == "PositionBias" else getattr(keras.layers, kind)
        layer = known(**call.layer.settings)
        arguments = [[first, *others]] if kind == "Concatenate" else [first, *others]
        if weights:
            layer(*keras.tree.map_structure(lambda a: keras.KerasTensor(a.shape), arguments))
            layer.set_weights(weights)
            if kind == "Normalization":
                layer.finalize_state()
        values[call] = np.asarray(layer(*arguments))
    return values[calls[-1]]


def _cleaned(layer: KerasLayer) -> dict[str, Any]:
    """A layer's entry with nothing in it that would make Keras import or call other code."""
    stored, config = layer.entry["config"], {"name": layer.name, **layer.settings}
    config["trainable"] = bool(stored.get("trainable", True))
    entry: dict[str, Any] = {"module": "keras.layers", "class_name": layer.kind, "name": layer.name}
    nodes = layer.entry.get("inbound_nodes", [])
    if layer.kind in vocabulary.MODELS:
        entry["module"] = "keras.src.models." + layer.kind.lower()
        config["layers"] = [_cleaned(child) for child in layer.children]
        config |= {key: stored[key] for key in ("input_layers", "output_layers") if key in stored}
    elif layer.kind == "InputLayer":
        config["batch_shape"] = [None, *vocabulary.plain(stored["batch_shape"])[1:]]
    elif layer.kind == "PositionBias":
        entry |= {"module": stock.__name__, "registered_name": "omniflex_edge>PositionBias"}
    elif layer.kind in _FUNCTIONS and len(nodes[0]["args"]) == 2:
        entry["module"], config = "keras.src.ops.numpy", {"name": layer.name}
    return entry | {"config": config, "inbound_nodes": _only_tensors(nodes)}


def _only_tensors(value: Any) -> Any:
    match value:
        case {
            "class_name": "__keras_tensor__",
            "config": {"keras_history": history, "shape": shape},
        }:
            config = {"keras_history": vocabulary.plain(history), "shape": vocabulary.plain(shape)}
            return {"class_name": "__keras_tensor__", "config": config | {"dtype": "float32"}}
        case {"class_name": _}:
            config = {"value": vocabulary.plain(value), "dtype": "float32"}
            return {"class_name": "__numpy__", "config": config}
        case {"args": arguments, "kwargs": named}:
            kept = {key: _only_tensors(v) for key, v in named.items() if isinstance(v, dict)}
            return {"args": _only_tensors(arguments), "kwargs": kept}
        case list():
            return [_only_tensors(item) for item in value]
    return vocabulary.plain(value)
