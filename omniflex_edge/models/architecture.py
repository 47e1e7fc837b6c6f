"""Recognizing one of the three architectures in a `.keras` file's config, before Keras sees it."""

from dataclasses import dataclass
from typing import Any

from omniflex_edge.models.spec import LAYER_NORM_EPSILON, Conv, ModelSpec
from omniflex_edge.support.errors import InputError

_WEIGHTED = {"Conv2D", "PositionBias", "MultiHeadAttention", "LayerNormalization", "Dense"}
_PLAIN = {"InputLayer", "MaxPooling2D", "GlobalAveragePooling2D", "Dropout", "Identity"}
_PLAIN |= {"Add", "Subtract", "ReLU", "Relu", "Activation", "Softmax", "Reshape", "MaxPool"}
# Keras imports and calls whatever a config names, so a config may name only these.
_MODULES = {"keras", "keras.layers", "keras.initializers", "keras.regularizers"}
_MODULES |= {"keras.constraints", "keras.src.ops.numpy", "keras.src.ops.nn"}
_MODULES |= {"omniflex_edge.models.stock"}
_MAX_LAYERS = 64


@dataclass(frozen=True)
class _Layer:
    kind: str
    name: str
    config: dict[str, Any]

    def require(self, **expected: object) -> None:
        for key, value in expected.items():
            if self.config.get(key, value) != value:
                raise InputError(
                    f"its {self.kind} layer {self.name!r} has {key}={self.config[key]!r}, "
                    f"where these models have {value!r}"
                )


def recognize(config: dict[str, Any]) -> tuple[ModelSpec, list[str]]:
    """The spec, and the names of the layers with weights in the order of `weight_shapes`.

    This reads layers and their settings. How they are wired is left to a comparison of outputs.
    """
    entries = config["config"].get("layers", [])
    layers = [_Layer(e["class_name"], e["config"]["name"], e["config"]) for e in entries]
    for layer in layers:
        if layer.kind not in _WEIGHTED | _PLAIN:
            raise InputError(f"it has a {layer.kind} layer, {layer.name!r}, and they have none")
    if (config["class_name"], config["module"]) != ("Functional", "keras.src.models.functional"):
        raise InputError(f"it is a {config['class_name']} model, not a functional one")
    if len(layers) > _MAX_LAYERS:
        raise InputError(f"it has {len(layers)} layers")
    _check_objects(config["config"])

    def of_kind(kind: str, least: int, most: int) -> list[_Layer]:
        found = [layer for layer in layers if layer.kind == kind]
        if not least <= len(found) <= most:
            names = ", ".join(repr(layer.name) for layer in found)
            raise InputError(
                f"it has {len(found)} {kind} layers ({names})"
                if found
                else f"it has no {kind} layer"
            )
        return found

    attention = of_kind("MultiHeadAttention", 0, 1)
    has_graph = any(layer.kind in ("MaxPooling2D", "MaxPool") for layer in layers)
    if not attention and not has_graph:
        raise InputError("it has neither a MultiHeadAttention nor a MaxPooling2D layer")
    for pool in of_kind("MaxPooling2D", 0, 1):
        pool.require(pool_size=[3, 3], strides=[1, 1], padding="same")
    norm = of_kind("LayerNormalization", len(attention), len(attention))
    position = of_kind("PositionBias", 0, 1)
    convs = of_kind("Conv2D", 1 + has_graph, _MAX_LAYERS)
    stem, graph = (convs[:-1], convs[-1:]) if has_graph else (convs, [])
    (head,) = of_kind("Dense", 1, 1)
    (image,) = of_kind("InputLayer", 1, 1)
    width = stem[-1].config["filters"]
    for layer in convs:
        layer.require(use_bias=True, groups=1, dilation_rate=[1, 1], data_format="channels_last")
    for layer in graph:
        layer.require(kernel_size=[1, 1], filters=width, activation="linear")
    for layer in attention:
        layer.require(key_dim=width, value_dim=width, use_bias=True, use_gate=False)
    for layer in norm:
        layer.require(epsilon=LAYER_NORM_EPSILON, center=True, scale=True, rms_scaling=False)
    head.require(use_bias=True)
    spec = ModelSpec.create(
        model="hybrid" if attention and has_graph else "flexivit" if attention else "omnivig",
        input_shape=image.config["batch_shape"][1:],
        classes=head.config["units"],
        stem=[_conv(layer) for layer in stem],
        heads=attention[0].config["num_heads"] if attention else 4,
        position=bool(position),
        dropout=max((layer.config["rate"] for layer in of_kind("Dropout", 0, 8)), default=0.0),
    )
    return spec, [layer.name for layer in (*stem, *position, *graph, *attention, *norm, head)]


def _conv(layer: _Layer) -> Conv:
    kernel, stride = layer.config["kernel_size"][0], layer.config["strides"][0]
    layer.require(kernel_size=[kernel] * 2, strides=[stride] * 2)
    if kernel > 1:
        layer.require(padding="same")
    if layer.config["activation"] != "linear":
        layer.require(activation="relu")
    return Conv(channels=layer.config["filters"], kernel=kernel, stride=stride)


def _check_objects(node: object) -> None:
    if isinstance(node, dict):
        kind = node.get("class_name")
        if kind not in (None, "__keras_tensor__", "__tuple__") and (
            node.get("module") not in _MODULES or kind == "function"
        ):
            raise InputError(f"it refers to {node.get('module')}.{kind}, which is not loaded")
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _check_objects(child)
