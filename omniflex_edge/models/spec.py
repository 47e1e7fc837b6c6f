"""A model's architecture as users choose it, and the graph that follows from it."""

import math
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from pydantic import ValidationError, model_validator

from omniflex_edge.graph import Graph, Node, Shape, ops, passes
from omniflex_edge.graph.builder import Builder
from omniflex_edge.models.stem import StemLayer, add_stem, pair
from omniflex_edge.support.documents import Record, describe
from omniflex_edge.support.errors import InputError

ModelName = Literal["omnivig", "flexivit", "hybrid"]
MODELS: tuple[ModelName, ...] = get_args(ModelName)
Fusion = Literal["sum", "weighted", "gated"]
WINDOWS = (3, 5, 7)

MAX_ATTENTION_TOKENS = 4096
MAX_GRAPH_TOKENS = 16384
MAX_SIDE = 512
MAX_INPUT_CHANNELS = 4
MAX_CLASSES = 1000
MAX_CHANNELS = 2048
MAX_WIDTH = 256
"""Of the tokens that attention reads."""
MAX_HEADS = 16
MAX_DEPTH = 8
MAX_KERNEL = 16
MAX_STEM_LAYERS = 128

# From -1 to 1, with zero on a whole byte, so that integer formats pad with exactly that.
CENTRING = ops.Scale(gain=(255 / 128,), offset=(-1.0,))


class Backbone(Record):
    """A pretrained network up to a cut."""

    name: str
    cut: str | None = None
    """The block after which it ends."""
    origin: str
    licence: Literal["Apache-2.0"] | None = None
    """None where it is not known, as for a user's own file."""
    nodes: tuple[Node, ...]
    """They read the image, and so include any scaling of it."""

    @property
    def credit(self) -> str:
        """A sentence for wherever the model goes."""
        return f"The weights come from {self.origin}. Their licence: {self.licence or 'not known'}."

    def __str__(self) -> str:
        return f"{self.name}:{self.cut}" if self.cut else self.name


class Macs(NamedTuple):
    """Multiply-accumulates for one image, by part of the model."""

    stem: int
    graph: int
    attention: int
    head: int

    @property
    def branches(self) -> int:
        """What the paper's Table 1 counts: everything but the stem and the head."""
        return self.graph + self.attention

    @property
    def total(self) -> int:
        return sum(self)


