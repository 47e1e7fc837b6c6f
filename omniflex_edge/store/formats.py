"""A bundle's formats and packages, listed once. The command line imports this, so it is light."""

from typing import Literal, NamedTuple, get_args

Format = Literal["c", "tflite", "tflite-float32", "onnx", "savedmodel", "keras"]
Package = Literal["arduino", "platformio", "zephyr", "cmsis-pack"]
PACKAGES: tuple[Package, ...] = get_args(Package)


class FormatInfo(NamedTuple):
    writer: str
    """A function under `exporters`, from an `ExportJob` to a `Written`."""
    precisions: tuple[str, ...]
    """Those values of `--precision` that it can have."""
    in_all: bool = True
    """Whether `--format all` writes it."""


FORMATS: dict[Format, FormatInfo] = {
    "c": FormatInfo("c:write", ("int8",)),
    "tflite": FormatInfo("tflite.writer:write", ("int8", "int16")),
    "tflite-float32": FormatInfo("floats:write_tflite", ("float32",), in_all=False),
    "onnx": FormatInfo("floats:write_onnx", ("float32",)),
    "savedmodel": FormatInfo("floats:write_savedmodel", ("float32",)),
    "keras": FormatInfo("keras:write", ("float32",), in_all=False),
}
"""The closest to a device first, which is the order in which `predict` prefers them."""
