"""A model in integers, and its data file."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omniflex_edge.ccode import migration
from omniflex_edge.ccode.arithmetic import Integers, Numbers, check_bounds, within
from omniflex_edge.ccode.integer import IntegerGraph
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import check_file, replacing

FORMAT_VERSION = 2
MAX_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class QuantizedModel:
    """No instance can overflow on any image: construction checks it, whatever the source."""

    spec: ModelSpec
    graph: IntegerGraph
    numbers: dict[str, Numbers]
    """Each node's arrays, by its name."""
    logit_scale: float

    def __post_init__(self) -> None:
        graph, spec = self.graph, self.spec
        if (graph.input_shape, graph.nodes[-1].channels) != (spec.input_shape, spec.classes):
            raise InputError("its graph and its spec differ in their images or their classes")
        within("the logit scale", self.logit_scale, 1e-36, 1e36)
        for node in graph.nodes:
            numbers, expected = self.numbers[node.name], graph.array_types(node)
            found = {part: (array.dtype.name, array.shape) for part, array in numbers.items()}
            for part in sorted(found.keys() | expected.keys()):
                if found.get(part) != expected.get(part):
                    raise InputError(
                        f"array {node.name}/{part} is {found.get(part)}, not {expected.get(part)}"
                    )
            check_bounds(graph, node, numbers)
        if len({int(self.numbers[node.name]["score_shift"]) for node in graph.attention}) > 1:
            raise InputError("its attention layers differ in their score shift")

    def save(self, path: Path) -> None:
        arrays: dict[str, np.ndarray | np.generic] = {
            "format_version": np.int32(FORMAT_VERSION),
            "spec": np.frombuffer(self.spec.to_json().encode(), np.uint8),
            "graph": np.frombuffer(self.graph.model_dump_json().encode(), np.uint8),
            "logit_scale": np.float64(self.logit_scale),
        }
        for name, numbers in self.numbers.items():
            arrays |= {f"{name}/{part}": numbers[part].copy(order="C") for part in sorted(numbers)}
        with replacing(path) as temporary, temporary.open("wb") as stream:
            np.savez(stream, **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> "QuantizedModel":
        check_file(path, MAX_FILE_BYTES)
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                    raise InputError("it unpacks to more than any model needs")
            with np.load(path, allow_pickle=False) as stored:
                return cls._from_arrays({name: np.asarray(stored[name]) for name in stored.files})
        except KeyError as error:
            raise InputError(f"{path} is not a quantized model: it lacks {error}") from None
        except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as e:
            raise InputError(f"{path} is not a usable quantized model: {e}") from None

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Integers]) -> "QuantizedModel":
        if (version := int(arrays.pop("format_version"))) > FORMAT_VERSION:
            raise InputError(
                f"it has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade omniflex-edge"
            )
        spec = ModelSpec.model_validate_json(arrays.pop("spec").tobytes())
        logit_scale = float(arrays.pop("logit_scale"))
        if version == 1:
            return cls(spec, *migration.from_version_1(spec, arrays), logit_scale)
        graph = IntegerGraph.model_validate_json(arrays.pop("graph").tobytes())
        numbers: dict[str, Numbers] = {node.name: {} for node in graph.nodes}
        for key, array in arrays.items():
            name, _, part = key.rpartition("/")
            numbers[name][part] = array
        return cls(spec, graph, numbers, logit_scale)
