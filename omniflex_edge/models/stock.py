"""A model's spec and weights as a Keras model, and back."""

import numpy as np

from omniflex_edge.backends.tensorflow import stock
from omniflex_edge.backends.tensorflow.framework import keras

# A run's model.keras finds this layer here.
from omniflex_edge.backends.tensorflow.stock import PositionBias as PositionBias
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights


def variables(spec: ModelSpec) -> dict[str, keras.Variable]:
    """New ones, which start as Keras starts them."""
    return stock.variables(stock.build(spec.graph, spec.model), spec.graph)


def snapshot(spec: ModelSpec, named: dict[str, keras.Variable]) -> Weights:
    return Weights(spec, {name: np.array(v.numpy(), np.float32) for name, v in named.items()})