class ModelSpec(Record):
    """Everything that decides a model's architecture. Build one with `ModelSpec.create`.

    The backbone and then the stem give the feature map, which one of the paper's three heads
    classifies.
    """

    model: ModelName
    input_shape: tuple[int, int, int]
    classes: int
    stem: tuple[StemLayer, ...]
    heads: int = 4
    position: bool = False
    dropout: float = 0.0
    normalized: bool = False
    """Whether the stem centres its input, and has batch normalization after every kernel."""
    backbone: Backbone | None = None
    fusion: Fusion = "sum"
    window: int = 3
    """The side of the graph branch's neighbourhood."""
    depth: int = 1
    """How many of the model's layers are stacked on the feature map."""

    @classmethod
    def create(cls, **fields: object) -> "ModelSpec":
        """Like the constructor, but a bad field raises `InputError`."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InputError(describe(error)) from None

    def model_copy(self, *, update: Any = None, deep: bool = False) -> "ModelSpec":
        """Pydantic's own would copy the cached graphs too."""
        fields = {name: getattr(self, name) for name in ModelSpec.model_fields}
        return ModelSpec.model_construct(**fields | dict(update or {}))

    @model_validator(mode="after")
    def _within_limits(self) -> "ModelSpec":
        _require("the picture's height", self.input_shape[0], 1, MAX_SIDE)
        _require("the picture's width", self.input_shape[1], 1, MAX_SIDE)
        _require("the number of colour channels", self.input_shape[2], 1, MAX_INPUT_CHANNELS)
        _require("the number of classes", self.classes, 2, MAX_CLASSES)
        _require("the number of heads", self.heads, 1, MAX_HEADS)
        self._check_variant()
        least = 0 if self.backbone else 1
        _require("the number of stem layers", len(self.stem), least, MAX_STEM_LAYERS)
        _require("the dropout rate", self.dropout, 0, 0.95)
        for layer in self.stem:
            if layer.kind in ("conv", "dense"):
                _require(f"the width of {layer}", layer.channels, 1, MAX_CHANNELS)
            for size, step in zip(pair(layer.kernel), pair(layer.stride), strict=True):
                _require(f"the kernel of {layer}", size, 1, MAX_KERNEL)
                _require(f"the stride of {layer}", step, 1, MAX_KERNEL)
            if not isinstance(layer.pad, str):
                _require(f"the padding of {layer}", max(layer.pad), 0, MAX_KERNEL)
        self._check_tokens()
        return self

    def _check_variant(self) -> None:
        _require("the depth", self.depth, 1, MAX_DEPTH)
        if self.window not in WINDOWS:
            raise ValueError(f"the window must be 3, 5 or 7, but is {self.window}")
        if self.window != 3 and not self.has_graph:
            raise ValueError(f"--window is for the graph branch, and {self.model} has none")
        if self.fusion != "sum" and self.model != "hybrid":
            raise ValueError(f"--fusion joins the hybrid's two branches, and {self.model} has one")

    def _check_tokens(self) -> None:
        limit = MAX_ATTENTION_TOKENS if self.has_attention else MAX_GRAPH_TOKENS
        if self.tokens > limit:
            height, width, _ = self.input_shape
            halvings = max(1, math.ceil(math.log(height * width / 256, 4)))
            stem = ",".join(["16x3s2"] * (halvings - 1) + ["32x3s2"])
            cure = "a later cut" if self.backbone else f"strides, such as --stem {stem}"
            raise ValueError(
                f"a {height}x{width} picture through {self.trunk_text} gives {self.tokens:,} "
                f"tokens, and {self.model} takes at most {limit:,}. Use {cure}, or smaller pictures"
            )
        if self.has_attention and self.width > MAX_WIDTH:
            raise ValueError(
                f"{self.trunk_text} ends in {self.width:,} channels, and attention takes at most "
                f"{MAX_WIDTH}. Use --width {MAX_WIDTH} or less, or --model omnivig"
            )

    @property
    def summary(self) -> str:
        return f"{self.model}{self.variant_text} with {self.trunk_text} and {self.tokens} tokens."

    @property
    def credit(self) -> str | None:
        return self.backbone.credit if self.backbone else None

    @property
    def licence(self) -> str | None:
        """Of the weights that others trained, where it is known."""
        return self.backbone.licence if self.backbone else None

    @property
    def has_graph(self) -> bool:
        return self.model in ("omnivig", "hybrid")

    @property
    def has_attention(self) -> bool:
        return self.model in ("flexivit", "hybrid")

    @property
    def stem_text(self) -> str:
        return ",".join(map(str, self.stem))

    @property
    def variant_text(self) -> str:
        """The flags by which the head differs from the paper's, each with a space before it."""
        chosen = self.model_dump(include={"fusion", "window", "depth"}, exclude_defaults=True)
        return "".join(f" --{name} {value}" for name, value in chosen.items())

    @property
    def trunk_text(self) -> str:
        """What gives the feature map, in words."""
        parts = [f"the backbone {self.backbone}"] * bool(self.backbone)
        return " and ".join(parts + [f"the stem {self.stem_text}"] * bool(self.stem))

    @cached_property
    def trunk(self) -> Graph:
        """The graph as far as the feature map."""
        builder = Builder(self.input_shape, self.backbone.nodes if self.backbone else ())
        if self.normalized and not self.backbone:
            builder.add("centred", CENTRING)
        add_stem(builder, self.stem, self.normalized)
        if self.position:
            builder.add("position", ops.PositionBias(activation=builder.take_activation()))
        return builder.graph()

    @cached_property
    def graph(self) -> Graph:
        """The layers as they are trained: sections 3 and 4 of the paper."""
        builder = Builder(self.input_shape, self.trunk.nodes)
        for layer in range(1, self.depth + 1):
            self._add_layer(builder, "" if layer == 1 else str(layer))
        builder.add("mean", ops.Mean())
        if self.dropout:
            builder.add("dropout", ops.Dropout(rate=self.dropout))
        builder.add("head", ops.Dense(channels=self.classes))
        return builder.graph()

    def _add_layer(self, builder: Builder, number: str) -> None:
        features, branches, gate = builder.last, {}, []
        if self.has_graph:
            contrast = builder.add(f"contrast{number}", ops.Contrast(size=self.window))
            update = builder.add(f"graph{number}", ops.Conv(channels=self.width))
            branches["graph"] = builder.add(f"updated{number}", ops.Add(), features, update)
            if self.fusion == "gated":
                biases = ops.Conv(channels=self.heads, bias=False)
                gate = [builder.add(f"graph{number}_gate", biases, contrast)]
        if self.has_attention:
            node = Node(
                name=f"attention{number}",
                op=ops.SelfAttention(heads=self.heads),
                inputs=(features, *gate),
                prefix=None if number else "",
            )
            branches["attention"] = builder.append(node)
        if self.fusion == "weighted":
            for name, branch in branches.items():
                branches[name] = builder.add(f"{name}{number}_share", ops.Gain(), branch)
        if len(branches) > 1:
            builder.add(f"fused{number}", ops.Add(), *branches.values())

    @cached_property
    def folded_graph(self) -> Graph:
        """The layers as they are exported."""
        return passes.folded_graph(self.graph)

    @property
    def feature_shape(self) -> Shape:
        return self.trunk.shapes[self.trunk.output]

    @property
    def tokens(self) -> int:
        return self.feature_shape[0] * self.feature_shape[1]

    @property
    def width(self) -> int:
        return self.feature_shape[2]

    @property
    def parameters(self) -> int:
        """Trainable parameters, before any folding."""
        return self.graph.parameters

    @property
    def macs(self) -> Macs:
        """MACs of the layers as the paper defines them (its equation 8, for any head count)."""
        return self._by_part(self.graph)

    @property
    def folded_macs(self) -> Macs:
        """MACs after the fold, which merges projections and moves the graph layer into the head."""
        return self._by_part(self.folded_graph)

    def _by_part(self, graph: Graph) -> Macs:
        parts = dict.fromkeys(Macs._fields, 0)
        for name, count in graph.macs.items():
            named = [part for part in parts if name.startswith(part)]
            parts[named[0] if named and name not in self.trunk.shapes else "stem"] += count
        return Macs(**parts)


def _require(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{what} must be between {low} and {high:,}, but is {value:,}")
