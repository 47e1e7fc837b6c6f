"""A Keras file's layers, with their weights, in an order in which they can run."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.importers import refusals
from omniflex_edge.importers.keras import vocabulary
from omniflex_edge.importers.keras.file import KerasFile
from omniflex_edge.support.errors import InputError

_PREPROCESSING = {"InputLayer", "Identity", "Dropout", "Resizing", "Reshape", "Rescaling"}
_PREPROCESSING |= {"Normalization", *vocabulary.ARITHMETIC}
SHAPE_KEYS = ("batch_shape", "batch_input_shape", "build_input_shape")
_OPERANDS = ("x", "y", "x1", "x2", "bias", "inputs", "query", "value", "key", "constant_values")
_SEVERAL_ARGUMENTS = (
    "MultiHeadAttention",
    "GetItem",
    "Take",
    "Pad",
    "Matmul",
    "Einsum",
    "TopTokens",
)
_ATTENTION_PARTS = ("query_dense", "key_dense", "value_dense", "output_dense")


class Output(NamedTuple):
    """The result of one use of a layer, as a file refers to it."""

    layer: str
    use: int
    place: int = 0
    """Among its results, if it has several."""


@dataclass(eq=False)
class KerasLayer:
    kind: str
    """As `vocabulary` names it, or `Unsupported`."""
    name: str
    settings: vocabulary.Settings
    entry: dict[str, Any]
    """As the file has it."""
    uses: list[list[Output | Floats]]
    """The arguments of each use within its model."""
    children: list["KerasLayer"] = field(default_factory=list)
    weights: list[Floats] = field(default_factory=list)

    def leaves(self) -> Iterator["KerasLayer"]:
        for child in self.children:
            yield from child.leaves() if child.kind in vocabulary.MODELS else (child,)


@dataclass(eq=False)
class LayerCall:
    layer: KerasLayer
    arguments: list["LayerCall | Floats"]


@dataclass(frozen=True)
class KerasModel:
    root: KerasLayer
    inputs: dict[str, tuple[int | None, ...]]
    """Their shapes without the batch, by name."""
    calls: list[LayerCall]
    """With nested models unfolded. The first are the inputs."""
    outputs: list[LayerCall]

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return next(iter(self.inputs.values()))

    @property
    def preprocessing(self) -> list[LayerCall]:
        """The input, and the calls after it that only resize or rescale it."""
        return list(itertools.takewhile(lambda c: c.layer.kind in _PREPROCESSING, self.calls))


def parse(file: KerasFile) -> KerasModel:
    """Layers that cannot be imported are kept, as `Unsupported` with the `reason` for it."""
    if file.config is None:
        raise InputError("it holds weights without their layers: save the model with model.save()")
    root = _ConfigParser(file.version).layer(file.config)
    if root.kind not in vocabulary.MODELS:
        raise InputError(
            f"it is a {refusals.printable(file.config['class_name'])}, whose layers are wired by "
            "code that the file does not hold. Save a Sequential or a Functional model"
        )
    inputs = {"input": _input_shape(root)}
    if root.kind == "Functional":
        children = {child.name: child for child in root.children}
        inputs = {end.layer: _input_shape(children[end.layer]) for end in _ends(root, "input")}
    calls = [LayerCall(KerasLayer("InputLayer", name, {}, {}, []), []) for name in inputs]
    outputs = _unfold(root, list(calls), calls)
    if file.listed is None:
        _weights_by_path(root, "", file.arrays)
    else:
        for layer in root.children:
            _weights_by_order(layer, file)
    return KerasModel(root, inputs, calls, outputs)


class _ConfigParser:
    def __init__(self, version: tuple[int, ...]) -> None:
        self._version, self._count = version, 0

    def layer(self, entry: dict[str, Any]) -> KerasLayer:
        self._count += 1
        if self._count > refusals.MAX_LAYERS:
            raise InputError(f"it has more than {refusals.MAX_LAYERS} layers, which is the limit")
        config = entry["config"]
        if isinstance(config, list):  # A Sequential model before Keras 2.2.3.
            config = {"layers": config}
        name = str(entry.get("name") or config.get("name"))
        nodes = entry.get("inbound_nodes", ())
        try:
            kind, settings = vocabulary.normalize(entry["class_name"], config, self._version)
            uses = [_arguments(node, config, kind) for node in nodes]
        except ValueError as error:
            kind, settings = "Unsupported", {"reason": refusals.reason(error)}
            uses = [list(_outputs(node)) for node in nodes]
        layer = KerasLayer(kind, name, settings, entry | {"config": config}, uses)
        if kind in vocabulary.MODELS:
            layer.children = [self.layer(child) for child in config["layers"]]
        if any(map(_in_training, nodes)) and (cause := self._changed_by_training(layer)):
            layer.kind, layer.settings = "Unsupported", {"reason": f"{cause} with training=True"}
        return layer

    def _changed_by_training(self, layer: KerasLayer) -> str | None:
        """The first kind of layer in this one that computes something else in training."""
        for each in (layer, *layer.leaves()):
            name, config = each.entry["class_name"], each.entry["config"]
            # Keras 3 recorded these layers' default, which is True, and overrode it in predict().
            recorded = (3,) <= self._version < (3, 16) and name.startswith("Rand")
            random = name in (*vocabulary.ONLY_IN_TRAINING, "RandomCrop") and not recorded
            learning = each.kind == "BatchNormalization" and config.get("trainable", True)
            if random or learning or config.get("rate") or config.get("dropout"):
                return refusals.printable(name)
        return None


def _in_training(node: Any) -> bool:
    """Whether a use of a layer says `training=True`."""
    if isinstance(node, dict):
        return node.get("training") is True or _in_training(node.get("kwargs"))
    return isinstance(node, list) and any(map(_in_training, node))


def _arguments(node: Any, config: vocabulary.Settings, kind: str) -> list[Output | Floats]:
    if isinstance(node, dict):
        positional, named = node["args"], node["kwargs"]
        if positional and isinstance(positional[0], list) and any(_outputs(positional[0])):
            positional = positional[0] + positional[1:]
    else:
        # Keras 2 gives a list of [layer, use, tensor, keywords], or for a function just one.
        parts = [node] if isinstance(node[0], str) else node
        positional = [part[2] if part[0] == "_CONSTANT_VALUE" else part[:3] for part in parts]
        named = parts[0][3] if parts[0][3:] else {}
        for place, constant in sorted(config.get("constants", {}).items()):
            positional.insert(int(place), constant)
    given = []
    for key, value in named.items():
        unset = value is None or value is False or (key, value) == ("data_format", "NHWC")
        if key in _OPERANDS:
            given += [] if unset else [value]
        elif not unset and key not in ("training", "name"):
            raise ValueError(f"{kind} called with {refusals.printable(key)}")
    literal = vocabulary.plain if kind == "GetItem" else _constant
    found = [next(_outputs(value), None) or literal(value) for value in (*positional, *given)]
    if len(found) > 1 and kind not in (*vocabulary.MERGES, *vocabulary.MODELS, *_SEVERAL_ARGUMENTS):
        raise ValueError(f"{kind} with more than one argument")
    return found


def _outputs(value: Any) -> Iterator[Output]:
    """Every reference to a layer's result within a piece of JSON."""
    match value:
        case [str(layer), int(use), int(place), *rest] if layer != "_CONSTANT_VALUE":
            yield Output(layer, use, place)
            yield from _outputs(rest)
        case list() | dict():
            for item in map(value.get, sorted(value)) if isinstance(value, dict) else value:
                yield from _outputs(item)


