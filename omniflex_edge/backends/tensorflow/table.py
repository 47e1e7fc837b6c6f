"""The table operator's functions in Keras's own operations, which also work on plain tensors."""

from typing import Any

from omniflex_edge.backends.tensorflow.framework import keras
from omniflex_edge.graph import ops

k = keras.ops


def lower(op: ops.Table, x: Any) -> Any:
    match op.function:
        case "celu":
            return k.multiply(k.elu(k.divide(x, op.alpha)), op.alpha)
        case "clip":
            return k.clip(x, op.alpha, op.beta)
        case "elu" | "leaky_relu" | "power":
            return getattr(k, op.function)(x, op.alpha)
        case "gelu":  # Keras's own takes erfc, which ONNX lacks.
            return k.multiply(k.multiply(x, 0.5), k.add(k.erf(k.multiply(x, 0.5**0.5)), 1.0))
        case "gelu_tanh":
            return k.gelu(x, approximate=True)
        case "hard_sigmoid":
            return k.clip(k.add(k.multiply(x, op.alpha), op.beta), 0.0, 1.0)
        case "mish":
            return k.multiply(x, k.tanh(k.softplus(x)))
        case "threshold":
            return k.threshold(x, op.alpha, 0.0)
    return getattr(k, op.function)(x)
