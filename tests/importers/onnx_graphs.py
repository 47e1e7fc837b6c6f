"""Seeded random ONNX files, spelt as PyTorch's exporters spell them, for onnxruntime to run."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

ACTIVATIONS = ("Relu", "HardSwish", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "Softplus", "Mish")


class Sketch:
    """A graph as it is built. onnxruntime tells each tensor's shape."""

    def __init__(self, seed, opset=18, **inputs):
        self.rng, self.opset, self.inputs = np.random.default_rng(seed), opset, inputs
        self.nodes, self.constants = [], []

    def add(self, kind, *inputs, outputs=1, **settings):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        made = [f"{kind}{len(self.nodes)}_{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, made, **settings))
        return made[0] if outputs == 1 else made

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, fan_in=None):
        return self.rng.normal(0, (fan_in or np.prod(shape[1:])) ** -0.5, shape)

    def model(self, *outputs, batch=1):
        def described(name, shape=None):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        inputs = [described(name, (batch, *shape)) for name, shape in self.inputs.items()]
        graph = helper.make_graph(
            self.nodes, "g", inputs, [*map(described, outputs)], self.constants
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def shape(self, x):
        feed = {name: np.zeros((1, *shape), np.float32) for name, shape in self.inputs.items()}
        return feed[x].shape if x in feed else session(self.model(x)).run(None, feed)[0].shape

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def conv(self, x, channels=None, size=1, groups=1, **settings):
        _, depth, *sides = self.shape(x)
        channels = channels or self.number(3, 12)
        kernel = self.weights(channels, depth // groups, *[size] * len(sides))
        settings.setdefault("pads", [size // 2] * 2 * len(sides))
        bias = self.weights(channels, fan_in=25)
        return self.add("Conv", x, kernel, bias, group=groups, **settings)


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def activation(s, x):
    return s.add(str(s.rng.choice(ACTIVATIONS)), s.conv(x, size=3))


def swish(s, x):
    x = s.conv(x)
    return s.add("Mul", x, s.add("Sigmoid", x))


def prelu(s, x):
    x = s.conv(x)
    return s.add("PRelu", x, s.rng.uniform(-0.5, 1.5, (s.shape(x)[1], 1, 1)))


def softmax(s, x):
    return s.add(str(s.rng.choice(["Softmax", "LogSoftmax"])), s.conv(x), axis=s.number(1, 3))


def excitation(s, x):
    x = s.conv(x)
    narrow = s.add("Relu", s.conv(s.add("ReduceMean", x, [2, 3]), 3))
    return s.add("Mul", s.add("HardSigmoid", s.conv(narrow, s.shape(x)[1])), x)


def pair(s, x):
    kind, first = str(s.rng.choice(["Add", "Sub", "Mul", "Max", "Min"])), s.conv(x)
    second = s.conv(x, s.shape(first)[1], 3)
    if axis := s.number(0, 3):
        second = s.add(str(s.rng.choice(["ReduceMean", "ReduceMax"])), second, [axis])
    return s.add(kind, *s.rng.permutation([first, second]).tolist())


def constant(s, x):
    shape = [n if s.number(0, 1) else 1 for n in s.shape(x)]
    kind = str(s.rng.choice(["Add", "Sub", "Mul", "Div"]))
    x = s.add(kind, x, s.rng.uniform(0.7, 1.5, shape))
    return s.add("Mul", x, s.rng.uniform(0.7, 1.5, s.shape(x)[2:]))


def shuffle(s, x):
    x = s.add("Relu", s.conv(x, 2 * s.number(2, 7)))
    _, channels, *sides = s.shape(x)
    kept, changed = s.add("Split", x, [channels // 2] * 2, axis=1, outputs=2)
    joined = s.add("Concat", kept, s.conv(changed, channels // 2, 3), axis=1)
    turned = s.add("Transpose", s.add("Reshape", joined, [1, 2, -1, *sides]), perm=[0, 2, 1, 3, 4])
    return s.add("Reshape", turned, [1, -1, *sides])


def concat(s, x):
    return s.add("Concat", x, s.conv(x, s.shape(x)[1], 3), axis=s.number(1, 3))


def cut(s, x):
    axis, step = s.number(1, 3), int(s.rng.choice([1, 2, -1]))
    x = s.conv(x, s.number(6, 12))
    return s.add("Slice", x, [1 if step > 0 else -2], [99 * step], [axis], [step])


def transpose(s, x):
    return s.add("Transpose", s.conv(x), perm=[0, *(1 + s.rng.permutation(3)).tolist()])


def pad(s, x):
    mode, widths = str(s.rng.choice(["constant", "reflect", "edge"])), s.rng.integers(0, 2, (2, 4))
    widths[:, 0] = 0
    return s.add("Pad", s.conv(x), widths.ravel(), 0.3, mode=mode)


def resize(s, x):
    style = str(s.rng.choice(["half_pixel", "align_corners", "asymmetric"]))
    sizes = [*s.shape(x)[:2], s.number(5, 14), s.number(5, 14)]
    settings = {"coordinate_transformation_mode": style, "nearest_mode": "floor"}
    return s.add(
        "Resize", x, "", "", sizes, mode="linear" if s.number(0, 2) else "nearest", **settings
    )


def transposed_conv(s, x):
    size, stride, depth = s.number(2, 4), s.number(1, 2), s.shape(x)[1]
    kernel = s.weights(depth, s.number(2, 6), size, size, fan_in=depth * size**2 / stride**2)
    settings = {"pads": [s.number(0, 1)] * 4, "output_padding": [s.number(0, stride - 1)] * 2}
    return s.add("ConvTranspose", x, kernel, strides=[stride] * 2, **settings)


def dilated(s, x):
    x, rates = s.conv(x, 6), [s.number(1, 3), s.number(2, 3)]
    return s.conv(x, 6, 3, groups=int(s.rng.choice([1, 6])), dilations=rates, pads=rates * 2)


def grouped(s, x):
    return s.conv(s.conv(x, 6), 12, 3, groups=int(s.rng.choice([2, 3, 6])))


def pool(s, x):
    size = s.number(2, 3)
    settings = {"pads": [s.number(0, size // 2)] * 4, "ceil_mode": s.number(0, 1)}
    settings |= {"kernel_shape": [size] * 2, "strides": [s.number(1, 2)] * 2}
    if s.number(0, 1):
        return s.add("MaxPool", x, **settings)
    settings["count_include_pad"] = s.number(0, 1 - settings["ceil_mode"])
    return s.add("AveragePool", x, **settings)


def sequence(s, x):
    _, channels, rows, columns = s.shape(x)
    line = s.conv(s.add("Reshape", x, [1, channels, -1]), size=3, dilations=[2], pads=[4, 0])
    line = s.add("MaxPool", line, kernel_shape=[3], pads=[1, 1])
    return s.add("Reshape", line, [1, -1, rows, columns])


def dense(s, x, width):
    return s.add(
        "Add", s.add("MatMul", x, s.weights(width, s.shape(x)[-1]).T), s.weights(width, fan_in=25)
    )


def layer_norm(s, x):
    """As one operator, or spelt as opsets before 17 spell it."""
    gamma, beta = s.rng.uniform(0.5, 1.5, (2, s.shape(x)[-1])) - [[0], [1]]
    if s.number(0, 1):
        return s.add("LayerNormalization", x, gamma, beta)
    centred = s.add("Sub", x, s.add("ReduceMean", x, [-1]))
    spread = s.add(
        "Sqrt", s.add("Add", s.add("ReduceMean", s.add("Pow", centred, 2.0), [-1]), 1e-6)
    )
    return s.add("Add", s.add("Mul", s.add("Div", centred, spread), gamma), beta)


def attention(s, x):
    (_, tokens, width), heads, depth = s.shape(x), s.number(1, 3), s.number(3, 18)
    joined = s.add("Reshape", dense(s, x, 3 * heads * depth), [1, tokens, 3, heads, depth])
    turned = s.add("Transpose", joined, perm=[2, 0, 3, 1, 4])
    queries, keys, values = (s.add("Gather", turned, part) for part in range(3))
    keys = s.add("Transpose", keys, perm=[0, 1, 3, 2])
    scores = s.add("Div", s.add("MatMul", s.add("Mul", queries, 2.0), keys), depth**0.5)
    context = s.add(
        "Transpose", s.add("MatMul", s.add("Softmax", scores), values), perm=[0, 2, 1, 3]
    )
    return dense(s, s.add("Reshape", context, [1, tokens, -1]), width)


def mlp(s, x):
    hidden = dense(s, x, s.number(8, 24))
    if s.number(0, 1):
        return dense(s, s.add("Relu", hidden), s.shape(x)[-1])
    gate = s.add("Add", s.add("Erf", s.add("Div", hidden, 2**0.5)), 1.0)
    return dense(s, s.add("Mul", s.add("Mul", hidden, gate), 0.5), s.shape(x)[-1])


def transformer(norm_first, class_token, seed=0, side=10):
    """Two layers of different shapes. Without a class token, the tokens are averaged."""
    s, width = Sketch(seed, x=(2, side, side)), 14 + seed
    x = s.conv("x", width, 2, strides=[2, 2], pads=[0] * 4)
    x = s.add("Transpose", s.add("Reshape", x, [1, width, -1]), perm=[0, 2, 1])
    x = s.add("Concat", s.weights(1, 1, width), x, axis=1) if class_token else x
    x = s.add("Add", x, s.weights(*s.shape(x), fan_in=9))
    for block in (attention, mlp) * 2:
        x = s.add("Add", x, block(s, layer_norm(s, x) if norm_first else x))
        x = x if norm_first else layer_norm(s, x)
    x = layer_norm(s, x) if norm_first else x
    x = s.add("Gather", x, 0, axis=1) if class_token else s.add("ReduceMean", x, [1], keepdims=0)
    return s.model(dense(s, x, 4))


TRANSFORMERS = {"norm-first": (True, True, 0), "norm-after": (False, False, 2)}
BLOCKS = (
    *(activation, shuffle, pool, excitation, resize, pair, swish, concat, dilated, prelu, cut),
    *(transposed_conv, softmax, pad, grouped, constant, transpose, sequence),
)
SEEDS = range(len(BLOCKS) // 3)
"""Between them they have every block."""


def random_model(seed, blocks=None):
    """Three blocks, and one of three ends. Every third model has a second input and output."""
    if seed in TRANSFORMERS:
        return transformer(*TRANSFORMERS[seed])
    rng = np.random.default_rng(seed)
    shape = (int(rng.choice([1, 3, 5])), *rng.integers(7, 13, 2).tolist())
    s = Sketch(seed, x=shape, **{"side": (4,)} if seed % 3 == 2 else {})
    x = "x"
    if "side" in s.inputs:
        offsets = s.add("Gemm", "side", s.weights(4, 5, fan_in=4))
        x = s.add("Add", s.conv(x, 5), s.add("Unsqueeze", offsets, [2, 3]))
    chosen = BLOCKS[3 * seed :][:3] if seed in SEEDS else rng.choice(BLOCKS, 3)
    for block in blocks or chosen:
        x = block(s, x if min(s.shape(x)[2:]) > 3 else s.add("Tile", x, [1, 1, 2, 2]))
    y = s.conv(x)
    if seed % 3 == 0:
        flat = s.add("Flatten", y)
        y = s.add("Gemm", flat, s.weights(4, s.shape(flat)[1]), transB=1)
    return s.model(y, *[x] * (seed % 3 == 2))


def inputs_for(model, count, seed=0):
    rng, found = np.random.default_rng(seed), []
    for end in model.graph.input:
        shape = [each.dim_value for each in end.type.tensor_type.shape.dim[1:]]
        levels = rng.uniform(0.3, 1, (count, *[1] * len(shape)))
        found.append((levels * rng.uniform(-2, 2, (count, *shape))).astype(np.float32))
    return found


def end_to_end(arrays):
    return np.hstack([x.reshape(len(x), -1) for x in arrays])


def share_of_spread(found, expected):
    """The RMS error, against how much the outputs vary from sample to sample."""
    return np.sqrt(np.mean((found - expected) ** 2) / expected.var(0).mean())


def _feeds(model, inputs):
    names = [end.name for end in model.graph.input]
    return [dict(zip(names, (x[None] for x in each))) for each in zip(*inputs)]  # noqa: B905


def outputs_of(model, inputs):
    """A row for each sample, with the outputs end to end."""
    runtime = session(model)
    return np.array(
        [np.hstack([*map(np.ravel, runtime.run(None, f))]) for f in _feeds(model, inputs)]
    )


def quantized(model, path, form="QDQ", signed=True):
    """By onnxruntime's own quantizer. `form` is QDQ or QOperator."""
    feeds = iter(_feeds(model, inputs_for(model, 16)))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    quantization.quantize_static(
        path,
        path,
        Reader(),
        quantization.QuantFormat[form],
        per_channel=signed,
        reduce_range=not signed,  # or onnxruntime's sums would saturate
        activation_type=quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8,
    )
    return onnx.load(path)