def _constant(value: Any) -> Floats:
    return np.array(vocabulary.plain(value), np.float32)


def _ends(model: KerasLayer, side: str) -> list[Output]:
    return list(_outputs(model.entry["config"][f"{side}_layers"]))


def _unfold(layer: KerasLayer, arguments: list[Any], calls: list[LayerCall]) -> list[LayerCall]:
    """Append what one use of a layer or a model comes to, and return its results."""
    if layer.kind not in vocabulary.MODELS:
        refusals.within(len(calls), refusals.MAX_LAYERS, "uses of layers or more")
        calls.append(LayerCall(layer, arguments))
        return calls[-1:]
    before = len(calls)
    if layer.kind == "Functional":
        arguments = _unfold_functional(layer, arguments, calls)
    else:
        for child in layer.children:
            arguments = (
                arguments if child.kind == "InputLayer" else _unfold(child, arguments, calls)
            )
    if len(calls) == before:
        return _unfold(KerasLayer("Identity", layer.name, {}, {}, []), arguments, calls)
    return arguments


def _unfold_functional(
    model: KerasLayer, arguments: list[LayerCall], calls: list[LayerCall]
) -> list[LayerCall]:
    inputs, outputs = _ends(model, "input"), _ends(model, "output")
    waiting = [(child, *use) for child in model.children for use in enumerate(child.uses)]
    refusals.within(len(waiting), refusals.MAX_LAYERS, "uses of layers")
    # Some versions of Keras number a nested model's uses from 1, and others from 0.
    first: dict[str, int] = {}
    for output in (*outputs, *(a for *_, use in waiting for a in use if isinstance(a, Output))):
        first[output.layer] = min(first.get(output.layer, output.use), output.use)
    results = {end[:2]: [argument] for end, argument in zip(inputs, arguments, strict=True)}

    def result(output: Output) -> LayerCall:
        found = results[output[:2]]
        if found[0].layer.kind not in ("Split", "Unsupported"):
            return found[output.place]
        part = KerasLayer("Part", output.layer, {"place": output.place}, {}, [])
        return _unfold(part, found[:1], calls)[0]

    while not all(output[:2] in results for output in outputs):
        ready = (
            place
            for place, (*_, use) in enumerate(waiting)
            if all(a[:2] in results for a in use if isinstance(a, Output))
        )
        if (place := next(ready, None)) is None:
            raise InputError("its layers do not lead from its inputs to its outputs")
        child, number, use = waiting.pop(place)
        given = [result(a) if isinstance(a, Output) else a for a in use]
        results[child.name, number + first.get(child.name, 0)] = _unfold(child, given, calls)
    return [result(output) for output in outputs]


