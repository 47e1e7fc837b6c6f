"""The shape of a model, with its parameters and MACs as formulas."""

import math
import re
from typing import Literal, NamedTuple, get_args

from pydantic import ValidationError, model_validator

from omniflex_edge.support.documents import Record, describe
from omniflex_edge.support.errors import InputError

ModelName = Literal["omnivig", "flexivit", "hybrid"]
MODELS: tuple[ModelName, ...] = get_args(ModelName)

LAYER_NORM_EPSILON = 1e-3

MAX_ATTENTION_TOKENS = 4096
MAX_GRAPH_TOKENS = 16384
MAX_SIDE = 512
MAX_INPUT_CHANNELS = 4
MAX_CLASSES = 1000
MAX_WIDTH = 256
MAX_HEADS = 16
MAX_KERNEL = 16
MAX_STEM_LAYERS = 8

Shape = tuple[int, int, int]


class Conv(Record):
    """One convolution of the stem: square kernel, `same` padding, bias and ReLU."""

    channels: int
    kernel: int
    stride: int

    def __str__(self) -> str:
        return f"{self.channels}x{self.kernel}s{self.stride}"

    def output_shape(self, shape: Shape) -> Shape:
        return math.ceil(shape[0] / self.stride), math.ceil(shape[1] / self.stride), self.channels

    def padding(self, side: int) -> tuple[int, int]:
        """Zeros before and after an axis. As in TensorFlow, the odd one goes after."""
        total = max((math.ceil(side / self.stride) - 1) * self.stride + self.kernel - side, 0)
        return total // 2, total - total // 2


def parse_stem(text: str) -> tuple[Conv, ...]:
    """Read `16x3s2,32x3s1`: each part is `<channels>x<kernel>s<stride>`."""
    stem = []
    for part in text.split(","):
        match = re.fullmatch(r"(\d{1,9})x(\d{1,9})s(\d{1,9})", part.strip().lower())
        if not match:
            raise InputError(
                f"{part.strip()!r} in the stem is not <channels>x<kernel>s<stride>, such as 32x3s1"
            )
        stem.append(Conv(channels=int(match[1]), kernel=int(match[2]), stride=int(match[3])))
    return tuple(stem)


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
    """Everything that decides a model's architecture. Build one with `ModelSpec.create`."""

    model: ModelName
    input_shape: Shape
    classes: int
    stem: tuple[Conv, ...]
    heads: int = 4
    position: bool = False
    dropout: float = 0.0

    @classmethod
    def create(cls, **fields: object) -> "ModelSpec":
        """Like the constructor, but a bad field raises `InputError`."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InputError(describe(error)) from None

    @model_validator(mode="after")
    def _within_limits(self) -> "ModelSpec":
        _require("the picture's height", self.input_shape[0], 1, MAX_SIDE)
        _require("the picture's width", self.input_shape[1], 1, MAX_SIDE)
        _require("the number of colour channels", self.input_shape[2], 1, MAX_INPUT_CHANNELS)
        _require("the number of classes", self.classes, 2, MAX_CLASSES)
        _require("the number of heads", self.heads, 1, MAX_HEADS)
        _require("the number of stem convolutions", len(self.stem), 1, MAX_STEM_LAYERS)
        _require("the dropout rate", self.dropout, 0, 0.95)
        for conv in self.stem:
            _require(f"the width of {conv}", conv.channels, 1, MAX_WIDTH)
            _require(f"the kernel of {conv}", conv.kernel, 1, MAX_KERNEL)
            _require(f"the stride of {conv}", conv.stride, 1, MAX_KERNEL)
        limit = MAX_ATTENTION_TOKENS if self.has_attention else MAX_GRAPH_TOKENS
        if self.tokens > limit:
            height, width, _ = self.input_shape
            halvings = max(1, math.ceil(math.log(height * width / 256, 4)))
            cure = ",".join(["16x3s2"] * (halvings - 1) + ["32x3s2"])
            raise ValueError(
                f"a {height}x{width} picture through the stem {self.stem_text} gives "
                f"{self.tokens:,} tokens, and {self.model} takes at most {limit:,}. "
                f"Use strides, such as --stem {cure}, or smaller pictures"
            )
        return self

    @property
    def has_graph(self) -> bool:
        return self.model != "flexivit"

    @property
    def has_attention(self) -> bool:
        return self.model != "omnivig"

    @property
    def stem_text(self) -> str:
        return ",".join(map(str, self.stem))

    @property
    def shapes(self) -> list[Shape]:
        """The input's shape, then the shape after each convolution of the stem."""
        shapes = [self.input_shape]
        for conv in self.stem:
            shapes.append(conv.output_shape(shapes[-1]))
        return shapes

    @property
    def feature_shape(self) -> Shape:
        return self.shapes[-1]

    @property
    def tokens(self) -> int:
        return self.feature_shape[0] * self.feature_shape[1]

    @property
    def width(self) -> int:
        return self.stem[-1].channels

    @property
    def _kernel_sizes(self) -> list[int]:
        return [
            conv.kernel**2 * shape[2] * conv.channels
            for conv, shape in zip(self.stem, self.shapes, strict=False)
        ]

    @property
    def parameters(self) -> int:
        """Trainable parameters of the paper's layers, before any folding."""
        c, heads = self.width, self.heads
        stem = sum(self._kernel_sizes) + sum(conv.channels for conv in self.stem)
        position = self.tokens * c * self.position
        graph = (c * c + c) * self.has_graph
        attention = (4 * heads * c * c + 3 * heads * c + c + 2 * c) * self.has_attention
        return stem + position + graph + attention + (c + 1) * self.classes

    @property
    def macs(self) -> Macs:
        """MACs of the layers as the paper defines them (its equation 8, for any head count)."""
        n, c = self.tokens, self.width
        return Macs(
            stem=sum(
                size * shape[0] * shape[1]
                for size, shape in zip(self._kernel_sizes, self.shapes[1:], strict=True)
            ),
            graph=n * c * c * self.has_graph,
            attention=self.heads * (4 * n * c * c + 2 * n * n * c) * self.has_attention,
            head=c * self.classes,
        )

    @property
    def folded_macs(self) -> Macs:
        """MACs after the fold, which merges projections and moves the graph layer into the head."""
        n, c = self.tokens, self.width
        return Macs(
            stem=self.macs.stem,
            graph=0,
            attention=self.heads * (2 * n * c * c + 2 * n * n * c) * self.has_attention,
            head=(2 * self.has_graph + self.has_attention) * c * self.classes,
        )


def _require(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{what} must be between {low} and {high:,}, but is {value:,}")
