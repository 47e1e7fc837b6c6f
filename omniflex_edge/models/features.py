"""The layers of a user's Keras model that come before its head, as a backbone."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from omniflex_edge.graph import IMAGE, Graph, Network, Node, Shape, ops, passes
from omniflex_edge.importers import pixels
from omniflex_edge.importers.keras.importer import stated_range
from omniflex_edge.importers.keras.layers import KerasModel, LayerCall
from omniflex_edge.importers.keras.translate import KerasTranslation
from omniflex_edge.importers.pixels import IMAGENET
from omniflex_edge.importers.source import probes, prove
from omniflex_edge.support.errors import InputError


class Pixels(NamedTuple):
    """What a network takes for black and for white, in each of its channels or in all."""

    black: Any
    white: Any
    bgr: bool = False


_HEAD = {"Flatten", "Reshape", "Dense", "PositionBias", "MultiHeadAttention"}
_HEAD |= {"GlobalAveragePooling2D", "GlobalMaxPooling2D"}
_CAFFE_MEANS = np.array([103.939, 116.779, 123.68])
_SIGNED = Pixels(-1, 1)
_APPLICATIONS = {
    # A layer's name that only this family of keras.applications has, and its preprocess_input.
    "conv_dw_1": _SIGNED,  # MobileNet
    "expanded_conv_depthwise": _SIGNED,  # MobileNetV2
    "conv2_block1_preact_bn": _SIGNED,  # ResNetV2
    "block2_sepconv1": _SIGNED,  # Xception
    "mixed0": _SIGNED,  # InceptionV3
    "conv2_block1_concat": Pixels(*np.array(IMAGENET)),  # DenseNet
    "conv2_block1_add": Pixels(-_CAFFE_MEANS, 255 - _CAFFE_MEANS, bgr=True),  # ResNet
    "block1_pool": Pixels(-_CAFFE_MEANS, 255 - _CAFFE_MEANS, bgr=True),  # VGG
}


class Features:
    """For pictures of one shape, whatever shape the model was saved with."""

    def __init__(self, model: KerasModel, input_shape: Shape) -> None:
        rows, columns, channels = input_shape
        if len(model.input_shape) != 3:
            raise InputError(f"its input has the shape {model.input_shape}, which has no channels")
        self._gray = (channels, model.input_shape[2]) == (1, 3)
        if channels != model.input_shape[2] and not self._gray:
            cure = ": use --gray" if model.input_shape[2] == 1 else ""
            raise InputError(
                f"it takes {model.input_shape[2]} channels, and the pictures have {channels}{cure}"
            )
        self._calls, self.pixels = _before_head(model), _pixels(model)
        shape = rows, columns, 3 if self._gray else channels
        translation = KerasTranslation({IMAGE: (1, *shape)})
        last = translation.run(self._calls, [IMAGE])[self._calls[-1]]
        self._proved = passes.simplify(translation.network([last]))
        self.network = self._network = pixels.taking_pixels(self._proved, self.pixels[:2])
        if self._gray or self.pixels.bgr:
            self.network = _reading(self._network, [0, 0, 0] if self._gray else [2, 1, 0])
        self.ends = dict(enumerate(_block_ends(self._network.graph), 1))
        """The node that ends each block."""
        if not self.ends:
            raise InputError("it has no convolution before its head")

    def prove(self) -> None:
        """Compare the deepest map with Keras's."""
        from omniflex_edge.importers.keras import oracle

        inputs = pixels.in_range(probes(self._proved.graph.input_shape), self.pixels[:2])
        prove(
            self._proved, [inputs], [oracle.replay(self._calls, [inputs])[self._calls[-1]]], "Keras"
        )


def _before_head(model: KerasModel) -> list[LayerCall]:
    def is_body(call: LayerCall) -> bool:
        activation, _ = call.layer.settings.get("activation", ("linear", {}))
        return call.layer.kind not in _HEAD and activation not in ("softmax", "sigmoid")

    body = list(itertools.takewhile(is_body, model.calls))
    # A last average is sized for the pictures that the model was saved with.
    while body[-1].layer.kind in ("AveragePooling2D", "Dropout"):
        body.pop()
    copies: dict[LayerCall, LayerCall] = {}
    for call in body:
        layer = call.layer
        if layer.kind == "Resizing":
            layer = replace(layer, kind="Identity", settings={})
        arguments = [copies[a] if isinstance(a, LayerCall) else a for a in call.arguments]
        copies[call] = LayerCall(layer, arguments)
    return list(copies.values())


def _pixels(model: KerasModel) -> Pixels:
    """What the file's first layers show, or else what its family of networks takes."""
    if stated := stated_range(model):
        return Pixels(*stated)
    names = {call.layer.name for call in model.calls}
    return next((taken for name, taken in _APPLICATIONS.items() if name in names), Pixels(0, 1))


def _block_ends(graph: Graph) -> list[str]:
    """A block ends where no connection passes it by, and the next convolution begins."""
    ends, unread, ended = [], len(graph.readers[IMAGE]), False
    for node, following in itertools.zip_longest(graph.nodes, graph.nodes[1:]):
        unread -= len(node.inputs)
        if isinstance(node.op, ops.Convolution | ops.Pad):
            ended = isinstance(node.op, ops.Conv)
        begins = following is None or isinstance(following.op, ops.Convolution | ops.Pad)
        if ended and begins and not unread:
            ends.append(node.name)
        unread += len(graph.readers[node.name])
    return ends


def _reading(network: Network, channels: list[int]) -> Network:
    """The network on pictures of which it takes these channels, as a gray one's three times."""
    graph, arrays = network.graph, dict(network.arrays)
    mixing = np.eye(max(channels) + 1, dtype=np.float32)[:, channels]
    shape, nodes = (*graph.input_shape[:2], len(mixing)), list(graph.nodes)
    first = next(iter(itertools.filterfalse(_treats_channels_alike, nodes)), nodes[-1])
    before = [IMAGE, *(node.name for node in nodes[: nodes.index(first)])]
    if isinstance(first.op, ops.Conv) and all(len(graph.readers[name]) == 1 for name in before):
        arrays[first.key("kernel")] = mixing @ network.weights_of(first)["kernel"]
        return Network(Graph.chain(shape, nodes), arrays)
    colour = Node(name="colour", op=ops.Conv(channels=3, bias=False), inputs=(IMAGE,))
    nodes = [
        node.model_copy(
            update={"inputs": tuple(colour.name if n == IMAGE else n for n in node.inputs)}
        )
        for node in nodes
    ]
    graph = Graph.chain(shape, [colour, *nodes])
    return Network(graph, arrays | {colour.key("kernel"): mixing[None, None]})


def _treats_channels_alike(node: Node) -> bool:
    if isinstance(node.op, ops.Scale):
        return node.op.uniform
    return isinstance(node.op, ops.Pad)
