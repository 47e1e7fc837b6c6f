"""A bundle on disk: opening it whole, and changing it all at once.

New files are made in a staging folder. Renaming that folder to `.pending` commits them; moving
them into place can then be repeated, so whoever comes next finishes an interrupted move.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omniflex_edge.graph import Network
from omniflex_edge.store import migrations
from omniflex_edge.store.formats import Format
from omniflex_edge.store.manifest import Manifest
from omniflex_edge.support.arrays import reading_arrays
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.files import locked, sha256
from omniflex_edge.support.progress import log
from omniflex_edge.tasks.base import Samples
from omniflex_edge.tasks.model import Model

MANIFEST_FILE, WEIGHTS_FILE, SAMPLES_FILE = "manifest.json", "weights.npz", "samples.npy"
_BINARY = (".npz", ".npy", ".tflite", ".onnx", ".pb", ".keras", ".pack")
_PENDING, _STAGING = ".pending", ".staging-"


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Bundle":
        """Read a bundle, and check every file against its hash."""
        path = Path(path)
        if (path / _PENDING).exists():
            with locked(path):
                _finish(path)
        if not (path / MANIFEST_FILE).exists():
            raise InputError(f"{path} is not a bundle: it has no {MANIFEST_FILE}")
        manifest = Manifest.load(path / MANIFEST_FILE)
        if fault := _fault(path, manifest.all_files()):
            raise InputError(f"the bundle {path} is damaged: {fault}. Export it again")
        return cls(path, manifest)

    def artifact_path(self, format: Format) -> Path:
        if format not in self.manifest.artifacts:
            held = ", ".join(self.manifest.artifacts)
            raise InputError(f"{self.path} has no {format} export; it holds {held}")
        return self.path / self.manifest.artifacts[format].path

    def has_whole(self, name: str) -> bool:
        """Whether the manifest lists this file or folder, and all of it is as it was written."""
        files = {n: d for n, d in self.manifest.all_files().items() if n.split("/")[0] == name}
        return bool(files) and not _fault(self.path, files)

    def model(self) -> Model:
        manifest, graph = self.manifest, self.manifest.spec.graph
        with reading_arrays(self.path / WEIGHTS_FILE, "this model's weights") as arrays:
            network = Network.from_stored(graph, migrations.network(graph, arrays))
        return Model(network, manifest.task, manifest.spec, manifest.weights_digest)

    def samples(self) -> Samples:
        """A few inputs, for timing and emulation."""
        return np.load(self.path / SAMPLES_FILE, allow_pickle=False)


def hashes(root: Path, *names: str) -> dict[str, str]:
    """The SHA-256 of the named files, and of all in the named folders, by path from `root`."""
    paths = [path for name in names for path in (root / name, *(root / name).rglob("*"))]
    return {p.relative_to(root).as_posix(): _digest(p) for p in sorted(paths) if p.is_file()}


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """Hold the bundle at `path` for one writer, and yield an empty folder to `commit` from."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and a bundle is a folder")
    with locked(path):
        _finish(path)
        previous_manifest(path)
        for abandoned in path.glob(f"{_STAGING}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=_STAGING, dir=path))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def holding(path: Path, model: Manifest) -> Bundle | None:
    """The bundle at `path`, if it is of the same model. Its files are not checked."""
    manifest = previous_manifest(path)
    return Bundle(path, manifest) if manifest and manifest.same_model(model) else None


def commit(folder: Path, manifest: Manifest) -> Bundle:
    """Make the staged files the bundle's. Formats made earlier from the same model stay."""
    path = folder.parent
    previous = previous_manifest(path)
    ours = previous.all_files() if previous else {}
    for name in manifest.all_files():
        if name not in ours and os.path.lexists(path / name):
            raise InputError(
                f"{path / name} was not written by omniflex-edge, and would be overwritten: "
                "move it, or choose another --out"
            )
        for parent in Path(name).parents[:-1]:
            if (path / parent).is_symlink() or (path / parent).is_file():
                raise InputError(f"{path / parent} is in the way of a folder: move it")
    if previous and previous.same_model(manifest):
        artifacts = dict(manifest.artifacts)
        for format, artifact in previous.artifacts.items():
            if format in artifacts:
                continue
            if fault := _fault(path, artifact.files):
                log.warning(f"Dropping the earlier {format} export from {path}: {fault}.")
            else:
                artifacts[format] = artifact
        manifest = manifest.model_copy(update={"artifacts": dict(sorted(artifacts.items()))})
    elif previous:
        log.info(f"{path} held another model; replacing it.")
    manifest.save(folder / MANIFEST_FILE)
    folder.rename(path / _PENDING)
    _finish(path)
    return Bundle(path, manifest)


def previous_manifest(path: Path) -> Manifest | None:
    """Of the bundle that an export to `path` would join or replace."""
    if not (path / MANIFEST_FILE).exists():
        return None
    try:
        return Manifest.load(path / MANIFEST_FILE)
    except InputError as error:
        raise InputError(f"{error}. Remove that folder, or choose another --out") from None


def _finish(path: Path) -> None:
    pending = path / _PENDING
    if pending.is_symlink():
        raise InputError(f"{pending} is a link, which omniflex-edge did not make: remove it")
    if (pending / MANIFEST_FILE).exists():
        wanted, previous = (
            Manifest.load(pending / MANIFEST_FILE).all_files(),
            previous_manifest(path),
        )
        for name in (previous.all_files().keys() - wanted.keys()) if previous else ():
            _remove(path, name)
        for name in (*wanted, MANIFEST_FILE):
            if (pending / name).exists() and _is_inside(path, name) and _is_inside(pending, name):
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(pending / name, path / name)
    shutil.rmtree(pending, ignore_errors=True)


def _remove(path: Path, name: str) -> None:
    """Delete one of our files, and the folders that this leaves empty."""
    if _is_inside(path, name):
        (path / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (path / parent).rmdir()


def _is_inside(path: Path, name: str) -> bool:
    return (path / name).parent.resolve().is_relative_to(path.resolve())


def _digest(path: Path) -> str:
    """A text file counts with LF line ends, as it was written: git may have changed them."""
    if path.suffix in _BINARY or path.name.startswith("variables."):
        return sha256(path)
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _fault(path: Path, files: Mapping[str, str]) -> str | None:
    for name, digest in files.items():
        if not (path / name).is_file():
            return f"{name} is missing"
        if _digest(path / name) != digest:
            return f"{name} was changed or cut short"
    return None
