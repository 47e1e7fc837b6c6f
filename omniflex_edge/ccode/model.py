"""A model in integers, the bounds that keep its arithmetic in 32 bits, and its data file.

docs/c-kernels.md explains the arithmetic; `reference.py` states it.
"""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file, replacing

Integers = NDArray[np.integer]

FORMAT_VERSION = 1
MAX_FILE_BYTES = 256 * 2**20

SUM_LIMIT = 2**31 - 2**16
"""The largest magnitude of a sum. What is left of 32 bits is room for rounding."""
ZERO = -128
"""The int8 activation that stands for 0.0."""
AFFINE_SHIFT = 16
POSITION_SHIFT = 12
CONTEXT_STEPS = 16
"""Steps of an attention context in one step of a token."""
MAX_CONTEXT = 4095
RESIDUAL_SHIFT = 9
NORM_BITS = 14
HEAD_SHIFT = 10
EXP_STEP = 1 / 40
EXP_TABLE = np.round(255 * np.exp(-EXP_STEP * np.arange(256))).astype(np.uint8)


class Affine(NamedTuple):
    """`(inputs @ weights) * multiplier + bias`, before the shift that each use applies."""

    weights: Integers  # int8 (inputs, outputs)
    multiplier: Integers  # int32 (outputs,)
    bias: Integers  # int32 (outputs,)

    def named(self, name: str) -> dict[str, Integers]:
        return {f"{name}_{part}": array for part, array in self._asdict().items()}

    def reach(self, largest_input: int = 128, shift: int = 0) -> Integers:
        """A bound on each output's magnitude, and on every partial result, for any input."""
        sums = np.abs(self.weights.astype(np.int16)).sum(0, dtype=np.int64) * largest_input
        return ((sums >> shift) + 1) * _magnitude(self.multiplier) + _magnitude(self.bias)


def pooled_features(spec: ModelSpec) -> int:
    return (2 * spec.has_graph + spec.has_attention) * spec.width


def token_bits(spec: ModelSpec) -> int:
    """Bits by which a sum over the tokens can outgrow one term."""
    return (spec.tokens - 1).bit_length()


def graph_shift(spec: ModelSpec) -> int:
    """Brings a sum of 8-bit values over the tokens into 15 bits."""
    return max(token_bits(spec) - 7, 0)


def max_sharpness(spec: ModelSpec) -> int:
    """The largest factor by which the gap between two attention scores can be multiplied."""
    return SUM_LIMIT // (255 * 128 * spec.width)


def array_types(spec: ModelSpec) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The name, type and shape of every array."""
    c, heads = spec.width, spec.heads
    layers = {
        f"stem{index}": (conv.kernel**2 * shape[2], conv.channels)
        for index, (conv, shape) in enumerate(zip(spec.stem, spec.shapes, strict=False))
    }
    types: dict[str, tuple[str, tuple[int, ...]]] = {}
    if spec.position:
        types["position"] = ("int16", (spec.tokens, c))
    if spec.has_attention:
        layers |= {"query": (c, heads * c), "output": (heads * c, c)}
        types |= {"sharpness": ("int32", (heads,)), "skip": ("int32", (c,))}
        types |= dict.fromkeys(("score_shift", "output_shift", "epsilon"), ("int32", ()))
    for name, shape in layers.items():
        types[f"{name}_weights"] = ("int8", shape)
        types[f"{name}_multiplier"] = types[f"{name}_bias"] = ("int32", shape[1:])
    types["head_weights"] = ("int16", (pooled_features(spec), spec.classes))
    return types | {"head_bias": ("int32", (spec.classes,))}


@dataclass(frozen=True)
class QuantizedModel:
    """No instance can overflow on any image: construction checks it, whatever the source."""

    spec: ModelSpec
    arrays: dict[str, Integers]
    logit_scale: float

    def __post_init__(self) -> None:
        found = {name: (array.dtype.name, array.shape) for name, array in self.arrays.items()}
        expected = array_types(self.spec)
        for name in sorted(found.keys() | expected.keys()):
            if found.get(name) != expected.get(name):
                raise InputError(f"array {name} is {found.get(name)}, not {expected.get(name)}")
        _require("the logit scale", self.logit_scale, 1e-36, 1e36)
        self._check_bounds()

    def affine(self, name: str) -> Affine:
        return Affine(*(self.arrays[f"{name}_{part}"] for part in Affine._fields))

    def _check_bounds(self) -> None:
        spec, arrays = self.spec, self.arrays
        for name, array in arrays.items():
            if array.dtype == np.int8:
                _require(f"array {name}", array, -127, 127)
        for index in range(len(spec.stem)):
            reach = self.affine(f"stem{index}").reach()
            if spec.position and index == len(spec.stem) - 1:
                reach = reach + (_magnitude(arrays["position"]).max(0) << POSITION_SHIFT)
            _require(f"the sums of convolution {index + 1}", reach, 0, SUM_LIMIT)
        if spec.has_attention:
            _require("the query sums", self.affine("query").reach(), 0, SUM_LIMIT)
            _require("the heads' sharpness", arrays["sharpness"], 1, max_sharpness(spec))
            _require("the score shift", arrays["score_shift"], 1, 16)
            _require("the output shift", arrays["output_shift"], 0, 30)
            _require("the normalization's epsilon", arrays["epsilon"], 1, 2**22)
            output = self.affine("output")
            reach = output.reach(MAX_CONTEXT, int(arrays["output_shift"]))
            _require("the residual", reach + 128 * _magnitude(arrays["skip"]), 0, SUM_LIMIT)
        _require("the head's bias", arrays["head_bias"], -(2**30), 2**30)

    def save(self, path: Path) -> None:
        header = {
            "format_version": np.int32(FORMAT_VERSION),
            "spec": np.frombuffer(self.spec.to_json().encode(), np.uint8),
            "logit_scale": np.float64(self.logit_scale),
        }
        arrays = {name: array.copy(order="C") for name, array in sorted(self.arrays.items())}
        with replacing(path) as temporary, temporary.open("wb") as stream:
            np.savez(stream, **header, **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> "QuantizedModel":
        check_file(path, MAX_FILE_BYTES)
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                    raise InputError("it unpacks to more than any model needs")
            with np.load(path, allow_pickle=False) as stored:
                arrays = {name: np.asarray(stored[name]) for name in stored.files}
            if (version := int(arrays.pop("format_version"))) > FORMAT_VERSION:
                raise InputError(
                    f"it has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}: upgrade omniflex-edge"
                )
            spec = ModelSpec.model_validate_json(arrays.pop("spec").tobytes())
            scale = float(arrays.pop("logit_scale"))
            return cls(spec, arrays, scale)
        except KeyError as error:
            raise InputError(f"{path} is not a quantized model: it lacks {error}") from None
        except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as e:
            raise InputError(f"{path} is not a usable quantized model: {e}") from None


def _magnitude(array: Integers) -> Integers:
    return np.abs(array.astype(np.int64))


def _require(what: str, values: Integers | float, low: float, high: float) -> None:
    if not (low <= np.min(values) and np.max(values) <= high):
        raise InputError(
            f"{what} would range from {np.min(values):.4g} to {np.max(values):.4g}; "
            f"the C library's 32-bit arithmetic needs {low:.4g} to {high:.4g}"
        )
