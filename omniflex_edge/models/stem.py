"""The layers of `--stem`: their text, and their nodes. docs/models.md has the syntax."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from omniflex_edge.graph import Window, ops
from omniflex_edge.graph.builder import Builder
from omniflex_edge.graph.window import Padding, Pair
from omniflex_edge.support.documents import Record
from omniflex_edge.support.errors import InputError

_N = r"\d{1,9}"
_WINDOW = rf"(?P<kernel>{_N}(?:x{_N})?)s(?P<stride>{_N}(?:x{_N})?)"
_FORMS = {
    "conv": rf"(?P<channels>{_N})x{_WINDOW}",
    "dw": f"dw{_WINDOW}",
    "max": f"max{_WINDOW}",
    "avg": f"avg{_WINDOW}",
    "dense": rf"dense(?P<channels>{_N})",
    "add": rf"add(?P<span>{_N})",
}
_OPTIONS = {
    "activation": ("conv", "dw", "dense", "add"),
    "batch_norm": ("conv", "dw", "dense"),
    "pad": ("conv", "dw", "max", "avg"),
}


def _optional(default: object) -> Any:
    """A field that JSON leaves out at its default, so a plain convolution has just its three."""
    return Field(default, exclude_if=lambda value: value == default)


class StemLayer(Record):
    """By default a convolution with `same` padding and ReLU. A pair is (rows, columns)."""

    # These three have no defaults, since the keys of stored runs leave out what equals its default.
    channels: int
    """0 for the kinds that keep their input's."""
    kernel: int | Pair
    stride: int | Pair
    kind: Literal["conv", "dw", "max", "avg", "dense", "add"] = _optional("conv")
    activation: ops.Activation = _optional("relu")
    """Pooling has none, whatever this says."""
    pad: Literal["same", "valid"] | Padding = _optional("same")
    batch_norm: bool = _optional(False)
    span: int = _optional(0)
    """How many layers an `add` reaches back over."""

    def as_patch(self, size: int) -> "StemLayer":
        return self.model_copy(update={"kernel": size, "stride": size})

    def __str__(self) -> str:
        window = f"{_text(self.kernel)}s{_text(self.stride)}"
        forms = {
            "conv": f"{self.channels}x{window}",
            "dense": f"dense{self.channels}",
            "add": f"add{self.span}",
        }
        words = [forms.get(self.kind, self.kind + window)]
        if self.pad != "same":
            words.append("valid" if self.pad == "valid" else "pad" + ".".join(map(str, self.pad)))
        words += ["bn"] * self.batch_norm + [self.activation] * (self.activation != "relu")
        return ":".join(words)


def parse_stem(text: str) -> tuple[StemLayer, ...]:
    """Read a list such as `16x3s2,dw3s1,32x1s1:linear`."""
    return tuple(_parse_layer(part.strip()) for part in text.split(","))


def pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else size


def add_stem(builder: Builder, stem: Sequence[StemLayer], batch_norm: bool) -> None:
    """With `batch_norm`, every layer that has a kernel gets it, and not only those that ask."""
    inputs: list[str] = []
    for index, layer in enumerate(stem):
        name, normalized = f"stem{index}", batch_norm or layer.batch_norm
        inputs.append(builder.last)
        if layer.kind == "add":
            if not 1 <= layer.span <= index:
                raise ValueError(f"{layer} needs 1 to {index} as its number: the layers before it")
            branch, start = builder.last, index - layer.span
            normalized |= any(each.batch_norm for each in stem[start:index])
            skip = _shortcut(builder, name, inputs[start], stem[start:index], normalized)
            builder.add(name, ops.Add(activation=layer.activation), skip, branch)
        elif layer.kind in ("max", "avg"):
            pool = ops.MaxPool if layer.kind == "max" else ops.AveragePool
            builder.add(name, pool(window=_window(builder, layer, builder.last)))
        else:
            _add_weighted(builder, name, layer, builder.last, normalized)


def _add_weighted(
    builder: Builder, name: str, layer: StemLayer, source: str, normalized: bool
) -> str:
    # Batch normalization brings a bias of its own.
    common: dict[str, Any] = {"bias": False} if normalized else {"activation": layer.activation}
    window = _window(builder, layer, source)
    if layer.kind == "dense":
        builder.add(name, ops.Dense(channels=layer.channels, **common), source)
    elif layer.kind == "dw":
        builder.add(name, ops.DepthwiseConv(window=window, **common), source)
    else:
        builder.add(name, ops.Conv(channels=layer.channels, window=window, **common), source)
    if normalized:
        builder.add(f"{name}_bn", ops.BatchNorm(activation=layer.activation))
    return builder.last


def _shortcut(
    builder: Builder, name: str, source: str, spanned: Sequence[StemLayer], normalized: bool
) -> str:
    """The input of the spanned layers, through a strided 1x1 convolution if they change shape."""
    if builder.shapes[source] == builder.shape:
        return source
    rows, columns = 1, 1
    for down, across in (pair(layer.stride) for layer in spanned):
        rows, columns = rows * down, columns * across
    projection = StemLayer(
        channels=builder.shape[2], kernel=1, stride=(rows, columns), activation="linear"
    )
    return _add_weighted(builder, f"{name}_shortcut", projection, source, normalized)


def _window(builder: Builder, layer: StemLayer, source: str) -> Window:
    size, stride = pair(layer.kernel), pair(layer.stride)
    if layer.pad == "same":
        return Window.same(builder.shapes[source], size, stride)
    padding = (0, 0, 0, 0) if layer.pad == "valid" else layer.pad
    return Window(size=size, stride=stride, padding=padding)


def _parse_layer(text: str) -> StemLayer:
    form, *options = (word.strip() for word in text.lower().replace("×", "x").split(":"))
    for kind, pattern in _FORMS.items():
        if match := re.fullmatch(pattern, form):
            fields: dict[str, Any] = {name: _size(size) for name, size in match.groupdict().items()}
            for option in options:
                field, value = _parse_option(option, text)
                if kind not in _OPTIONS[field] or field in fields:
                    raise InputError(f"{text!r} in the stem cannot take :{option}")
                fields[field] = value
            return StemLayer(kind=kind, **{"channels": 0, "kernel": 1, "stride": 1} | fields)
    raise InputError(
        f"{text!r} in the stem is not <channels>x<kernel>s<stride>, such as 32x3s1, nor a layer "
        "such as dw3s1, max2s2, avg2s2, dense64 or add2"
    )


def _parse_option(option: str, text: str) -> tuple[str, object]:
    if option in ("linear", "relu", "relu6"):
        return "activation", option
    if option in ("same", "valid"):
        return "pad", option
    if option == "bn":
        return "batch_norm", True
    if re.fullmatch(rf"pad{_N}(\.{_N}){{3}}", option):
        return "pad", tuple(map(int, option.removeprefix("pad").split(".")))
    raise InputError(
        f"{text!r} in the stem has the option {option!r}: choose from linear, relu6, bn, valid "
        "and pad<top>.<bottom>.<left>.<right>"
    )


def _size(text: str) -> int | Pair:
    rows, _, columns = text.partition("x")
    return int(rows) if columns in ("", rows) else (int(rows), int(columns))


def _text(size: int | Pair) -> str:
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"
