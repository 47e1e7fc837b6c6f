"""Running a file's model in Keras, to prove an import.

Keras gets each layer's settings as the file has them, never as the importer read them. Only what
would make it import or call other code is taken out.
"""

import inspect
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras, tf
from omniflex_edge.graph import Floats
from omniflex_edge.importers.keras import vocabulary
from omniflex_edge.importers.keras.file import KerasFile
from omniflex_edge.importers.keras.layers import SHAPE_KEYS, LayerCall

_FUNCTIONS = {
    **dict.fromkeys(("Add", "AddV2", "math.add", "__operators__.add", "nn.bias_add"), tf.add),
    **dict.fromkeys(("Subtract", "Sub", "math.subtract"), tf.subtract),
    **dict.fromkeys(("Multiply", "Mul", "math.multiply"), tf.multiply),
    **dict.fromkeys(("TrueDivide", "Divide", "RealDiv", "math.truediv", "math.divide"), tf.divide),
    **dict.fromkeys(("Relu", "nn.relu"), tf.nn.relu),
    **dict.fromkeys(("Relu6", "nn.relu6"), tf.nn.relu6),
    **dict.fromkeys(("Sigmoid", "math.sigmoid"), tf.sigmoid),
    **{"nn.softmax": tf.nn.softmax, "nn.silu": tf.nn.silu, "math.tanh": tf.tanh},
}
_RENAMED = {"Convolution2D": "Conv2D", "SyncBatchNormalization": "BatchNormalization"}
_RENAMED["BatchNormalizationV1"] = "BatchNormalization"
_ONLY_IN_KERAS_2 = {"groups", "data_format", "fused", "virtual_batch_size", "adjustment", "dynamic"}
_ONLY_IN_KERAS_2 |= {"query_shape", "key_shape", "value_shape", *SHAPE_KEYS}


def load_and_run(file: KerasFile, inputs: list[Floats]) -> list[Floats]:
    """For a Keras 3 file. Keras itself wires the layers and finds their weights."""
    entry = _safe(file.config)
    first = entry
    while "layers" in first["config"]:
        first["config"].pop("build_input_shape", None)
        first = first["config"]["layers"][0]
    if first["class_name"] == "InputLayer" and len(inputs) == 1:
        # A leading Resizing is given pictures of its size.
        first["config"]["batch_shape"] = [None, *inputs[0].shape[1:]]
    model = keras.saving.deserialize_keras_object(entry, safe_mode=True)
    if not model.built:
        model.build((None, *inputs[0].shape[1:]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stored.weights.h5" if file.listed is None else "stored.h5")
        path.write_bytes(file.hdf5)
        model.load_weights(path)
    given = keras.tree.pack_sequence_as(getattr(model, "_inputs_struct", inputs[0]), inputs)
    return [np.asarray(each) for each in keras.tree.flatten(model(given, training=False))]


def replay(calls: list[LayerCall], inputs: list[Floats]) -> dict[LayerCall, Floats]:
    """Keras 3 cannot load many files of Keras 2, so it is given their layers one at a time."""
    values = dict(zip(calls, inputs, strict=False))
    for call in calls[len(inputs) :]:
        arguments = [values[a] if isinstance(a, LayerCall) else a for a in call.arguments]
        values[call] = np.asarray(_run(call.layer.entry, call.layer.weights, arguments))
    return values


def _run(entry: dict[str, Any], weights: list[Floats], arguments: list[Any]) -> Any:
    kind, config = entry.get("class_name", "Identity"), entry.get("config", {})
    kind = config.get("function") or config.get("node_def", {}).get("op") or kind
    if config.get("activation") == "hard_sigmoid":  # Keras 3 changed its slope.
        linear = entry | {"config": config | {"activation": "linear"}}
        return np.clip(0.2 * _run(linear, weights, arguments) + 0.5, 0, 1)
    if kind in _FUNCTIONS:
        result = _FUNCTIONS[kind](*arguments[:2])
        return _run(entry, [], [result, *arguments[2:]]) if arguments[2:] else result
    if kind == "Identity" or kind.startswith("Random"):  # Keras 3 lacks some, and changed others.
        return arguments[0]
    known = _class(kind)
    taken = inspect.signature(known.__init__).parameters
    config = {k: v for k, v in _safe(config).items() if k in taken or k not in _ONLY_IN_KERAS_2}
    if known is keras.layers.BatchNormalization:
        config["axis"] = int(np.ravel(config["axis"]).item())  # Keras 2 stored a list of one.
    layer = keras.saving.deserialize_keras_object(_entry(known, config), safe_mode=True)
    arguments = [arguments] if len(arguments) > 1 and kind in vocabulary.MERGES else arguments
    if weights:
        layer(*keras.tree.map_structure(lambda a: keras.KerasTensor(a.shape), arguments))
        layer.set_weights(weights)
        if known is keras.layers.Normalization:
            layer.finalize_state()
    return layer(*arguments)


def _safe(value: Any) -> Any:
    """A piece of a file's JSON with no module named in it, and float32 for every float type."""
    match value:
        case {"class_name": "__keras_tensor__", "config": config}:
            return {"class_name": "__keras_tensor__", "config": config | {"dtype": "float32"}}
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__" as kind}:
            if kind == "__tuple__":
                return tuple(vocabulary.plain(value))
            is_index = str(value["config"]["dtype"]).startswith("int")
            config = {"value": vocabulary.plain(value), "dtype": "int32" if is_index else "float32"}
            return {"class_name": "__numpy__", "config": config}
        case {"class_name": "__slice__" | "__ellipsis__" as kind}:
            return {"class_name": kind, "config": _safe(value["config"])}
        case {"class_name": "function", "config": str(name)}:
            return name
        case {"class_name": kind, "config": config}:
            nodes = value.get("inbound_nodes", [])
            is_function = "trainable" not in config and kind != "InputLayer" and nodes
            known = _operation(kind) if is_function else _class(kind)
            wiring = {"name": value.get("name"), "inbound_nodes": _safe(nodes)}
            return _entry(known, _safe(config)) | wiring
        case dict():
            kept = {k: v for k, v in value.items() if not k.endswith(vocabulary.TRAINING_OBJECTS)}
            policy = vocabulary.policy(kept.pop("dtype", None))
            quantized = {"dtype": policy} if "_from_" in policy else {}
            return {key: _safe(item) for key, item in kept.items()} | quantized
        case list():
            return [_safe(item) for item in value]
    return value


def _class(kind: str) -> Any:
    kind = kind.removeprefix("omniflex_edge>")
    own = {"PositionBias": stock.PositionBias, "Sequential": keras.Sequential}
    own |= {"TopTokens": stock.TopTokens, "Functional": keras.src.models.Functional}
    return own.get(kind) or getattr(keras.layers, _RENAMED.get(kind, kind))


def _operation(kind: str) -> type:
    return (
        getattr(keras.src.ops.numpy, kind, None)
        or getattr(keras.src.ops.nn, kind, None)
        or getattr(keras.src.ops.math, kind)
    )


def _entry(known: type, config: dict[str, Any]) -> dict[str, Any]:
    return {
        "module": known.__module__,
        "class_name": known.__name__,
        "registered_name": keras.saving.get_registered_name(known),
        "config": config,
    }
