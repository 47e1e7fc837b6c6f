"""Seeded random models, in which every operator occurs with awkward settings."""

import numpy as np

from omniflex_edge.graph import Network, Node, Window, ops
from omniflex_edge.graph.builder import Builder
from omniflex_edge.models.spec import MODELS, Backbone, ModelSpec
from omniflex_edge.models.stem import parse_stem

VARIANTS = {
    "weighted": {"model": "hybrid", "fusion": "weighted", "window": 5},
    "gated": {"model": "hybrid", "fusion": "gated", "heads": 5},
    "gated-stack": {"model": "hybrid", "fusion": "gated", "depth": 2},
    "weighted-stack": {"model": "hybrid", "fusion": "weighted", "depth": 2, "heads": 1},
    "attention-stack": {"model": "flexivit", "depth": 3, "heads": 2},
    "graph-stack": {"model": "omnivig", "depth": 2, "window": 7},
}


def random_network(seed):
    """Odd seeds end in one of the paper's heads, and even ones in a plain classifier.

    The name of one of `VARIANTS` may stand for a seed.
    """
    if seed in VARIANTS:
        stem = parse_stem("10x3s2")
        return Network.random(
            ModelSpec(input_shape=(9, 6, 2), classes=4, stem=stem, **VARIANTS[seed]).graph
        )
    rng = np.random.default_rng(seed)
    shape = (*map(int, rng.integers(7, 20, 2)), int(rng.choice([1, 2, 3])))
    builder, classes = Builder(shape), int(rng.integers(2, 9))
    if rng.random() < 0.6:
        offsets = tuple(-rng.integers(100, 156, shape[2]) / 128)
        builder.add("centred", ops.Scale(gain=(255 / 128,), offset=offsets[: rng.choice([1, 3])]))
    _convolution(builder, rng)
    for _ in range(rng.integers(2, 6)):
        rng.choice([_convolution, _depthwise, _residual, _pooling, _loose])(builder, rng)
    if seed % 2:
        spec = ModelSpec(
            model=MODELS[seed // 2 % 3],
            input_shape=shape,
            classes=classes,
            stem=(),
            heads=int(rng.integers(1, 4)),
            position=bool(rng.integers(2)),
            backbone=Backbone(name="random", origin="a test", nodes=builder.nodes),
        )
        return Network.random(spec.graph, seed)
    _classifier(builder, rng, classes, ending=seed // 2 % 3)
    return Network.random(builder.graph(), seed)


def random_pixels(network, count=16):
    """uint8 images of every brightness."""
    rng = np.random.default_rng(0)
    noise = rng.random((count, *network.graph.input_shape))
    return np.round(255 * noise ** rng.uniform(0.4, 2.5, (count, 1, 1, 1))).astype(np.uint8)


def _add(builder, op, *inputs):
    name = f"{op.kind}{len(builder.nodes)}"
    return builder.append(Node(name=name, op=op, inputs=inputs or (builder.last,)))


def _activation(rng):
    return str(rng.choice(["linear", "relu", "relu", "relu6"]))


def _window(builder, rng, uneven=True):
    shape = builder.shape
    size = tuple(int(min(rng.integers(1, 5), side)) for side in shape[:2])
    stride = tuple(int(rng.choice([1, 1, 2, 3])) if side > 5 else 1 for side in shape[:2])
    style = rng.integers(3 if uneven else 2)
    if style == 0:
        return Window.same(shape, size, stride)
    padding = tuple(map(int, rng.integers(0, 3, 4) * (style == 2)))
    return Window(size=size, stride=stride, padding=padding)


def _finish(builder, rng, kind, **settings):
    """A layer with a kernel, half the time with batch normalization."""
    if rng.random() < 0.5:
        return _add(builder, kind(activation=_activation(rng), **settings))
    _add(builder, kind(bias=False, **settings))
    return _add(builder, ops.BatchNorm(activation=_activation(rng)))


def _convolution(builder, rng):
    _finish(builder, rng, ops.Conv, channels=int(rng.integers(3, 21)), window=_window(builder, rng))


def _depthwise(builder, rng):
    multiplier = 2 if builder.shape[2] < 10 and rng.random() < 0.4 else 1
    _finish(builder, rng, ops.DepthwiseConv, multiplier=multiplier, window=_window(builder, rng))


def _residual(builder, rng):
    skip, shape = builder.last, builder.shape
    _finish(builder, rng, ops.Conv, channels=int(rng.integers(4, 25)))
    _finish(builder, rng, ops.DepthwiseConv, window=Window.same(shape, (3, 3)))
    branch = _add(builder, ops.Conv(channels=shape[2]))
    _add(builder, ops.Add(activation=_activation(rng)), skip, branch)


def _pooling(builder, rng):
    kind = ops.MaxPool if rng.random() < 0.5 else ops.AveragePool
    _add(builder, kind(window=_window(builder, rng, uneven=False)))


def _loose(builder, rng):
    """Layers that may have no neighbour to fold into."""
    loose = [ops.Pad(padding=(1, 0, 0, 2)), ops.BatchNorm(), ops.Activate(activation="relu6")]
    for index in rng.permutation(3)[:2]:
        _add(builder, loose[index])


def _classifier(builder, rng, classes, ending):
    if ending == 0:
        _finish(builder, rng, ops.Dense, channels=int(rng.integers(8, 20)))
    elif ending == 1:
        _add(builder, ops.Mean())
        _add(builder, ops.Dropout(rate=0.2))
    if ending == 2:
        _add(builder, ops.Conv(channels=classes, activation="relu"))
        _add(builder, ops.Mean())
    else:
        _add(builder, ops.Dense(channels=classes))
