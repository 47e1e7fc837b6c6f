"""The trained weights of the paper's layers, as NumPy arrays in the layouts Keras uses."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import replacing

Floats = NDArray[np.floating]


def weight_shapes(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """The name and shape of every weight."""
    c, heads = spec.width, spec.heads
    shapes: dict[str, tuple[int, ...]] = {}
    for index, (conv, shape) in enumerate(zip(spec.stem, spec.shapes, strict=False)):
        shapes[f"stem{index}_kernel"] = (conv.kernel, conv.kernel, shape[2], conv.channels)
        shapes[f"stem{index}_bias"] = (conv.channels,)
    if spec.position:
        shapes["position_bias"] = spec.feature_shape
    if spec.has_graph:
        shapes |= {"graph_kernel": (1, 1, c, c), "graph_bias": (c,)}
    if spec.has_attention:
        for name in ("query", "key", "value"):
            shapes |= {f"{name}_kernel": (c, heads, c), f"{name}_bias": (heads, c)}
        shapes |= {"output_kernel": (heads, c, c), "output_bias": (c,)}
        shapes |= {"norm_gamma": (c,), "norm_beta": (c,)}
    return shapes | {"head_kernel": (c, spec.classes), "head_bias": (spec.classes,)}


@dataclass(frozen=True)
class Weights:
    spec: ModelSpec
    arrays: dict[str, Floats]

    def __post_init__(self) -> None:
        expected = weight_shapes(self.spec)
        for name in sorted(expected.keys() | self.arrays.keys()):
            found = self.arrays[name].shape if name in self.arrays else None
            if found != expected.get(name):
                raise InputError(f"weight {name} has shape {found}, not {expected.get(name)}")
            if not np.isfinite(self.arrays[name]).all():
                raise InputError(f"weight {name} holds NaN or infinity")

    @classmethod
    def random(cls, spec: ModelSpec, seed: int = 0) -> "Weights":
        """Untrained weights with no zeros among them, for costing a shape and for tests."""
        rng = np.random.default_rng(seed)
        arrays: dict[str, Floats] = {}
        for name, shape in weight_shapes(spec).items():
            fan_in = np.prod(shape[:-1]) if name.startswith("stem") else spec.width
            spread = np.sqrt(2 / fan_in) if name.endswith("kernel") else 0.1
            arrays[name] = rng.normal(name == "norm_gamma", spread, shape).astype(np.float32)
        return cls(spec, arrays)

    @property
    def digest(self) -> str:
        """Equal for equal weights, whichever file they came from."""
        digest = hashlib.sha256(f"{self.spec.input_shape} {self.spec.stem_text}".encode())
        for name in sorted(self.arrays):
            digest.update(name.encode() + self.arrays[name].astype("<f4").tobytes())
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        with replacing(path) as temporary:
            np.savez(temporary, **dict(sorted(self.arrays.items())))  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path, spec: ModelSpec) -> "Weights":
        try:
            with np.load(path, allow_pickle=False) as stored:
                return cls(spec, {name: stored[name] for name in stored.files})
        except (ValueError, EOFError, FileNotFoundError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} does not hold this model's weights: {error}") from None
