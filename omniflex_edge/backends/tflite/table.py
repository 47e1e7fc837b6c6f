"""The table operator in TFLite: a builtin where every runtime has one, and otherwise a GATHER."""

import numpy as np

from omniflex_edge.backends.tflite.operators import Operators
from omniflex_edge.backends.tflite.write import ACTIVATIONS, TensorHandle
from omniflex_edge.graph import Quantization, ops


def table(add: Operators, op: ops.Table, x: TensorHandle, name: str) -> TensorHandle:
    bits, quant = x.quant.bits, add.quant(name, x.quant.bits, x.quant.scale)
    match op.function:
        case "sigmoid" | "swish":
            fixed = Quantization(1 / 256, -128) if bits == 8 else Quantization(2**-15, bits=16)
            gate = add.apply("LOGISTIC", [x], x.shape, fixed, name * (op.function == "sigmoid"))
            return gate if op.function == "sigmoid" else add.binary("MUL", x, gate, quant, name)
        case "tanh":
            return add.apply("TANH", [x], x.shape, Quantization(2 ** (1 - bits), bits=bits), name)
        case "leaky_relu" if 0 < op.alpha < 1:
            return add.apply("LEAKY_RELU", [x], x.shape, quant, name, alpha=op.alpha)
        case "hard_swish" if bits == 8:
            return add.apply("HARD_SWISH", [x], x.shape, quant, name)
        case "hard_swish" | "hard_sigmoid" if op.function == "hard_swish" or op.alpha > 0:
            alpha, beta = (1 / 6, 0.5) if op.function == "hard_swish" else (op.alpha, op.beta)
            # Saturating does the clipping.
            ramp = Quantization.covering(0, 1 / alpha, bits)
            relu = {"fusedActivationFunction": ACTIVATIONS["relu"]}
            gate = add.binary("ADD", x, beta / alpha, ramp, **relu)
            unit = Quantization(ramp.scale * alpha, ramp.zero_point, bits)
            gate = add.binary("MUL", gate, float(alpha), unit, name * (op.function != "hard_swish"))
            return add.binary("MUL", x, gate, quant, name) if op.function == "hard_swish" else gate
    if bits == 16:
        (source,) = next(n.inputs for n in add.calibration.network.graph.nodes if n.name == name)
        x = add.quantize(x, add.quant(source, 8))
    quant = add.quant(name, 8)
    values = quant.round(np.nan_to_num(op.forward({}, x.quant.real(np.arange(-128, 128)))))
    plain = Quantization(0, bits=32)
    index = add.apply("CAST", [x], x.shape, plain)
    index = add.apply("ADD", [index, (128,)], x.shape, plain)
    entries = add.writer.constant(values, [quant.scale], quant.zero_point)
    return add.apply("GATHER", [entries, index], x.shape, quant, name)
