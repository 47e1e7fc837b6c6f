"""Small .tflite files with random weights, written without a converter."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SCALES = {"int8": 1 / 32, "int16": 1 / 8192, "uint8": 1 / 32}
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


class Sketch:
    """Methods take and return tensor indices. Tensors that nothing reads become the outputs."""

    def __init__(self, dtype="int8", seed=0):
        self.dtype = dtype
        self.rng = np.random.default_rng(seed)
        self.tensors, self.operators, self.inputs, self.codes = [], [], [], []
        self.buffers, self.others, self.outputs = [schema.BufferT()], [], None

    def subgraph(self):
        """A further subgraph, and its number."""
        other = Sketch(self.dtype, self.rng)
        other.buffers, other.codes = self.buffers, self.codes
        self.others.append(other)
        return other, len(self.others)

    def shape(self, tensor):
        return list(self.tensors[tensor].shape)

    def tensor(self, shape, dtype=None, scale=None, zero=None, data=None, axis=0):
        dtype = dtype or self.dtype
        tensor = schema.TensorT()
        tensor.shape = [int(length) for length in shape]
        tensor.type = getattr(schema.TensorType, dtype.upper())
        scale = SCALES.get(dtype) if scale is None else scale
        if scale is not None and dtype != "float32":
            tensor.quantization = quantization = schema.QuantizationParametersT()
            quantization.scale = np.atleast_1d(scale).tolist()
            zero = -3 * (dtype == "int8") if zero is None else zero
            quantization.zeroPoint = [zero] * len(quantization.scale)
            quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.buffers)
            self.buffers.append(schema.BufferT())
            self.buffers[-1].data = np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def input(self, *shape, **details):
        self.inputs.append(self.tensor(shape, **details))
        return self.inputs[-1]

    def integers(self, values):
        return self.tensor(np.shape(values), "int32", data=values)

    def add(self, name, inputs, outputs, kind=None, **options):
        if name not in self.codes:
            self.codes.append(name)
        op = schema.OperatorT()
        op.opcodeIndex, op.inputs, op.outputs = self.codes.index(name), inputs, outputs
        if kind:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            op.builtinOptions = getattr(schema, f"{kind}OptionsT")()
            vars(op.builtinOptions).update(options)
        self.operators.append(op)
        return outputs[0] if outputs else None

    def weighted(self, x, shape, axis=0, per_channel=True, bias=None):
        """`x` with weights and a bias, scaled so that outputs spread over the range."""
        count, floats = shape[axis], self.dtype == "float32"
        scale = np.full(count if per_channel else 1, 1 / 150 / np.sqrt(np.prod(shape) / count))
        values = self.rng.integers(-127, 128, shape)
        weights = self.tensor(shape, "float32" if floats else "int8", scale, 0, values, axis)
        bias = bias or {"int8": "int32", "int16": "int64"}.get(self.dtype, self.dtype)
        values = self.rng.integers(-99, 99, count)
        return [
            x,
            weights,
            self.tensor([count], bias, scale * SCALES.get(self.dtype, 1), 0, values),
        ]

    def windowed(self, x, channels, window, stride, same, dilation=1):
        batch, *sides, _ = self.shape(x)
        reach = [1 if same else (length - 1) * dilation + 1 for length in window]
        sides = [(side - r) // stride + 1 for side, r in zip(sides, reach, strict=True)]
        options = {"padding": 0 if same else 1, "strideH": stride, "strideW": stride}
        options |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
        return [self.tensor([batch, *sides, channels])], options

    def conv(
        self, x, channels, window=(3, 3), stride=1, same=True, dilation=1, bias=None, groups=1
    ):
        inputs = self.weighted(x, [channels, *window, self.shape(x)[3] // groups], bias=bias)
        outputs, options = self.windowed(x, channels, window, stride, same, dilation)
        return self.add("CONV_2D", inputs, outputs, "Conv2D", **options)

    def depthwise(self, x, multiplier=1, window=(3, 3), stride=1, same=True, dilation=1):
        channels = self.shape(x)[3] * multiplier
        inputs = self.weighted(x, [1, *window, channels], axis=3)
        outputs, options = self.windowed(x, channels, window, stride, same, dilation)
        options["depthMultiplier"] = multiplier
        return self.add("DEPTHWISE_CONV_2D", inputs, outputs, "DepthwiseConv2D", **options)

    def upsample(self, x, channels, window=(3, 3), stride=2):
        batch, height, width, depth = self.shape(x)
        shape = [batch, height * stride, width * stride, channels]
        _, weights, bias = self.weighted(x, [channels, *window, depth])
        inputs, outputs = [self.integers(shape), weights, x, bias], [self.tensor(shape)]
        options = {"strideH": stride, "strideW": stride}
        return self.add("TRANSPOSE_CONV", inputs, outputs, "TransposeConv", **options)

    def pool(self, name, x, window=(2, 2), stride=2, same=True):
        outputs, options = self.windowed(x, self.shape(x)[3], window, stride, same)
        options |= {"filterHeight": window[0], "filterWidth": window[1]}
        return self.add(name, [x], outputs, "Pool2D", **options)

    def dense(self, x, units, per_channel=False, bias=None):
        *rows, depth = self.shape(x)
        inputs = self.weighted(x, [units, depth], per_channel=per_channel, bias=bias)
        outputs = [self.tensor([*rows, units])]
        return self.add("FULLY_CONNECTED", inputs, outputs, "FullyConnected", keepNumDims=True)

    def state(self, shape, dtype=None, **details):
        tensor = self.tensor(shape, dtype, **details)
        self.tensors[tensor].isVariable = True
        return tensor

    def lstm(self, x, cells, time_major=False):
        shape, floats = self.shape(x), self.dtype == "float32"
        batch = shape[time_major]
        hidden = self.state([batch, cells])
        cell = self.state([batch, cells], None if floats else "int16", scale=2**-11)
        gates = [self.weighted(x, [cells, shape[2]], per_channel=False) for _ in range(4)]
        recurrent = [self.weighted(x, [cells, cells], per_channel=False)[1] for _ in range(4)]
        _, weights, biases = zip(*gates, strict=True)
        inputs = [x, *weights, *recurrent, -1, -1, -1, *biases, -1, -1, hidden, cell, *[-1] * 4]
        outputs = [self.tensor([*shape[:2], cells])]
        options = {"fusedActivationFunction": 4, "cellClip": 10.0, "timeMajor": time_major}
        return self.add(LSTM, inputs, outputs, "UnidirectionalSequenceLSTM", **options)

    def svdf(self, x, units, memory, rank=1, state="int16"):
        (batch, depth), filters, floats = self.shape(x), units * rank, self.dtype == "float32"
        state = "float32" if floats else state
        features = self.weighted(x, [filters, depth], per_channel=False)[1]
        times = self.tensor([filters, memory], state, zero=0, data=np.ones([filters, memory]))
        scale = SCALES.get(state, 1) ** 2
        bias = self.tensor([units], None if floats else "int32", scale, 0, np.ones(units))
        inputs = [x, features, times, bias, self.state([batch, filters * memory], state, zero=0)]
        outputs = [self.tensor([batch, units])]
        return self.add("SVDF", inputs, outputs, "SVDF", rank=rank, fusedActivationFunction=1)

    def handle(self, name):
        outputs = [self.tensor([], "resource")]
        return self.add("VAR_HANDLE", [], outputs, "VarHandle", container="", sharedName=name)

    def stream(self, x, rows):
        """`x` after the `rows` before it, which a resource variable keeps between inferences."""
        if not self.others:
            self.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=self.subgraph()[1])
        init, shape = self.others[0], self.shape(x)
        name, shape[1] = f"state{len(init.operators)}", rows
        init.add(
            "ASSIGN_VARIABLE", [init.handle(name), init.tensor(shape, data=np.zeros(shape))], []
        )
        handle = self.handle(name)
        joined = self.concatenate([self.add("READ_VARIABLE", [handle], [self.tensor(shape)]), x], 1)
        self.add("ASSIGN_VARIABLE", [handle, self.slice(joined, shape)], [])
        return joined

    def branch(self, name, x, body):
        """An IF or a WHILE around `body(sketch, tensor)`, which must keep the tensor's shape."""
        shape, numbers = self.shape(x), []
        for first in (True, False):
            inner, number = self.subgraph()
            numbers.append(number)
            given = inner.input(*shape)
            ends = first and name == "WHILE"
            inner.outputs = [inner.tensor([], "bool", data=False) if ends else body(inner, given)]
        roles = ("then", "else") if name == "IF" else ("cond", "body")
        options = {f"{role}SubgraphIndex": n for role, n in zip(roles, numbers, strict=True)}
        inputs = [self.tensor([], "bool", data=True)] * (name == "IF") + [x]
        return self.add(name, inputs, [self.tensor(shape)], name.title(), **options)

    def matmul(self, x, y, adj_x=False, adj_y=False):
        left, right = self.shape(x), self.shape(y)
        shape = [*np.broadcast_shapes(left[:-2], right[:-2]), left[adj_x - 2], right[-1 - adj_y]]
        outputs = [self.tensor(shape, scale=16 * SCALES.get(self.dtype, 1))]
        return self.add("BATCH_MATMUL", [x, y], outputs, "BatchMatMul", adjX=adj_x, adjY=adj_y)

    def softmax(self, x, dtype=None):
        dtype = dtype or self.dtype
        scale, zero = (2**-15, 0) if dtype == self.dtype else (2**-16, -32768)
        scale, zero = (2**-8, -128) if dtype == "int8" else (scale, zero)
        outputs = [self.tensor(self.shape(x), dtype, scale, zero)]
        return self.add("SOFTMAX", [x], outputs, "Softmax", beta=1.0)

    def unary(self, name, x, **details):
        return self.add(name, [x], [self.tensor(self.shape(x), **details)])

    def binary(self, name, x, y):
        kind = name.title() if name in ("ADD", "SUB", "MUL") else None
        outputs = [self.tensor(np.broadcast_shapes(self.shape(x), self.shape(y)))]
        return self.add(name, [x, y], outputs, kind, potScaleInt16=False)

    def reduce(self, name, x, axes, keep=False):
        shape = np.empty(self.shape(x), bool).any(tuple(axes), keepdims=keep).shape
        inputs = [x, self.integers(axes)]
        return self.add(name, inputs, [self.tensor(shape)], "Reducer", keepDims=keep)

    def reshape(self, x, *shape):
        return self.add("RESHAPE", [x, self.integers(shape)], [self.tensor(shape)])

    def transpose(self, x, order):
        shape = [self.shape(x)[axis] for axis in order]
        return self.add("TRANSPOSE", [x, self.integers(order)], [self.tensor(shape)])

    def slice(self, x, shape):
        inputs = [x, self.integers([0] * len(shape)), self.integers(shape)]
        return self.add("SLICE", inputs, [self.tensor(shape)])

    def pad(self, x, widths):
        shape = np.add(self.shape(x), np.sum(widths, axis=1))
        return self.add("PAD", [x, self.integers(widths)], [self.tensor(shape)])

    def split(self, x, axis, count):
        shape = self.shape(x)
        shape[axis] //= count
        outputs = [self.tensor(shape) for _ in range(count)]
        self.add("SPLIT", [self.integers(axis), x], outputs, "Split", numSplits=count)
        return outputs

    def concatenate(self, pieces, axis):
        shape = self.shape(pieces[0])
        shape[axis] = sum(self.shape(piece)[axis] for piece in pieces)
        output = self.tensor(shape)
        self.tensors[output].quantization = self.tensors[pieces[0]].quantization
        return self.add("CONCATENATION", pieces, [output], "Concatenation", axis=axis)

    def table(self):
        graph = schema.SubGraphT()
        graph.tensors, graph.operators, graph.inputs = self.tensors, self.operators, self.inputs
        read = {tensor for op in self.operators for tensor in op.inputs}
        unread = [t for op in self.operators for t in op.outputs if t not in read]
        graph.outputs = self.outputs or unread
        return graph

    def content(self):
        model = schema.ModelT()
        model.version, model.buffers = 3, self.buffers
        model.subgraphs = [sketch.table() for sketch in (self, *self.others)]
        model.operatorCodes = [schema.OperatorCodeT() for _ in self.codes]
        for code, name in zip(model.operatorCodes, self.codes, strict=True):
            builtin, _, custom = name.partition(":")
            code.builtinCode = getattr(schema.BuiltinOperator, builtin)
            code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), custom or None
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def random_cnn(seed, dtype="int8"):
    """A classifier of random convolutions, pools, residual sums, padding and concatenations."""
    sketch = Sketch(dtype, seed)

    def pick(*choices):
        return choices[sketch.rng.integers(len(choices))]

    x = sketch.input(1, pick(1, 12, 20, 28, 33), pick(12, 17, 28, 32), pick(1, 2, 3))
    x = sketch.conv(x, pick(4, 8, 13, 16), pick((3, 3), (5, 5), (1, 4)), pick(1, 2))
    for _ in range(pick(2, 4, 7)):
        channels = sketch.shape(x)[3]
        match pick("conv", "conv", "depthwise", "pool", "add", "pad", "concatenate", "gate"):
            case "conv":
                window = pick((1, 1), (3, 3), (1, 3), (2, 2))
                x = sketch.conv(x, pick(6, 8, 16, 24, 31, 48), window, pick(1, 1, 2))
            case "depthwise":
                x = sketch.depthwise(x, pick(1, 1, 1, 2), pick((3, 3), (5, 5)), pick(1, 2))
            case "pool":
                x = sketch.pool(pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, pick((2, 2), (3, 3)))
            case "add":
                x = sketch.binary("ADD", x, sketch.conv(x, channels, pick((1, 1), (3, 3))))
            case "pad":
                x = sketch.pad(x, [(0, 0), (1, 1), (0, 2), (0, pick(0, 0, 4))])
            case "concatenate":
                x = sketch.concatenate([x, sketch.conv(x, pick(4, 10), (1, 1))], 3)
            case "gate":
                x = sketch.binary("MUL", x, sketch.reduce("MEAN", x, [1, 2], keep=True))
    flat = pick(False, True)
    x = sketch.reshape(x, 1, np.prod(sketch.shape(x))) if flat else sketch.reduce("MEAN", x, [1, 2])
    sketch.softmax(sketch.dense(x, pick(2, 10), per_channel=dtype == "int8" and pick(False, True)))
    return sketch


