"""A model's trained weights, as NumPy arrays in the layouts Keras uses."""

import hashlib
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from omniflex_edge.graph import Floats, Network, Quantization, passes
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import replacing


@dataclass(frozen=True)
class Weights:
    spec: ModelSpec
    arrays: dict[str, Floats]
    quantization: Quantization | None = None
    """Only an imported int8 file has one."""
    network: Network = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        network = Network(self.spec.graph, self.arrays, self.quantization)
        object.__setattr__(self, "network", network)

    @classmethod
    def random(cls, spec: ModelSpec, seed: int = 0) -> "Weights":
        return cls(spec, Network.random(spec.graph, seed).arrays)

    @cached_property
    def folded(self) -> Network:
        """What every exported format runs."""
        return passes.fold(self.network)

    @property
    def digest(self) -> str:
        """Equal for equal models, whichever file they came from. Settings count, as weights do."""
        spec = self.spec
        settings = f"{spec.input_shape} {spec.stem_text}{' normalized' * spec.normalized}"
        settings += spec.variant_text
        # Without defaults, a setting that a later release adds leaves stored digests as they are.
        for node in spec.backbone.nodes if spec.backbone else ():
            settings += node.op.kind + node.model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256(settings.encode())
        for name, array in self._stored().items():
            digest.update(name.encode() + array.astype("<f4").tobytes())
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        with replacing(path) as temporary:
            np.savez(temporary, **self._stored())  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path, spec: ModelSpec) -> "Weights":
        try:
            with np.load(path, allow_pickle=False) as stored:
                arrays = {name: stored[name] for name in stored.files}
            scales = {name: arrays.pop(name) for name in list(arrays) if "/" in name}
            return cls(spec, arrays, Quantization.from_arrays(scales) if scales else None)
        except (ValueError, EOFError, FileNotFoundError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} does not hold this model's weights: {error}") from None

    def _stored(self) -> dict[str, Floats]:
        scales = self.quantization.to_arrays() if self.quantization else {}
        return dict(sorted((self.arrays | scales).items()))
