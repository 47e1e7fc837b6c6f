"""A model's architecture as users choose it."""

from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from pydantic import Field, ValidationError, model_validator

from omniflex_edge.graph import Graph, Node, Shape, passes
from omniflex_edge.models import layers, limits
from omniflex_edge.models.cells import Cells
from omniflex_edge.models.stem import StemLayer
from omniflex_edge.support.documents import Record, describe
from omniflex_edge.support.errors import InputError

ModelName = Literal["omnivig", "flexivit", "hybrid", "plain"]
MODELS: tuple[ModelName, ...] = get_args(ModelName)[:3]
"""The paper's. A plain model is a detector without any of their layers."""
Fusion = Literal["sum", "weighted", "gated"]
KeepBy = Literal["contrast", "grid"]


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
    classifies. With `cells` it is a detector, and the paper's layers work on those.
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
    patch: tuple[int, ...] = Field((), exclude_if=lambda sizes: not sizes)
    """The sizes, in rising order, that the stem's first layer is trained at. It has the last."""
    keep: int | None = Field(None, exclude_if=lambda count: count is None)
    """How many tokens attention gets, if not all."""
    keep_by: KeepBy = Field("contrast", exclude_if=lambda rule: rule == "contrast")
    cells: Cells | None = Field(None, exclude_if=lambda cells: cells is None)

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
        limits.check(self)
        return self

    @property
    def summary(self) -> str:
        if self.cells:
            rows, columns, _ = self.feature_shape
            return f"A detector: {self.model} with {self.trunk_text} and {rows}x{columns} cells."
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
        flags = {"fusion", "window", "depth", "patch", "keep", "keep_by"}
        chosen = self.model_dump(include=flags, exclude_defaults=True)
        chosen |= {"patch": ",".join(map(str, self.patch))} if self.patch else {}
        return "".join(f" --{name.replace('_', '-')} {value}" for name, value in chosen.items())

    @property
    def trunk_text(self) -> str:
        """What gives the feature map, in words."""
        parts = [f"the backbone {self.backbone}"] * bool(self.backbone)
        return " and ".join(parts + [f"the stem {self.stem_text}"] * bool(self.stem))

    @cached_property
    def trunk(self) -> Graph:
        """The graph as far as the feature map."""
        return layers.trunk(self)

    @cached_property
    def graph(self) -> Graph:
        return layers.whole(self)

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
    def attended_tokens(self) -> int:
        return self.keep or self.tokens

    @property
    def stride(self) -> int:
        """Of a detector."""
        assert self.cells
        return self.cells.stride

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
