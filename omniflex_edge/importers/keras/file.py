"""What a `.keras` or `.h5` file holds, read without Keras."""

import importlib.util
import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from omniflex_edge.graph import Floats
from omniflex_edge.importers import refusals
from omniflex_edge.support.errors import InputError, UnavailableError
from omniflex_edge.support.files import check_file
from omniflex_edge.support.units import format_size

if TYPE_CHECKING:
    import h5py

MAX_FILE_BYTES = 512 * 2**20
MAX_CONFIG_BYTES = 16 * 2**20
MAX_ENTRIES = 20_000

_HDF5_SIGNATURE, _ZIP_SIGNATURE = b"\x89HDF", b"PK\x03\x04"
_UNKNOWN_KIND = "is not a .keras, .h5, .tflite or .onnx file"
_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")
_FROM_TORCH = (
    "is a PyTorch file, which only the code that made it can run. Save the model as ONNX there, "
    'with torch.onnx.export(model.eval(), (example,), "model.onnx")'
)
_OWN_FILTERS = {1, 2, 3}  # deflate, shuffle and Fletcher's checksum


@dataclass(frozen=True)
class KerasFile:
    config: Any
    """The model's JSON. None if the file has only weights."""
    version: tuple[int, ...]
    """Of the Keras that saved it: major and minor."""
    arrays: dict[str, Floats]
    """By their path in the HDF5 file."""
    listed: dict[str, list[str]] | None
    """In an `.h5` file, the paths of each outermost layer's weights, in order."""
    hdf5: bytes
    """Known to refer to nothing outside itself, and so safe to give to Keras."""


def read(path: Path) -> KerasFile:
    """The kind of file is told from its content, since Keras 2 wrote HDF5 under both endings."""
    check_file(path, MAX_FILE_BYTES)
    with path.open("rb") as stream:
        signature = stream.read(4)
    if signature not in (_HDF5_SIGNATURE, _ZIP_SIGNATURE):
        is_pickle = signature[:1] == b"\x80" and path.suffix.lower() in _TORCH_SUFFIXES
        raise InputError(f"{path} {_FROM_TORCH if is_pickle else _UNKNOWN_KIND}")
    if not importlib.util.find_spec("h5py"):
        raise UnavailableError(f"reading {path} needs TensorFlow: pip install tensorflow")
    try:
        return _archive(path) if signature == _ZIP_SIGNATURE else _legacy(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    except Exception as error:  # zipfile, zlib, json and h5py each have their own kinds.
        raise InputError(f"{path} is damaged or cut short ({refusals.reason(error)})") from None


def _archive(path: Path) -> KerasFile:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith(("/data.pkl", "/archive_format")) for name in archive.namelist()):
            raise InputError(f"it {_FROM_TORCH}")

        def member(name: str, limit: int) -> bytes:
            if name not in archive.namelist():
                raise InputError(
                    f"it is a zip archive without {name}. If the model is in it, unpack it; "
                    "otherwise save the model with model.save('x.keras')"
                )
            if archive.getinfo(name).file_size > limit:
                raise InputError(f"its {name} unpacks to more than {format_size(limit)}")
            with archive.open(name) as stream:
                return stream.read(limit)

        config = json.loads(member("config.json", MAX_CONFIG_BYTES))
        version = json.loads(member("metadata.json", MAX_CONFIG_BYTES))["keras_version"]
        hdf5 = member("model.weights.h5", MAX_FILE_BYTES)
    with _open(hdf5) as file:
        # Keras 2.13 had another name for a model's layers, and on Windows wrote backslashes.
        arrays = {
            name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers"): array
            for name, array in _arrays(file).items()
        }
    return KerasFile(config, _version(version), arrays, None, hdf5)


def _legacy(hdf5: bytes) -> KerasFile:
    with _open(hdf5) as file:
        arrays, layers = _arrays(file), file.get("model_weights", file)
        listed = {}
        for name in map(_text, layers.attrs.get("layer_names", ())):
            group = layers[name]
            listed[name] = [f"{group.name[1:]}/{_text(n)}" for n in group.attrs["weight_names"]]
        text = _text(file.attrs.get("model_config", "null"))
        version = _text(layers.attrs.get("keras_version", "2"))
    refusals.within(len(text), MAX_CONFIG_BYTES, "characters of configuration")
    return KerasFile(json.loads(text), _version(version), arrays, listed, hdf5)


def _open(hdf5: bytes) -> "h5py.File":
    import h5py

    return h5py.File(io.BytesIO(hdf5))


def _arrays(file: "h5py.File") -> dict[str, Floats]:
    """HDF5 can read other files and load plug-ins. Whatever would make it do so is refused."""
    import h5py

    links: dict[str, object] = {}

    def too_many(name: str, link: object) -> bool | None:
        links[name] = link
        return len(links) > MAX_ENTRIES or None

    if file.visititems_links(too_many):
        raise InputError(f"it has more than {MAX_ENTRIES:,} HDF5 entries")
    if not all(isinstance(link, h5py.HardLink) for link in links.values()):
        raise InputError("it holds HDF5 links, which could lead to other files")
    datasets = {name: item for name in links if isinstance(item := file[name], h5py.Dataset)}
    for dataset in datasets.values():
        if dataset.external or dataset.is_virtual:
            raise InputError("it keeps weights in other files")
        settings = dataset.id.get_create_plist()
        if {settings.get_filter(i)[0] for i in range(settings.get_nfilters())} - _OWN_FILTERS:
            raise InputError("its weights are compressed by an HDF5 plug-in")
    if sum(max(dataset.nbytes, 4 * dataset.size) for dataset in datasets.values()) > MAX_FILE_BYTES:
        raise InputError(f"its weights unpack to more than {format_size(MAX_FILE_BYTES)}")
    return {
        name: np.asarray(dataset.astype(np.float32)[()])
        for name, dataset in datasets.items()
        if dataset.dtype.kind in "fiu" and not name.startswith("optimizer")
    }


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")[:2]))