def random_attention(seed, dtype="int8", tiles=None):
    """Attention over tiles of the queries, and a layer norm."""
    sketch = Sketch(dtype, seed)

    def pick(*choices):
        return choices[sketch.rng.integers(len(choices))]

    tiles = tiles or pick(1, 2, 5)
    tokens, width = tiles * pick(4, 7, 16), pick(8, 18, 32, 48)
    z = sketch.dense(sketch.input(1, tokens, 9), width)
    values, adj_y = (sketch.transpose(z, [0, 2, 1]), True) if pick(False, True) else (z, False)
    widen, pieces = dtype == "int8" and pick(False, True), []
    for queries in sketch.split(z, 1, tiles):
        scores = sketch.matmul(sketch.dense(queries, width), z, adj_y=True)
        weights = sketch.softmax(scores, "int16" if widen else None)
        weights = sketch.unary("QUANTIZE", weights) if widen else weights
        pieces.append(sketch.matmul(weights, values, adj_y=adj_y))
        pieces = [sketch.concatenate(pieces, 1)] if len(pieces) == 10 else pieces
    x = sketch.binary("ADD", z, sketch.concatenate(pieces, 1))
    x = sketch.binary("SUB", x, sketch.reduce("MEAN", x, [2], keep=True))
    variance = sketch.reduce("MEAN", sketch.binary("MUL", x, x), [2], keep=True)
    variance = sketch.binary("MAXIMUM", variance, sketch.tensor([1], data=[9]))
    x = sketch.binary("MUL", x, sketch.unary("RSQRT", variance))
    sketch.softmax(sketch.dense(sketch.reduce("MEAN", x, [1]), 10))
    return sketch


