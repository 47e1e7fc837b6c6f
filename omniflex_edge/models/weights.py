"""A model's trained weights, as NumPy arrays in the layouts Keras uses."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from omniflex_edge.graph import Floats, Network, passes
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.support.arrays import reading_arrays, save_arrays


@dataclass(frozen=True)
class Weights:
    spec: ModelSpec
    arrays: dict[str, Floats]
    network: Network = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "network", Network(self.spec.graph, self.arrays))

    @classmethod
    def random(cls, spec: ModelSpec, seed: int = 0) -> "Weights":
        return cls(spec, Network.random(spec.graph, seed).stored())

    @cached_property
    def folded(self) -> Network:
        """What every exported format runs."""
        return passes.fold(self.network)

    @property
    def digest(self) -> str:
        """Equal for equal models, whichever file they came from. Settings count, as weights do."""
        spec = self.spec
        settings = f"{spec.input_shape} {spec.stem_text}{' normalized' * spec.normalized}"
        settings += spec.variant_text + (f" {spec.model} {spec.cells}" if spec.cells else "")
        # Without defaults, a setting that a later release adds leaves stored digests as they are.
        for node in spec.backbone.nodes if spec.backbone else ():
            settings += node.op.kind + node.model_dump_json(exclude_defaults=True)
        return digest_of(settings, self.network)

    def save(self, path: Path) -> None:
        save_arrays(path, self.network.stored())

    @classmethod
    def load(cls, path: Path, spec: ModelSpec) -> "Weights":
        with reading_arrays(path, "this model's weights") as arrays:
            return cls(spec, arrays)


def digest_of(settings: str, network: Network) -> str:
    digest = hashlib.sha256(settings.encode())
    for name, array in network.stored().items():
        digest.update(name.encode() + array.astype("<f4").tobytes())
    return digest.hexdigest()
