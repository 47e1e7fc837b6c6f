"""Any function of one value. The integer back ends look it up in a table."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from pydantic import FiniteFloat

from omniflex_edge.graph.arrays import Floats
from omniflex_edge.graph.ops.base import Arrays, Elementwise, Op

Function = Literal[
    "abs", "celu", "clip", "cos", "elu", "erf", "exp", "gelu", "gelu_tanh", "hard_sigmoid",
    "hard_swish", "leaky_relu", "log", "log_sigmoid", "mish", "power", "reciprocal", "rsqrt",
    "selu", "sigmoid", "sin", "softplus", "softsign", "sqrt", "swish", "tanh", "threshold",
]  # fmt: skip
LARGEST = 3e38
"""For a `clip` with one end."""
_DEFAULTS = {"celu": (1, 0), "elu": (1, 0), "hard_sigmoid": (1 / 6, 0.5), "leaky_relu": (0.2, 0)}


def _erf(x: Floats) -> Floats:
    from scipy.special import erf

    return erf(x)


def _sigmoid(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -x))


def _elu(x: Floats, alpha: float) -> Floats:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


_FUNCTIONS: dict[str, Callable[[Floats, float, float], Floats]] = {
    "celu": lambda x, a, b: a * _elu(x / a, 1),
    "clip": np.clip,
    "elu": lambda x, a, b: _elu(x, a),
    "erf": lambda x, a, b: _erf(x),
    "gelu": lambda x, a, b: x * (1 + _erf(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x, a, b: x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) / 2,
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hard_swish": lambda x, a, b: x * np.clip(x / 6 + 0.5, 0, 1),
    "leaky_relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "log_sigmoid": lambda x, a, b: -np.logaddexp(0, -x),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "power": lambda x, a, b: x**a,
    "rsqrt": lambda x, a, b: x**-0.5,
    "selu": lambda x, a, b: 1.05070098 * _elu(x, 1.67326324),
    "sigmoid": lambda x, a, b: _sigmoid(x),
    "softplus": lambda x, a, b: np.logaddexp(0, x),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "swish": lambda x, a, b: x * _sigmoid(x),
    "threshold": lambda x, a, b: x * (x > a),
}
"""The others are NumPy's, by the same name."""


class Table(Elementwise):
    kind: Literal["table"] = "table"
    function: Function
    alpha: FiniteFloat = 0
    beta: FiniteFloat = 0
    """The function's settings, in the order and the sense of ONNX's."""

    @classmethod
    def named(cls, function: str, **settings: float) -> Op | None:
        if function not in get_args(Function):
            return None
        defaults = dict(zip(("alpha", "beta"), _DEFAULTS.get(function, ()), strict=False))
        return cls(function=function, **defaults | settings)

    def compute(self, w: Arrays, *inputs: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if self.function in _FUNCTIONS:
                return _FUNCTIONS[self.function](inputs[0], self.alpha, self.beta)
            return getattr(np, self.function)(inputs[0])