def rare_step(sketch, name, x):
    """One of RARE on an image whose sides are even and whose channels divide by 4."""
    batch, height, width, depth = shape = sketch.shape(x)
    blocks = [sketch.integers([2, 2]), sketch.integers([[0, 0], [0, 0]])] if "BATCH" in name else []
    match name:
        case "TRANSPOSE_CONV":
            return sketch.upsample(x, 8)
        case "ADD_N":
            inputs = [x] * int(sketch.rng.integers(2, 6))
            return sketch.add(name, inputs, [sketch.tensor(shape)])
        case "GATHER":
            axis = int(sketch.rng.integers(1, 4))
            picks = sketch.integers(sketch.rng.integers(shape[axis], size=2 * shape[axis]))
            shape[axis] *= 2
            return sketch.add(name, [x, picks], [sketch.tensor(shape)], "Gather", axis=axis)
        case "MIRROR_PAD":
            inputs = [x, sketch.integers([[0, 0], [1, 1], [1, 1], [0, 0]])]
            output = sketch.tensor([batch, height + 2, width + 2, depth])
            return sketch.add(name, inputs, [output], "MirrorPad")
        case "DEPTH_TO_SPACE":
            output = sketch.tensor([batch, height * 2, width * 2, depth // 4])
            return sketch.add(name, [x], [output], "DepthToSpace", blockSize=2)
        case "SPACE_TO_DEPTH":
            output = sketch.tensor([batch, height // 2, width // 2, depth * 4])
            return sketch.add(name, [x], [output], "SpaceToDepth", blockSize=2)
        case "SPACE_TO_BATCH_ND":
            output = sketch.tensor([batch * 4, height // 2, width // 2, depth])
            split = sketch.add(name, [x, *blocks], [output])
            return sketch.add("BATCH_TO_SPACE_ND", [split, *blocks], [sketch.tensor(shape)])
        case "L2_NORMALIZATION":
            return sketch.add(name, [x], [sketch.tensor(shape, scale=1 / 128, zero=0)], "L2Norm")
        case "LOG_SOFTMAX":
            return sketch.unary(name, x, scale=1 / 16, zero=127)
    return sketch.unary(name, x)


RARE = (
    *("TRANSPOSE_CONV", "ADD_N", "GATHER", "MIRROR_PAD", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
    *("SPACE_TO_BATCH_ND", "L2_NORMALIZATION", "LOG_SOFTMAX", "ELU"),
)


def random_rare(seed, dtype="int8"):
    """Convolutions between operators that few classifiers use."""
    sketch = Sketch(dtype, seed)
    x = sketch.input(1, 16, 16, 3)
    for name in sketch.rng.choice(RARE, 3, replace=False):
        x = sketch.conv(x, sketch.rng.choice([4, 12, 24]), (1, 1))
        x = rare_step(sketch, str(name), x)
    return sketch


def random_audio(seed, dtype="int8"):
    """A model with state: LSTMs, SVDFs or streaming convolutions, by turns."""
    sketch = Sketch(dtype, seed)

    def pick(*choices):
        return choices[sketch.rng.integers(len(choices))]

    depth, layers = pick(10, 13, 40), range(pick(1, 2, 4))
    if seed % 3 == 0:
        x, time_major = sketch.input(pick(1, 2), pick(2, 5, 12), depth), seed % 2 == 1
        x = sketch.transpose(x, [1, 0, 2]) if time_major else x
        for _ in layers:
            x = sketch.lstm(x, pick(7, 16, 33), time_major)
    elif seed % 3 == 1 and dtype != "int16":
        x = sketch.input(pick(1, 2), depth)
        for _ in layers:
            x = sketch.svdf(x, pick(9, 32, 64), pick(3, 8, 32), pick(1, 2), pick("int8", "int16"))
    else:
        x = sketch.input(1, 1, 1, depth)
        for _ in layers:
            rows = pick(2, 4, 14)
            x = sketch.conv(sketch.stream(x, rows), pick(8, 30), (rows + 1, 1), same=False)
    sketch.dense(sketch.reshape(x, 1, np.prod(sketch.shape(x))), 4)
    return sketch


def random_backbone(seed):
    """A MobileNet or a ResNet as exporters write them, with explicit padding and a global mean."""
    sketch = Sketch("int8", seed)

    def pick(*choices):
        return choices[sketch.rng.integers(len(choices))]

    def padded(x):
        name, widths = pick("PAD", "PADV2"), [(0, 0), *[pick((0, 1), (1, 1))] * 2, (0, 0)]
        x = sketch.pad(x, widths)
        if name == "PADV2":
            op = sketch.operators.pop()
            sketch.add(name, [*op.inputs, sketch.tensor([1], data=[5])], op.outputs)
        return x

    side, width = pick(32, 48, 64), pick(8, 12, 16)
    x = sketch.conv(padded(sketch.input(1, side, side, pick(1, 3))), width, stride=2, same=False)
    x = sketch.pool("MAX_POOL_2D", x, (3, 3)) if seed % 3 == 2 else x
    for stride in (1, 2, 1, 2, 1):
        width, given = width * stride, x
        if seed % 3 == 2:
            x = sketch.conv(sketch.conv(x, width, stride=stride), width)
            given = sketch.conv(given, width, (1, 1), 2) if stride == 2 else given
        else:
            x = sketch.conv(x, sketch.shape(x)[3] * pick(3, 6), (1, 1)) if seed % 3 else x
            x = sketch.depthwise(padded(x) if stride == 2 else x, stride=stride, same=stride == 1)
            x = sketch.conv(x, width, (1, 1))
        if seed % 3 and sketch.shape(x) == sketch.shape(given):
            x = sketch.binary("ADD", given, x)
    x = sketch.pool("AVERAGE_POOL_2D", x) if pick(False, True) else x
    sketch.softmax(sketch.dense(sketch.reduce("MEAN", x, [1, 2]), 10))
    return sketch
