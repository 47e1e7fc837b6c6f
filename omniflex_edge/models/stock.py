"""The three models in stock Keras layers, as sections 3 and 4 of the paper define them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omniflex_edge.models.framework import keras
from omniflex_edge.models.spec import LAYER_NORM_EPSILON, ModelSpec
from omniflex_edge.models.weights import Weights, weight_shapes

layers = keras.layers


@keras.saving.register_keras_serializable("omniflex_edge")
class PositionBias(keras.layers.Layer):
    """Adds a learned value to each position and channel. The paper's models have none."""

    def build(self, input_shape: Sequence[int]) -> None:
        self.bias = self.add_weight(name="bias", shape=tuple(input_shape[1:]), initializer="zeros")

    def call(self, features: Any) -> Any:
        return features + self.bias


def build(spec: ModelSpec) -> keras.Model:
    """An untrained model from NHWC pixels in [0, 1] to class probabilities."""
    x = image = keras.Input(spec.input_shape, name="image")
    for index, conv in enumerate(spec.stem):
        positioned = spec.position and index == len(spec.stem) - 1
        x = layers.Conv2D(
            conv.channels,
            conv.kernel,
            conv.stride,
            padding="same",
            activation=None if positioned else "relu",
            name=f"stem{index}",
        )(x)
    if spec.position:
        x = layers.ReLU()(PositionBias(name="position")(x))
    branches = []
    if spec.has_graph:
        branches.append(graph_layer(x))
    if spec.has_attention:
        branches.append(attention_layer(x, spec.heads))
    x = layers.Add()(branches) if len(branches) > 1 else branches[0]
    x = layers.GlobalAveragePooling2D()(x)
    if spec.dropout:
        x = layers.Dropout(spec.dropout)(x)
    probabilities = layers.Dense(spec.classes, activation="softmax", name="head")(x)
    return keras.Model(image, probabilities, name=spec.model)


def graph_layer(features: Any) -> Any:
    """Max-relative graph convolution over each position's eight neighbours (equations 1 to 3)."""
    highest = layers.MaxPooling2D(3, strides=1, padding="same")(features)
    contrast = layers.ReLU(name="contrast")(layers.Subtract()([highest, features]))
    return layers.Add()([features, layers.Conv2D(features.shape[-1], 1, name="graph")(contrast)])


def attention_layer(features: Any, heads: int) -> Any:
    """Self-attention, a residual connection and layer normalization (equations 5 and 6)."""
    _, rows, columns, width = features.shape
    tokens = layers.Reshape((rows * columns, width))(features)
    attended = layers.MultiHeadAttention(heads, width, name="attention")(tokens, tokens)
    norm = layers.LayerNormalization(epsilon=LAYER_NORM_EPSILON, name="norm")
    return layers.Reshape((rows, columns, width))(norm(layers.Add()([tokens, attended])))


def variables(
    model: keras.Model, spec: ModelSpec, layer_names: Sequence[str] | None = None
) -> dict[str, keras.Variable]:
    """The model's variables under the names of `weight_shapes`.

    `layer_names` lists the layers with weights, in that order, for a model not made by `build`.
    """
    if layer_names is None:
        layer_names = [
            *(f"stem{index}" for index in range(len(spec.stem))),
            *["position"] * spec.position,
            *["graph"] * spec.has_graph,
            *["attention", "norm"] * spec.has_attention,
            "head",
        ]
    found = [variable for name in layer_names for variable in model.get_layer(name).weights]
    return dict(zip(weight_shapes(spec), found, strict=True))


def snapshot(spec: ModelSpec, named: dict[str, keras.Variable]) -> Weights:
    return Weights(spec, {name: np.array(v.numpy(), np.float32) for name, v in named.items()})


def from_weights(weights: Weights) -> keras.Model:
    model = build(weights.spec)
    for name, variable in variables(model, weights.spec).items():
        variable.assign(weights.arrays[name])
    return model