def _input_shape(layer: KerasLayer) -> tuple[int | None, ...]:
    config = layer.entry["config"]
    for key in SHAPE_KEYS:
        if shape := config.get(key):
            return tuple(vocabulary.plain(shape)[1:])
    if not layer.children:
        raise InputError("it does not say what shape its input has: build it before saving it")
    return _input_shape(layer.children[0])


def _weights_by_path(model: KerasLayer, path: str, arrays: dict[str, Floats]) -> None:
    """A `.keras` file names each layer's group after its class, and counts those of one class."""
    seen: Counter[str] = Counter()
    for layer in model.children:
        words = vocabulary.snake_case(layer.entry["class_name"])
        group = f"{path}layers/{words}{f'_{seen[words]}' if seen[words] else ''}/"
        seen[words] += 1
        _weights_by_path(layer, group, arrays)
        count = sum(vocabulary.weight_counts(layer.kind, layer.settings))
        if layer.kind == "MultiHeadAttention":
            arrays = {re.sub(r"/_(\w+_dense)/", r"/\1/", name): a for name, a in arrays.items()}
            names = [
                f"{group}{part}/vars/{n}" for part in _ATTENTION_PARTS for n in range(count // 4)
            ]
        else:
            names = [f"{group}vars/{n}" for n in range(count)]
        if not arrays.keys() >= set(names):
            raise InputError(
                f"it lacks the weights of its layer {refusals.printable(layer.name)!r}"
            )
        layer.weights = [arrays[name] for name in names]


def _weights_by_order(outer: KerasLayer, file: KerasFile) -> None:
    """An `.h5` file lists a nested model's trainable weights first, and then all the others."""
    assert file.listed is not None
    leaves = list(outer.leaves()) if outer.children else [outer]
    # Some versions of Keras 2 stored the state of a random layer among the weights.
    names = [name for name in file.listed.get(outer.name, ()) if "StateVar" not in name]
    frozen = file.version >= (3,) and not outer.entry["config"].get("trainable", True)
    early, late = [], []
    for layer in leaves:
        learnt, others = vocabulary.weight_counts(layer.kind, layer.settings)
        trainable = learnt * (layer.entry["config"].get("trainable", True) and not frozen)
        early += [layer] * trainable
        late += [layer] * (learnt + others - trainable)
    if len(names) == len(early) + len(late):
        for layer, name in zip(early + late, names, strict=True):
            layer.weights.append(file.arrays[name])
    elif all(layer.kind != "Unsupported" for layer in leaves):
        raise InputError(
            f"it has {len(names)} weights for its layer {refusals.printable(outer.name)!r}, "
            f"which takes {len(early) + len(late)}"
        )
